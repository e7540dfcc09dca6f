//! What is particular to Azure and to Google's cloud.

use lakelatch_protocol::storage::StorageErrorKind::{InvalidPath, Permanent};
use lakelatch_protocol::storage::{Path, Put, Storage};

use super::mock::{Mock, SECRET_KEY, error, ok};
use super::{Pairs, assert_error, open, path};

const TOKENS: Pairs = &[
    ("AZURE_STORAGE_ACCOUNT", "account"),
    ("AZURE_STORAGE_TOKEN", SECRET_KEY),
    ("GOOGLE_BEARER_TOKEN", SECRET_KEY),
];

#[test]
fn an_address_keeps_its_spelling_and_holds_no_key() {
    for url in [
        "gs://my.bucket/a%20b",
        "az://container/t",
        "abfss://container@account.dfs.core.windows.net/t",
        "wasbs://container@account.blob.core.windows.net",
    ] {
        assert_eq!(open(&format!("{url}/"), TOKENS, &[]).unwrap().location(), url);
    }
    for (url, form) in [
        (format!("az://container/t?sig={SECRET_KEY}"), "az://container/prefix"),
        ("abfss://container@example.invalid/t".into(), "az://container/prefix"),
        (format!("gs://{SECRET_KEY}@bucket/t").replace("mock/", "mock:"), "gs://bucket/prefix"),
    ] {
        assert_error(&open(&url, TOKENS, &[]).unwrap_err(), InvalidPath, form);
    }
}

#[test]
fn a_bad_setting_is_named_but_not_shown() {
    let cases: [(&str, Pairs, &str); 6] = [
        ("az://c", &[("region", "x")], "not an Azure option"),
        ("az://c", &[("account_key", "not base64!")], "Azure client cannot be set up"),
        ("az://c", &[("account_name", "a/b")], "azure_storage_account_name"),
        ("az://c", &[("timeout", SECRET_KEY)], "[\"timeout\"]"),
        ("gs://b", &[("account_key", SECRET_KEY)], "not a GCS option"),
        ("gs://b", &[("application_credentials", SECRET_KEY)], "GCS client cannot be set up"),
    ];
    for (url, options, words) in cases {
        assert_error(&open(url, TOKENS, options).unwrap_err(), Permanent, words);
    }
    assert_error(&open("az://c", &[], &[]).unwrap_err(), Permanent, "no Azure account");
    open("az://c", TOKENS, &[("use_azure_cli", "false"), ("sas_token", "")]).unwrap();
    // An option that names its cloud is nothing to another.
    open("gs://b", TOKENS, &[("aws_region", "x"), ("AZURE_CLIENT_ID", "x")]).unwrap();
}

#[tokio::test]
async fn the_metadata_service_is_asked_only_on_request() {
    let metadata =
        Mock::start([ok(r#"{"access_token": "role", "expires_on": "9999999999"}"#)]).await;
    let store = Mock::start([error(404, "BlobNotFound")]).await;
    let environment = [
        ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
        ("AZURE_STORAGE_ENDPOINT", &store.endpoint),
        ("AZURE_MSI_ENDPOINT", &metadata.endpoint),
    ];
    let partial: [Pairs; 4] = [
        &[],
        &[("client_id", "id"), ("client_secret", "no tenant")],
        &[("use_azure_cli", "false")],
        &[("token", "unused"), ("credential_type", "managed_identity")],
    ];
    for options in partial {
        let refusal = open("az://c/t", &environment, options).unwrap_err();
        assert_error(&refusal, Permanent, "no Azure keys");
    }
    assert_error(&open("gs://b/t", &[], &[]).unwrap_err(), Permanent, "no GCS keys");
    for (option, asked) in [("skip_signature", 0), ("instance_credentials", 1)] {
        let storage = open("az://c/t", &environment, &[(option, "true")]).unwrap();
        assert!(storage.get(&path("1"), 1).await.unwrap_err().is_not_found());
        assert_eq!(metadata.requests().len(), asked);
    }
    assert!(store.heads.borrow()[1].contains("Bearer role"));
}

#[tokio::test]
async fn a_put_if_absent_carries_its_condition_and_is_sent_once() {
    for (url, condition, taken) in [
        ("az://c/t", "if-none-match: *", error(409, "BlobAlreadyExists")),
        ("gs://b/t", "x-goog-if-generation-match: 0", error(412, "PreconditionFailed")),
    ] {
        let mock = Mock::start([taken, error(503, "ServerBusy")]).await;
        let storage = open(url, TOKENS, &[("endpoint", &mock.endpoint)]).unwrap();
        assert!(matches!(storage.put_if_absent(&path("1"), "x".into()).await, Put::Exists));
        assert!(matches!(storage.put_if_absent(&path("1"), "x".into()).await, Put::Unknown(_)));
        let heads = mock.heads.borrow();
        assert!(heads.len() == 2 && heads.iter().all(|head| head.contains(condition)), "{url}");
    }
}

#[tokio::test]
async fn another_server_does_not_make_a_table_look_absent() {
    for (url, variable) in [("az://c/t", "AZURE_STORAGE_ENDPOINT"), ("gs://b/t", "GOOGLE_BASE_URL")]
    {
        let mock = Mock::start([ok("<html><Blobs/></html>"), error(404, "")]).await;
        let storage = open(url, TOKENS, &[("endpoint", &mock.endpoint)]).unwrap();
        assert_error(&storage.list(&Path::root(), "").await.unwrap_err(), Permanent, variable);
        assert_error(&storage.size(&path("1")).await.unwrap_err(), Permanent, variable);
    }
}
