//! Tests against a real MinIO and a real Azurite, which `scripts/with-minio` and `scripts/with-azurite`
//! start. Google's store has no emulator with conditional puts, so a proxy imitates it before MinIO.

#![cfg(test)]

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use lakelatch_protocol::storage::{Path, Put, Storage, StorageErrorKind};
use lakelatch_storage_s3::ObjectStorage;
use lakelatch_testkit::conformance;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
enum Cloud {
    S3,
    Azure,
    Gcs,
}

const CLOUDS: [Cloud; 3] = [Cloud::S3, Cloud::Azure, Cloud::Gcs];

fn variable(name: &str) -> String {
    let name = format!("LAKELATCH_TEST_{name}");
    env::var(&name).unwrap_or_else(|_| panic!("{name} is not set: start the server by its script"))
}

/// A bucket, and who may use it.
#[derive(Clone)]
struct Server {
    cloud: Cloud,
    endpoint: String,
    bucket: String,
    user: String,
    secret: String,
}

impl Server {
    fn of(cloud: Cloud) -> Self {
        let names = match cloud {
            Cloud::Azure => ["AZURE_ENDPOINT", "AZURE_CONTAINER", "AZURE_ACCOUNT", "AZURE_KEY"],
            _ => ["S3_ENDPOINT", "S3_BUCKET", "S3_ACCESS_KEY", "S3_SECRET_KEY"],
        };
        let [endpoint, bucket, user, secret] = names.map(variable);
        Self { cloud, endpoint, bucket, user, secret }
    }

    fn new_table(&self) -> ObjectStorage {
        let (user, secret) = (self.user.as_str(), self.secret.as_str());
        let (scheme, keys) = match self.cloud {
            Cloud::S3 => ("s3", vec![("access_key_id", user), ("secret_access_key", secret)]),
            Cloud::Azure => ("az", vec![("account_name", user), ("account_key", secret)]),
            Cloud::Gcs => ("gs", vec![("bearer_token", user)]),
        };
        let url = format!("{scheme}://{}/storage/{:x}", self.bucket, rand::random::<u64>());
        ObjectStorage::from_url(&url, [keys, vec![("endpoint", &self.endpoint)]].concat()).unwrap()
    }
}

fn path(text: &str) -> Path {
    Path::parse(text).unwrap()
}

/// `tests/s3proxy.py` in front of the server.
struct Proxy {
    process: Child,
    origin: String,
    /// As seen through it.
    server: Server,
}

impl Proxy {
    fn start(cloud: Cloud, arguments: &[&str]) -> Self {
        let mut server = Server::of(cloud);
        let upstream = reqwest::Url::parse(&server.endpoint).unwrap();
        let mut process = Command::new("python3")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/s3proxy.py"))
            .args(["--upstream-port", &upstream.port().unwrap().to_string()])
            .args(matches!(cloud, Cloud::Gcs).then_some("--as-gcs"))
            .args(arguments)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let origin = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let origin = origin.unwrap().unwrap();
        server.endpoint = format!("{origin}{}", upstream.path());
        Self { process, origin, server }
    }

    /// Answers with the counts of requests and faults so far.
    async fn control(&self, action: &str, body: Value) -> Value {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.post(format!("{}/_proxy/{action}", self.origin));
        let reply = request.body(body.to_string()).send().await.unwrap().error_for_status();
        serde_json::from_slice(&reply.unwrap().bytes().await.unwrap()).unwrap()
    }

    async fn set_faults(&self, faults: Value) {
        self.control("config", json!({ "faults": faults })).await;
    }

    async fn take_counts(&self) -> Value {
        self.control("reset", Value::Null).await
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[tokio::test]
async fn each_cloud_conforms() {
    let gcs = Proxy::start(Cloud::Gcs, &[]);
    for server in [Server::of(Cloud::S3), Server::of(Cloud::Azure), gcs.server.clone()] {
        println!("{:?}", server.cloud);
        conformance::run(|| Arc::new(server.new_table())).await;
    }
}

#[tokio::test]
async fn wrong_keys_and_a_missing_bucket_say_what_to_fix() {
    let [s3, azure] = [Cloud::S3, Cloud::Azure].map(Server::of);
    for (server, words) in [
        (Server { user: "mistyped".into(), ..s3.clone() }, "AWS_ACCESS_KEY_ID"),
        (Server { secret: "mistyped".into(), ..s3.clone() }, "AWS_SECRET_ACCESS_KEY"),
        (Server { bucket: "no-such-bucket".into(), ..s3.clone() }, "the bucket does not exist"),
        (Server { secret: "mistyped".into(), ..azure.clone() }, "check the keys"),
        (Server { bucket: "no-such-bucket".into(), ..azure.clone() }, "the bucket does not exist"),
    ] {
        let storage = server.new_table();
        let file = path("1");
        let Put::Refused(refusal) = storage.put_if_absent(&file, "x".into()).await else {
            panic!("not refused");
        };
        for error in [
            refusal,
            storage.size(&file).await.unwrap_err(),
            storage.get(&file, 1).await.unwrap_err(),
            storage.list(&Path::root(), "").await.unwrap_err(),
            storage.delete(&file).await.unwrap_err(),
        ] {
            let text = error.to_string();
            assert!(error.kind() == StorageErrorKind::Permanent && text.contains(words), "{text}");
            assert!(
                ![&s3.user, &server.secret, "mistyped"].iter().any(|key| text.contains(key)),
                "{text}"
            );
        }
    }
}

#[tokio::test]
async fn a_broken_put_if_absent_is_not_sent_again() {
    for cloud in CLOUDS {
        let proxy = Proxy::start(cloud, &[]);
        let storage = proxy.server.new_table();
        for (name, fault, expected, is_stored) in [
            ("1", json!({"kind": "lose-reply", "count": 1}), "Unknown", true),
            ("2", json!({"kind": "lose-reply", "count": 1, "drop": true}), "Unknown", true),
            ("3", json!({"kind": "refuse", "count": 1}), "Unknown", false),
            ("4", json!({"kind": "conflict", "count": 1}), "Exists", false),
        ] {
            proxy.set_faults(json!([fault])).await;
            proxy.take_counts().await;
            let put = storage.put_if_absent(&path(name), "x".into()).await;
            assert!(format!("{put:?}").starts_with(expected), "{fault} gave {put:?}");
            assert_eq!(proxy.take_counts().await["requests"], json!({"PUT": 1}));
            assert_eq!(storage.size(&path(name)).await.is_ok(), is_stored);
        }
    }
}

#[tokio::test]
async fn a_store_that_ignores_if_none_match_is_refused() {
    let proxy = Proxy::start(Cloud::S3, &["--strip-if-none-match"]);
    let error = proxy.server.new_table().verify().await.unwrap_err();
    assert_eq!(error.kind(), StorageErrorKind::Unsupported, "{error}");
    assert_eq!(proxy.take_counts().await["requests"], json!({"PUT": 2}));
}

#[tokio::test]
async fn an_upload_in_parts_survives_a_lost_reply_to_each_step() {
    let proxy = Proxy::start(Cloud::S3, &[]);
    let storage = proxy.server.new_table();
    let lost = |verb, skip| json!({"kind": "lose-reply", "verb": verb, "skip": skip, "count": 1});
    proxy.set_faults(json!([lost("POST", 0), lost("PUT", 0), lost("POST", 1)])).await;
    let content = Bytes::from(b"0123456".repeat(3 << 20));
    storage.put_new(&path("large"), content.clone()).await.unwrap();
    let counts = proxy.take_counts().await;
    assert_eq!(counts["faults"], json!({"lose-reply": 3}));
    assert_eq!([&counts["requests"]["POST"], &counts["requests"]["PUT"]], [4, 4]);
    assert!(storage.get(&path("large"), u64::MAX).await.unwrap() == content);
}

#[tokio::test]
async fn an_upload_in_blocks_survives_a_lost_reply_to_each_step() {
    let proxy = Proxy::start(Cloud::Azure, &[]);
    let storage = proxy.server.new_table();
    let lost = |skip| json!({"kind": "lose-reply", "verb": "PUT", "skip": skip, "count": 1});
    proxy.set_faults(json!([lost(0), lost(3)])).await;
    let content = Bytes::from(b"0123456".repeat(3 << 20));
    storage.put_new(&path("large"), content.clone()).await.unwrap();
    assert_eq!(proxy.take_counts().await["requests"]["PUT"], 6);
    assert!(storage.get(&path("large"), u64::MAX).await.unwrap() == content);
}

#[tokio::test]
async fn nothing_fails_when_a_tenth_is_refused_and_a_tenth_of_replies_is_lost() {
    for cloud in CLOUDS {
        let proxy = Proxy::start(cloud, &["--seed", "1"]);
        let storage = proxy.server.new_table();
        let faults = json!([
            {"kind": "refuse", "probability": 0.1},
            {"kind": "lose-reply", "probability": 0.04},
            {"kind": "lose-reply", "probability": 0.04, "drop": true},
            {"kind": "cut-reply", "probability": 0.04},
        ]);
        proxy.set_faults(faults).await;
        storage.verify().await.unwrap();
        join_all((0..50).map(async |task: u8| {
            let folder = path(&task.to_string());
            let [data, hint] = ["data", "hint"].map(|name| folder.join(name).unwrap());
            let content = Bytes::from(vec![task; if task < 3 { 9 << 20 } else { 1000 }]);
            storage.put_new(&data, content.clone()).await.unwrap();
            storage.put(&hint, "x".into()).await.unwrap();
            assert!(storage.get(&data, u64::MAX).await.unwrap() == content);
            assert_eq!(storage.get_range(&data, 10..20).await.unwrap(), content.slice(10..20));
            assert_eq!(storage.list(&folder, "").await.unwrap().files.len(), 2);
            storage.delete(&hint).await.unwrap();
            storage.delete_all(std::slice::from_ref(&data)).await.unwrap();
            assert!(storage.size(&data).await.unwrap_err().is_not_found());
        }))
        .await;
        let counts = proxy.take_counts().await;
        for kind in ["refuse", "lose-reply", "cut-reply"] {
            assert!(counts["faults"][kind].as_u64().unwrap() > 0, "{counts}");
        }
    }
}
