//! Tokens and signatures against a mock, and where they must not go.

use futures::future::join_all;
use lakelatch_protocol::storage::StorageErrorKind::{Permanent, Transient};
use serde_json::{Value, json};

use crate::mock::{Mock, Reply, config, error, plain_table, reply, table};
use crate::support::{assert_created, assert_error, assert_refused, name};

fn grant(token: &str, seconds: Value) -> Reply {
    reply(200, json!({ "access_token": token, "token_type": "bearer", "expires_in": seconds }))
}

#[tokio::test]
async fn a_token_and_headers_are_sent_and_never_shown() {
    let echo = error(401, "NotAuthorized", "hunter2-token, hunter2-key or http://a/?b=hunter2");
    let mock = Mock::start([config(), echo]).await;
    let catalog = mock.catalog(&[
        ("token", "hunter2-token\n"),
        ("header.X-Api-Key", "hunter2-key"),
        ("header.X-Iceberg-Access-Delegation", ""),
    ]);
    let failure = catalog.load(&name("db.t")).await.unwrap_err();
    assert_error(
        &failure,
        Permanent,
        "(hidden), (hidden) or (hidden); check the catalog's option token",
    );
    assert_eq!(mock.header("authorization"), ["Bearer hunter2-token"; 2]);
    assert_eq!(mock.header("x-api-key"), ["hunter2-key"; 2]);
    assert_eq!(mock.header("x-iceberg-access-delegation"), ["-"; 2]);
    assert_eq!(format!("{catalog:?}"), format!("RestCatalog({:?})", mock.url));
}

#[tokio::test]
async fn many_callers_log_in_once() {
    let tables = (0..4).map(|_| plain_table());
    let mock = Mock::start([grant("one", json!(3600)), config()].into_iter().chain(tables)).await;
    let (catalog, t) = (mock.catalog(&[("credential", "me:a&b:c")]), name("db.t"));
    assert!(join_all((0..4).map(|_| catalog.load(&t))).await.iter().all(Result::is_ok));
    let login = &mock.requests()[0];
    assert_eq!(login.line, "POST /v1/oauth/tokens");
    assert_eq!(
        login.body,
        "grant_type=client_credentials&client_id=me&client_secret=a%26b%3Ac&scope=catalog"
    );
    assert_eq!(mock.header("authorization")[1..], ["Bearer one"; 5]);
}

#[tokio::test]
async fn a_token_is_renewed_when_it_expires_or_is_rejected() {
    let grants = [grant("expired", json!("0")), grant("two", json!(1e300))];
    let issuer =
        Mock::start(grants.into_iter().chain(["three", "four"].map(|it| grant(it, json!(null)))))
            .await;
    let rejected = || error(401, "NotAuthorizedException", "");
    let mock = Mock::start([config(), rejected(), plain_table(), rejected(), plain_table()]).await;
    let catalog = mock.catalog(&[
        ("credential", "hunter2"),
        ("oauth2-server-uri", &issuer.url),
        ("scope", "PRINCIPAL_ROLE:ALL"),
        ("header.X-Api-Key", "for the catalog"),
    ]);
    let t = name("db.t");
    catalog.load(&t).await.unwrap().unwrap();
    assert_refused(catalog.commit(&t, vec![], vec![]).await.0, Transient, "401");
    assert_created(catalog.commit(&t, vec![], vec![]).await.0);
    let tokens = ["expired", "two", "three", "three", "four"].map(|it| format!("Bearer {it}"));
    assert_eq!(mock.header("authorization"), tokens);
    assert_eq!(issuer.header("x-api-key"), ["-"; 4]);
    assert!(issuer.requests()[0].body.ends_with("=hunter2&scope=PRINCIPAL_ROLE%3AALL"));
}

#[tokio::test]
async fn a_token_that_is_due_serves_while_its_issuer_is_down() {
    let issuer = Mock::start([grant("one", json!(4)), reply(503, "")]).await;
    let mock = Mock::start([config(), plain_table(), plain_table()]).await;
    let catalog = mock.catalog(&[("credential", "a:b"), ("oauth2-server-uri", &issuer.url)]);
    catalog.load(&name("db.t")).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    catalog.load(&name("db.t")).await.unwrap();
    assert_eq!(issuer.lines().len(), 2);
    assert_eq!(mock.header("authorization"), ["Bearer one"; 3]);
}

#[tokio::test]
async fn a_failed_login_shows_no_secret() {
    let echo = json!({ "error": "invalid_client", "error_description": "hunter2/x hunter2%2Fx" });
    let mock = Mock::start([]).await;
    let catalog = mock.catalog(&[("credential", "me:hunter2/x")]);
    for (answers, words) in [
        (vec![reply(401, echo)], "invalid_client: (hidden) (hidden); check the options credential"),
        (vec![reply(200, json!("hunter2"))], "not the JSON"),
        (vec![grant("hunter2\nx", json!(60))], "cannot stand in a header"),
        (vec![grant("hunter2-granted", json!(60)), error(403, "No", "hunter2-granted")], "403"),
    ] {
        mock.then(answers);
        assert_refused(catalog.commit(&name("db.t"), vec![], vec![]).await.0, Permanent, words);
    }
}

#[tokio::test]
async fn a_tables_own_token_serves_its_commits_until_it_is_rejected() {
    let own =
        |token: &str| table("0", json!({ "config": { "token": token } })).with("etag", "\"0\"");
    let mock = Mock::start([config(), own("hunter2-t"), plain_table(), plain_table()]).await;
    let (catalog, t) = (mock.catalog(&[("token", "general")]), name("db.t"));
    catalog.load(&t).await.unwrap();
    assert_created(catalog.commit(&t, vec![], vec![]).await.0);
    assert_created(catalog.commit(&name("db.other"), vec![], vec![]).await.0);
    mock.then([error(401, "Expired", "hunter2-t"), own("next"), plain_table()]);
    assert_refused(catalog.commit(&t, vec![], vec![]).await.0, Transient, "Expired");
    catalog.load(&t).await.unwrap();
    assert_created(catalog.commit(&t, vec![], vec![]).await.0);
    let tokens = ["general", "general", "hunter2-t", "general", "hunter2-t", "general", "next"];
    assert_eq!(mock.header("authorization"), tokens.map(|it| format!("Bearer {it}")));
}

#[tokio::test]
async fn nothing_follows_a_redirect_or_an_override_to_another_server() {
    let other = Mock::start([]).await;
    let to = |location: &str| reply(307, "").with("location", location);
    let away = || to(&format!("{}/?key=hunter2", other.url));
    let overrides = json!({ "uri": other.url, "oauth2-server-uri": other.url });
    let mock = Mock::start([away(), grant("one", json!(0))]).await;
    let (catalog, t) = (mock.catalog(&[("credential", "me:hunter2")]), name("db.t"));
    assert_error(&catalog.load(&t).await.unwrap_err(), Permanent, "307");
    mock.then([reply(200, json!({ "overrides": overrides })), grant("two", json!(3600)), away()]);
    assert_error(&catalog.load(&t).await.unwrap_err(), Permanent, "within one server");
    assert_eq!(other.lines().len(), 0);

    mock.then([to("/near"), plain_table()]);
    catalog.load(&t).await.unwrap().unwrap();
    assert_eq!(mock.lines().last().unwrap(), "GET /near");
    assert_eq!(mock.header("authorization").last().unwrap(), "Bearer two");
    mock.then((0..4).map(|_| to("/again")));
    assert_error(&catalog.load(&t).await.unwrap_err(), Permanent, "307");
}

#[tokio::test]
async fn a_signature_covers_the_body_and_moves_the_token_aside() {
    let echo = reply(403, json!({ "message": "x-amz-security-token:hunter2-session" }));
    let mock = Mock::start([config(), echo]).await;
    let catalog = mock.catalog(&[
        ("rest.sigv4-enabled", "True"),
        ("rest.signing-region", "eu-west-1"),
        ("rest.signing-name", "glue"),
        ("s3.access-key-id", "AKID"),
        ("s3.secret-access-key", "hunter2-key"),
        ("s3.session-token", "hunter2-session"),
        ("token", "bearer"),
    ]);
    let put = catalog.commit(&name("db.t"), vec![], vec![]).await.0;
    assert_refused(put, Permanent, "x-amz-security-token:(hidden)");
    let headers = &mock.requests()[1].headers;
    let day = &headers["x-amz-date"][..8];
    let start = format!(
        "AWS4-HMAC-SHA256 Credential=AKID/{day}/eu-west-1/glue/aws4_request, SignedHeaders=accept;\
         content-type;host;original-authorization;x-amz-content-sha256;x-amz-date;\
         x-amz-security-token;x-iceberg-access-delegation, Signature="
    );
    assert!(headers["authorization"].starts_with(&start), "{headers:?}");
    assert_eq!(headers["original-authorization"], "Bearer bearer");
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&mock.requests()[1].body));
    assert_eq!(headers["x-amz-content-sha256"], digest);
    assert!(!format!("{:?}", mock.requests()).contains("hunter2-key"));
}
