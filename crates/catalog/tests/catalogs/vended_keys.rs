//! An S3 store that outlives the keys that its catalog vends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use lakelatch_catalog::Service;
use lakelatch_protocol::storage::StorageErrorKind::{Permanent, Transient};
use lakelatch_protocol::storage::{Path, Result, Storage, async_trait};
use lakelatch_storage_s3::{KeySource, ObjectStorage};
use serde_json::json;

use crate::mock::{Mock, Reply, config, error, reply, table};
use crate::support::{SECRET, assert_error, assert_refused, name};

struct Reload(Arc<dyn Service>);

#[async_trait]
impl KeySource for Reload {
    async fn options(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.0.load(&name("db.t")).await?.unwrap_or_default().storage_options)
    }
}

fn keys(id: &str, seconds_left: u64) -> Reply {
    let expiry = UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(seconds_left);
    let keys = json!({
        "s3.access-key-id": id,
        "s3.secret-access-key": SECRET,
        "s3.session-token": SECRET,
        "s3.session-token-expires-at-ms": expiry.as_millis().to_string(),
        "s3.path-style-access": true,
        "s3.sse.type": "s3",
        "client.region": "eu-west-1",
    });
    table("0", json!({ "config": keys }))
}

fn outage() -> [Reply; 3] {
    [(); 3].map(|()| reply(503, ""))
}

struct Lake {
    catalog: Mock,
    s3: Mock,
    storage: ObjectStorage,
}

impl Lake {
    async fn new(first: Reply) -> Self {
        let (catalog, s3) = (Mock::start([config(), first]).await, Mock::start([]).await);
        let source = Reload(catalog.catalog(&[("s3.endpoint", &s3.url), ("s3.patience", "0s")]));
        let options = source.options().await.unwrap();
        let storage = ObjectStorage::from_url_renewing("s3://lake/t", &options, Arc::new(source));
        Self { catalog, s3, storage: storage.unwrap() }
    }

    async fn assert_signs_with(&self, id: &str) {
        self.s3.then([reply(204, "")]);
        self.storage.delete(&file()).await.unwrap();
        let signature = self.s3.header("authorization").pop().unwrap();
        assert!(signature.contains(&format!("Credential={id}/")), "{signature}");
    }
}

fn file() -> Path {
    Path::parse("data/1").unwrap()
}

#[tokio::test]
async fn keys_are_renewed_halfway_and_the_old_ones_bridge_an_outage() {
    let (lucky, unlucky) = (Lake::new(keys("first", 6)).await, Lake::new(keys("first", 6)).await);
    lucky.assert_signs_with("first").await;
    assert_eq!(lucky.catalog.lines().len(), 2);
    tokio::time::sleep(Duration::from_secs(3)).await;

    unlucky.catalog.then(outage());
    unlucky.assert_signs_with("first").await;
    assert_eq!(unlucky.catalog.lines().len(), 5);

    lucky.catalog.then([keys("second", 3600)]);
    lucky.assert_signs_with("second").await;
    lucky.assert_signs_with("second").await;
    assert_eq!(lucky.catalog.lines().len(), 3);
}

#[tokio::test]
async fn with_expired_keys_that_cannot_be_renewed_nothing_is_sent() {
    let lake = Lake::new(keys("first", 0)).await;
    lake.catalog.then(outage());
    let put = lake.storage.put_if_absent(&file(), "x".into()).await;
    assert_refused(put, Transient, "cannot be renewed");
    for (answer, words) in [
        (error(403, "ForbiddenException", ""), "HTTP 403"),
        (error(404, "NoSuchTableException", ""), "no new keys"),
        (keys("a\nb", 3600), "line break"),
    ] {
        lake.catalog.then([answer]);
        assert_error(&lake.storage.delete(&file()).await.unwrap_err(), Permanent, words);
    }
    assert_eq!(lake.s3.lines().len(), 0);
    lake.catalog.then([keys("second", 3600)]);
    lake.assert_signs_with("second").await;
}
