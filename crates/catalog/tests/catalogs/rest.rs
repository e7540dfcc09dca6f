//! The REST protocol against a mock: paths, paging, tags and faults.

use lakelatch_catalog::TableName;
use lakelatch_protocol::storage::StorageErrorKind::{InvalidPath, Permanent, TooLarge, Transient};
use serde_json::{Value, json};

use crate::mock::{Mock, Reply, config, error, plain_table, reply, table};
use crate::support::{
    assert_created, assert_error, assert_refused, assert_unknown, closed_port, map, name, service,
};

#[tokio::test]
async fn paths_follow_the_configuration_and_names_are_escaped() {
    let mock = Mock::start([]).await;
    let defaults = json!({ "prefix": "outranked", "namespace-separator": "%2E", "n": 1 });
    let overrides = json!({ "prefix": "a/arn%3Ab", "uri": format!("{}/moved", mock.url) });
    mock.then([reply(200, json!({ "defaults": defaults, "overrides": overrides }))]);
    mock.then([plain_table(), reply(204, ""), config(), plain_table()]);
    let catalog =
        service(&format!("{}/api/", mock.url), &[("warehouse", "s3://a b"), ("prefix", "x")]);
    let odd = name("a.b+c.d/é ?%");
    catalog.load(&odd).await.unwrap().unwrap();
    catalog.remove(&odd).await.unwrap();
    mock.catalog(&[]).load(&name("a.b.c")).await.unwrap().unwrap();
    let path = "/moved/v1/a/arn%3Ab/namespaces/a.b%2Bc/tables/d%2F%C3%A9%20%3F%25";
    let lines = [
        "GET /api/v1/config?warehouse=s3%3A%2F%2Fa%20b",
        &format!("GET {path}"),
        &format!("DELETE {path}?purgeRequested=false"),
        "GET /v1/config",
        "GET /v1/namespaces/a%1Fb/tables/c",
    ];
    assert_eq!(mock.lines(), lines);

    for (level, table) in [("db", ".."), ("db", ""), ("", "t"), ("a.b", "t")] {
        let unreachable = TableName { namespace: vec![level.into()], name: table.into() };
        assert_error(&catalog.remove(&unreachable).await.unwrap_err(), InvalidPath, "cannot name");
    }
    assert_eq!(mock.lines().len(), lines.len());
}

#[tokio::test]
async fn every_load_asks_and_an_unchanged_table_is_not_sent_again() {
    let raw = r#"{ "b": 9007199254740993, "a": 1.0 }"#;
    let first =
        reply(200, format!(r#"{{"metadata-location": "0", "metadata": {raw}, "config": null}}"#));
    let mock = Mock::start([config(), first.with("etag", "\"0\""), reply(304, "")]).await;
    let (catalog, t) = (mock.catalog(&[]), name("db.t"));
    let loaded = catalog.load(&t).await.unwrap().unwrap();
    assert_eq!((loaded.location.as_deref(), &loaded.metadata[..]), (Some("0"), raw.as_bytes()));
    assert_eq!(catalog.load(&t).await.unwrap().unwrap(), loaded);

    mock.then([table("1", json!({})).with("etag", "\"1\""), reply(304, "")]);
    let (put, committed) = catalog.commit(&t, vec![json!("r")], vec![json!("u")]).await;
    assert_created(put);
    assert_eq!(catalog.load(&t).await.unwrap(), committed);
    assert_eq!(committed.unwrap().location.unwrap(), "1");
    let identifier = json!({ "namespace": ["db"], "name": "t" });
    assert_eq!(
        mock.requests()[3].body.parse::<Value>().unwrap(),
        json!({ "identifier": identifier, "requirements": ["r"], "updates": ["u"] })
    );

    mock.then([error(404, "NoSuchTableException", ""), plain_table()]);
    assert_eq!(catalog.load(&t).await.unwrap(), None);
    catalog.load(&t).await.unwrap().unwrap();
    assert_eq!(mock.header("if-none-match"), ["-", "-", "\"0\"", "-", "\"1\"", "\"1\"", "-"]);
}

#[tokio::test]
async fn only_the_catalogs_own_word_makes_a_table_absent() {
    let mock = Mock::start([config()]).await;
    let catalog = mock.catalog(&[]);
    for (answer, words) in [
        (reply(404, "<html>hunter2</html>"), "check the catalog's URL"),
        (reply(404, json!({ "error": "Not Found" })), "check the catalog's URL"),
        (error(404, "NoSuchWarehouseException", "no such"), "option warehouse"),
        (error(404, "NotFoundException", "0.metadata.json is lost"), "0.metadata.json is lost"),
        (reply(200, "<html>hunter2</html>"), "not the JSON"),
        (reply(200, json!({ "metadata": null })), "not the JSON"),
        (reply(200, json!({ "metadata": {}, "config": "hunter2" })), "not the JSON"),
        (reply(304, ""), "HTTP 304"),
    ] {
        mock.then([answer]);
        assert_error(&catalog.load(&name("db.t")).await.unwrap_err(), Permanent, words);
    }
}

#[tokio::test]
async fn a_commit_is_sent_once_and_few_replies_are_a_verdict() {
    let mock = Mock::start([config()]).await;
    let (catalog, t) = (mock.catalog(&[]), name("db.t"));
    let cut_short = Reply::Raw("HTTP/1.1 200 -\r\ncontent-length: 9\r\n\r\n{".into());
    let unknown = [
        (
            error(409, "CommitFailedException", "main moved"),
            Transient,
            "409: CommitFailedException: main moved",
        ),
        (
            error(400, "ValidationException", "old\n\u{1b}number"),
            Permanent,
            "400: ValidationException: old number",
        ),
        (reply(429, ""), Transient, "429"),
        (reply(500, ""), Transient, "500"),
        (reply(503, "").with("retry-after", "0"), Transient, "503"),
        (reply(307, "").with("location", "/elsewhere"), Permanent, "only a read is redirected"),
        (reply(200, "<html>"), Permanent, "not the JSON"),
        (Reply::Raw(String::new()), Transient, "broke"),
        (cut_short, Transient, "broke"),
    ];
    let count = unknown.len();
    for (answer, kind, words) in unknown {
        mock.then([answer]);
        assert_unknown(catalog.commit(&t, vec![], vec![]).await.0, kind, words);
    }
    for status in [401, 403, 404] {
        mock.then([error(status, "Exception", "no")]);
        assert_refused(catalog.commit(&t, vec![], vec![]).await.0, Permanent, &status.to_string());
    }
    assert_eq!(mock.lines()[1..], vec!["POST /v1/namespaces/db/tables/t"; count + 3]);
}

#[tokio::test]
async fn a_commit_that_was_never_sent_is_refused() {
    let ((_socket, port), t) = (closed_port(), name("db.t"));
    let put = service(&format!("http://127.0.0.1:{port}"), &[]).commit(&t, vec![], vec![]).await.0;
    assert_refused(put, Transient, "cannot reach the catalog");

    let mock = Mock::start([reply(500, ""), reply(500, ""), Reply::Raw(String::new())]).await;
    let catalog = mock.catalog(&[]);
    assert_refused(catalog.commit(&t, vec![], vec![]).await.0, Transient, "broke");
    assert_eq!(mock.lines(), ["GET /v1/config"; 3]);
    mock.then([config(), plain_table()]);
    assert_created(catalog.commit(&t, vec![], vec![]).await.0);
}

#[tokio::test]
async fn a_read_outlasts_a_hiccup() {
    let mock =
        Mock::start([config(), Reply::Raw(String::new()), reply(503, ""), plain_table()]).await;
    assert!(mock.catalog(&[]).load(&name("db.t")).await.unwrap().is_some());
}

#[tokio::test]
async fn a_reply_is_limited_in_time_and_size() {
    let endless = Reply::Raw(format!("HTTP/1.1 200 -\r\n\r\n{}", " ".repeat(101)));
    let announced = Reply::Raw("HTTP/1.1 200 -\r\ncontent-length: 99999999999\r\n\r\n".into());
    let mock = Mock::start([config(), endless, announced, Reply::Silence]).await;
    let (catalog, t) = (mock.catalog(&[("reply-size-max", "100"), ("timeout", "2")]), name("db.t"));
    assert_error(&catalog.load(&t).await.unwrap_err(), TooLarge, "reply-size-max");
    assert_unknown(catalog.commit(&t, vec![], vec![]).await.0, TooLarge, "100 bytes");
    assert_unknown(catalog.commit(&t, vec![], vec![]).await.0, Transient, "no answer in 2s");
}

#[tokio::test]
async fn a_listing_follows_its_pages_but_not_in_circles() {
    let page = |names: &[&str], next: Value| {
        let tables =
            Vec::from_iter(names.iter().map(|it| json!({ "namespace": ["db"], "name": it })));
        reply(200, json!({ "identifiers": tables, "next-page-token": next }))
    };
    let pages =
        [page(&["c", "a"], json!("x+=&")), page(&[], json!("y")), page(&["b"], json!(null))];
    let mock = Mock::start([config()].into_iter().chain(pages)).await;
    let (catalog, db) = (mock.catalog(&[("rest-page-size", "2")]), ["db".to_owned()]);
    assert_eq!(catalog.list(&db).await.unwrap(), ["db.a", "db.b", "db.c"].map(name));
    let line = |token| format!("GET /v1/namespaces/db/tables?pageToken={token}&pageSize=2");
    assert_eq!(mock.lines()[1..], ["", "x%2B%3D%26", "y"].map(line));

    mock.then(["x", "y", "x"].map(|token| page(&["a"], json!(token))));
    assert_error(&catalog.list(&db).await.unwrap_err(), Permanent, "never end");
}

#[tokio::test]
async fn creating_a_table_creates_each_level_of_its_namespace() {
    let absent = || error(404, "NoSuchNamespaceException", "");
    let denied = || error(403, "ForbiddenException", "not yours");
    let mock = Mock::start([config(), absent(), denied(), reply(200, "{}"), plain_table()]).await;
    let (catalog, t) = (mock.catalog(&[]), name("a.b.t"));
    assert!(catalog.create(&t, json!({})).await.unwrap().is_some());
    let bodies =
        Vec::from_iter(mock.requests()[1..].iter().map(|it| it.body.parse::<Value>().unwrap()));
    let level = |levels: &[&str]| json!({ "namespace": levels, "properties": {} });
    let named = || json!({ "name": "t" });
    assert_eq!(bodies, [named(), level(&["a"]), level(&["a", "b"]), named()]);

    mock.then([absent(), denied(), denied(), absent()]);
    let failure = catalog.create(&t, json!({})).await.unwrap_err();
    assert_error(&failure, Permanent, "create the namespace a.b, and answered HTTP 403");
    assert_error(&catalog.create(&t, json!([])).await.unwrap_err(), Permanent, "JSON object");
}

#[tokio::test]
async fn vended_keys_outrank_the_others_and_outlast_a_commit() {
    let defaults = json!({ "s3.region": "outranked", "s3.endpoint": "http://127.0.0.1:1" });
    let keys = |id: &str| json!({ "s3.access-key-id": id, "s3.secret-access-key": "hunter2" });
    let credentials = ["s3", "s3://lake/t/", "s3://lake/t/other", "s3://lake"];
    let credentials = credentials.map(|prefix| json!({ "prefix": prefix, "config": keys(prefix) }));
    let mut own = keys("config");
    own["s3.session-token"] = "of another identity".into();
    own["s3.instance_credentials"] = "true".into();
    let loaded = table("0", json!({ "config": own, "storage-credentials": credentials }));
    let mock =
        Mock::start([reply(200, json!({ "defaults": defaults })), loaded, plain_table()]).await;
    let catalog = mock.catalog(&[("s3.region", "mine"), ("s3.access-key-id", "mine")]);
    let expected = map(&[
        ("endpoint", "http://127.0.0.1:1"),
        ("region", "mine"),
        ("access_key_id", "s3://lake/t/"),
        ("secret_access_key", "hunter2"),
    ]);
    let loaded = catalog.load(&name("db.t")).await.unwrap().unwrap();
    assert_eq!(loaded.storage_options, expected);
    assert!(!format!("{loaded:?}").contains("hunter2"));
    assert_eq!(
        catalog.commit(&name("db.t"), vec![], vec![]).await.1.unwrap().storage_options,
        expected
    );
    assert_eq!(mock.header("x-iceberg-access-delegation"), ["vended-credentials"; 3]);
}

#[tokio::test]
async fn a_table_whose_keys_are_due_is_loaded_whole() {
    let expiring = |ms: &str| {
        let keys = json!({ "s3.access-key-id": "id", "s3.session-token-expires-at-ms": ms });
        table("0", json!({ "config": keys })).with("etag", "\"0\"")
    };
    let far = "18446744073709551615";
    let mock = Mock::start([config(), expiring("1"), expiring(far), reply(304, "")]).await;
    let catalog = mock.catalog(&[]);
    for expiry in ["1", far, far] {
        let loaded = catalog.load(&name("db.t")).await.unwrap().unwrap();
        assert_eq!(loaded.storage_options["keys_expire_at_ms"], expiry);
    }
    assert_eq!(mock.header("if-none-match"), ["-", "-", "-", "\"0\""]);
}
