//! Addresses, variables and options.

use lakelatch_protocol::storage::Storage;
use lakelatch_protocol::storage::StorageErrorKind::{InvalidPath, Permanent};

use super::mock::{ACCESS_KEY, Mock, SECRET_KEY, ok};
use super::{Pairs, assert_error, open, path};

const KEYS: Pairs = &[("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)];

/// The head of a request that is made with these settings.
async fn head_sent(mock: &Mock, environment: Pairs<'_>, options: Pairs<'_>) -> String {
    let storage = open("s3://bucket/t", environment, options).unwrap();
    storage.get(&path("1"), 100).await.unwrap();
    mock.heads.borrow().last().unwrap().clone()
}

#[test]
fn an_address_is_a_bucket_and_a_literal_prefix() {
    for (url, location) in [
        ("s3://bucket", "s3://bucket"),
        ("S3://bucket/", "s3://bucket"),
        ("s3a://my.bucket/a%20b/c é/", "s3://my.bucket/a%20b/c é"),
    ] {
        let storage = open(url, KEYS, &[]).unwrap();
        assert_eq!(storage.location(), location);
        assert_eq!(format!("{storage:?}"), format!("ObjectStorage({location:?})"));
    }
    let with_keys = format!("s3://{ACCESS_KEY}:{SECRET_KEY}@bucket/t");
    let with_query = format!("s3://bucket/t?secret={SECRET_KEY}");
    for url in
        ["", "s3://", "s3:///t", "s3://../t", "hdfs://b/t", "s3://a b", &with_keys, &with_query]
    {
        assert_error(&open(url, KEYS, &[]).unwrap_err(), InvalidPath, "s3://bucket/prefix");
    }
    for url in ["s3://bucket/a//b", "s3://bucket/../b", "s3://bucket/a\n"] {
        assert_error(&open(url, KEYS, &[]).unwrap_err(), InvalidPath, "plain names");
    }
}

#[test]
fn a_bad_setting_is_named_but_not_shown() {
    let with_user = format!("http://{ACCESS_KEY}:{SECRET_KEY}@127.0.0.1:1");
    let (with_break, unsplit) = (format!("{SECRET_KEY}\n"), format!("secret={SECRET_KEY}"));
    let cases: [(Pairs, &str); 12] = [
        (&[("secret_key", SECRET_KEY)], "\"secret_key\" is not an S3 option"),
        (&[(&unsplit, "")], "\"secret\" is not an S3 option"),
        (&[("bucket", "other")], "not an S3 option"),
        (&[("region", "a"), ("AWS_REGION", "b")], "given twice"),
        (&[("region", "eu west")], "aws_region"),
        (&[("endpoint", &with_user)], "not in the endpoint"),
        (&[("endpoint", "ftp://127.0.0.1")], "https://host:port"),
        (&[("endpoint", "http://a b")], "https://host:port"),
        (&[("access_key_id", "a"), ("secret_access_key", &with_break)], "line break"),
        (&[("access_key_id", "other")], "only one S3 key"),
        (&[("timeout", "soon")], "setting is not valid"),
        (&[("instance_credentials", "maybe")], "true or false"),
    ];
    for (options, words) in cases {
        assert_error(&open("s3://bucket", KEYS, options).unwrap_err(), Permanent, words);
    }
}

#[test]
fn a_value_that_the_client_cannot_parse_is_not_shown() {
    let misplaced = "misplaced-secret";
    let options = [("timeout", misplaced), ("checksum_algorithm", misplaced)];
    for options in [&options[..1], &options[1..], &options[..]] {
        let all = [options, &[("endpoint", "http://127.0.0.1:1")]].concat();
        let message = open("s3://bucket", KEYS, &all).unwrap_err().to_string();
        assert!(options.iter().all(|(name, _)| message.contains(name)), "{message}");
        assert!(!message.contains(misplaced), "{message}");
    }
}

#[tokio::test]
async fn options_in_any_spelling_override_variables_in_any_spelling() {
    let (mock, other) = (Mock::start([ok("")]).await, Mock::start([ok("")]).await);
    let more = [
        ("AWS_ENDPOINT_URL_S3", other.endpoint.as_str()),
        ("AWS_SESSION_TOKEN", "session"),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_PROFILE", "ignored"),
    ];
    let environment = [KEYS, &more].concat();
    let head = head_sent(&other, &environment, &[]).await;
    assert!([ACCESS_KEY, "eu-west-1", "token: session"].iter().all(|part| head.contains(part)));
    for names in [
        ["endpoint", "access_key_id", "secret_access_key", "region"],
        ["AWS_ENDPOINT_URL", "Aws_Access_Key_Id", "SECRET_ACCESS_KEY", "default_region"],
        ["s3.endpoint", "s3.access-key", "s3.secret-key", "aws_region"],
    ] {
        let values = [mock.endpoint.as_str(), "given", "given-secret", "us-west-2"];
        let options: Vec<_> = names.into_iter().zip(values).collect();
        let head = head_sent(&mock, &environment, &options).await;
        assert!(head.contains("=given/") && head.contains("us-west-2") && !head.contains("token"));
    }
    assert_eq!((mock.requests().len(), other.requests().len()), (3, 1));
}

#[tokio::test]
async fn the_metadata_service_is_asked_only_on_request() {
    let role = r#"{"AccessKeyId": "role", "SecretAccessKey": "s", "Token": "t",
        "Expiration": "2200-01-01T00:00:00Z"}"#;
    let metadata = Mock::start([ok("token"), ok("name"), ok(role)]).await;
    let mock = Mock::start([ok("")]).await;
    let environment = [
        ("AWS_ENDPOINT_URL", mock.endpoint.as_str()),
        ("AWS_METADATA_ENDPOINT", metadata.endpoint.as_str()),
        ("AWS_INSTANCE_CREDENTIALS", "true"),
        ("AWS_ACCESS_KEY_ID", ""),
    ];
    assert_error(&open("s3://bucket", &environment, &[]).unwrap_err(), Permanent, "no S3 keys");
    let head = head_sent(&mock, &environment, &[("skip_signature", "true")]).await;
    assert!(!head.contains("authorization") && metadata.requests().is_empty());
    let head = head_sent(&mock, &environment, &[("instance_credentials", "true")]).await;
    assert!(head.contains("Credential=role/"));
}
