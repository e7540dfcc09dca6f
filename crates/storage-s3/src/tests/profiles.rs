//! Keys from the files in `~/.aws`.

use std::fs;

use lakelatch_protocol::storage::StorageErrorKind::Permanent;
use lakelatch_protocol::storage::{Put, Result, Storage};
use tempfile::TempDir;

use super::mock::{Mock, SECRET_KEY, ok};
use super::{Pairs, assert_error, open, path};
use crate::ObjectStorage;

/// Where the `aws` command keeps the token of the session "work", by that name's SHA-1.
const TOKEN_FILE: &str = ".aws/sso/cache/e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json";

struct User {
    home: TempDir,
    store: Mock,
    /// Answers for single sign-on, and for any metadata service.
    portal: Mock,
}

impl User {
    async fn new() -> Self {
        let keys = r#"{"roleCredentials": {"accessKeyId": "signed-on", "secretAccessKey": "s",
            "sessionToken": "t", "expiration": 7258118400000}}"#;
        let (store, portal) = (Mock::start([ok("")]).await, Mock::start([ok(keys)]).await);
        let user = Self { home: TempDir::new().unwrap(), store, portal };
        let config = format!(
            "[default]\nregion = eu-north-1\nendpoint_url = {}\n\
             [profile sso]\nsso_session = work\nsso_account_id = 1\nsso_role_name = writer\n\
             [sso-session work]\nsso_region = eu-west-1\nsso_start_url = {}\n\
             [profile machine]\nrole_arn = r\ncredential_source = Ec2InstanceMetadata\n\
             [profile split]\nservices = own\nrole_arn = r\n",
            user.store.endpoint, user.portal.endpoint
        );
        user.write(".aws/config", &config);
        let section = |name| {
            format!("[{name}]\naws_access_key_id = {name}\naws_secret_access_key = {SECRET_KEY}\n")
        };
        user.write(".aws/credentials", &(section("default") + &section("other")));
        user
    }

    fn write(&self, file: &str, text: &str) {
        let file = self.home.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }

    fn open(&self, variables: Pairs, options: Pairs) -> Result<ObjectStorage> {
        let portal = self.portal.endpoint.as_str();
        let own = [
            ("HOME", self.home.path().to_str().unwrap()),
            ("AWS_SSO_ENDPOINT", portal),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", portal),
        ];
        open("s3://bucket/t", &[&own, variables].concat(), options)
    }

    fn profile(&self, name: &str) -> ObjectStorage {
        self.open(&[("AWS_PROFILE", name)], &[("endpoint", &self.store.endpoint)]).unwrap()
    }

    /// The head of a request by this store.
    async fn sent_by(&self, storage: &ObjectStorage) -> String {
        storage.get(&path("1"), 1).await.unwrap();
        self.store.heads.borrow().last().unwrap().clone()
    }
}

#[tokio::test]
async fn a_profile_yields_to_keys_unless_an_option_names_it() {
    let user = User::new().await;
    let head = user.sent_by(&user.open(&[], &[]).unwrap()).await;
    assert!(head.contains("Credential=default/") && head.contains("eu-north-1"), "{head}");
    assert!(user.sent_by(&user.profile("other")).await.contains("Credential=other/"));

    let variables = [
        ("AWS_ACCESS_KEY_ID", "variable"),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ("AWS_ENDPOINT_URL", &user.store.endpoint),
        ("AWS_PROFILE", "default"),
    ];
    for (options, words) in [(&[][..], "=variable/"), (&[("profile", "other")], "=other/")] {
        let head = user.sent_by(&user.open(&variables, options).unwrap()).await;
        assert!(head.contains(words) && head.contains("us-east-1"), "{head}");
    }
}

#[tokio::test]
async fn single_sign_on_needs_a_login_and_then_fetches_keys_once() {
    let user = User::new().await;
    let storage = user.profile("sso");
    let Put::Refused(refusal) = storage.put_if_absent(&path("1"), "x".into()).await else {
        panic!("not refused");
    };
    assert_error(&refusal, Permanent, "aws sso login");

    user.write(TOKEN_FILE, r#"{"accessToken": "login", "expiresAt": "2200-01-01T00:00:00Z"}"#);
    for _ in 0..2 {
        assert!(user.sent_by(&storage).await.contains("Credential=signed-on/"));
    }
    assert_eq!(user.portal.requests().len(), 1);
}

#[cfg(unix)]
#[tokio::test]
async fn a_program_can_give_the_keys() {
    let user = User::new().await;
    user.write("keys", r#"{"Version": 1, "AccessKeyId": "program", "SecretAccessKey": "s"}"#);
    let keys = user.home.path().join("keys");
    user.write(".aws/config", &format!("[profile p]\ncredential_process = cat {}", keys.display()));
    assert!(user.sent_by(&user.profile("p")).await.contains("Credential=program/"));
    fs::remove_file(keys).unwrap();
    let error = user.profile("p").get(&path("1"), 1).await.unwrap_err();
    assert_error(&error, Permanent, "credential_process failed");
}

#[tokio::test]
async fn a_profile_that_cannot_be_used_is_refused() {
    let user = User::new().await;
    let error = user.profile("machine").get(&path("1"), 1).await.unwrap_err();
    assert_error(&error, Permanent, "credential_source");
    for (name, words) in [("absent", "does not exist"), ("split", "services section")] {
        assert_error(&user.open(&[], &[("profile", name)]).unwrap_err(), Permanent, words);
    }
    user.write(".aws/credentials", &format!("[default\n{SECRET_KEY}"));
    assert_error(&user.open(&[], &[]).unwrap_err(), Permanent, "~/.aws/credentials");
    assert!(user.portal.requests().is_empty() && user.store.requests().is_empty());
}
