//! Names, URLs and options.

use lakelatch_catalog::{Catalog, TableName};
use lakelatch_protocol::storage::StorageErrorKind::{InvalidPath, Permanent, Transient};

use crate::support::{
    Pairs, SECRET, assert_error, assert_refused, closed_port, map, name, pointers,
};

#[test]
fn a_name_has_a_namespace() {
    assert_eq!(name("a.b.c d").namespace, ["a", "b"]);
    assert_eq!(name("a.b.c d").to_string(), "a.b.c d");
    for text in ["", "trips", ".trips", "db.", "a..b", "db.a\nb", "s3://a:hunter2@b/c.d"] {
        assert_error(&text.parse::<TableName>().unwrap_err(), InvalidPath, "db.trips");
    }
}

#[test]
fn an_address_has_one_spelling_and_no_secret() {
    let here = std::env::current_dir().unwrap().canonicalize().unwrap();
    let relative = format!("sqlite:{}/c.db", here.display());
    for (url, address) in [
        ("sqlite:c.db", relative.as_str()),
        ("sqlite:///c.db", &relative),
        ("sqlite:/absent/c.db", "sqlite:/absent/c.db"),
        ("SQLite:////absent/c.db", "sqlite:/absent/c.db"),
        ("postgres://me:hunter2@127.0.0.1/db", "postgres://me@127.0.0.1:5432/db"),
        ("postgresql+psycopg2://me:hunter2@127.0.0.1:1/db", "postgres://me@127.0.0.1:1/db"),
        ("HTTP://127.0.0.1:1/api/", "http://127.0.0.1:1/api"),
    ] {
        let catalog = Catalog::connect(url, &map(&[("s3.secret-access-key", SECRET)])).unwrap();
        assert_eq!(catalog.address(), address);
        assert!(!format!("{catalog:?}").contains(SECRET));
    }
}

#[test]
fn a_bad_url_or_option_is_named_but_not_shown() {
    const REST: &str = "http://127.0.0.1:1";
    let signed = ("rest.sigv4-enabled", "true");
    let keys = [("rest.access-key-id", "id\nhunter2"), ("rest.secret-access-key", SECRET)];
    let cases: [(&str, Pairs, &str); 19] = [
        ("", &[], "https://HOST/PATH"),
        ("thrift://me:hunter2@127.0.0.1", &[], "https://HOST/PATH"),
        ("sqlite:", &[], "sqlite:catalog.db"),
        ("sqlite:///:memory:", &[], "name a file"),
        ("sqlite://host/c.db", &[], "no host"),
        ("postgres://me:hunter2@127.0.0.1", &[], "the catalog's URL names no database"),
        ("http://me:hunter2@127.0.0.1:1", &[], "no user or parameter"),
        ("http://127.0.0.1:1?token=hunter2", &[], "no user or parameter"),
        ("sqlite:c.db", &[("warehose", "x")], "did you mean \"warehouse\"?"),
        ("sqlite:c.db", &[("token", SECRET)], "a SQLite catalog has no option \"token\""),
        ("sqlite:c.db", &[("timeout", "-1")], "a catalog's timeout"),
        (REST, &[("oauth2_server_uri", "x")], "did you mean \"oauth2-server-uri\"?"),
        (REST, &[("token=hunter2", "")], "no option \"token\""),
        (REST, &[("token", "hunter2\nx")], "line break"),
        (REST, &[("header.X Key: hunter2", "x")], "\"header.X Key\""),
        (REST, &[("credential", SECRET), ("oauth2-server-uri", SECRET)], "https://HOST"),
        (REST, &[("rest-page-size", "0")], "above 0"),
        (REST, &[signed, keys[1]], "two keys"),
        (REST, &[signed, keys[0], keys[1], ("rest.signing-region", "r")], "line break"),
    ];
    for (url, options, words) in cases {
        assert_error(&Catalog::connect(url, &map(options)).unwrap_err(), Permanent, words);
    }
}

#[test]
fn the_options_of_the_store_are_handed_on_under_its_names() {
    let given = [
        ("warehouse", "s3://lake"),
        ("client.region", "outranked"),
        ("s3.region", "eu-west-1"),
        ("s3.access-key-id", "id"),
        ("s3.secret-key", "key"),
        ("s3.path-style-access", "true"),
        ("s3.sse.type", "kms"),
        ("s3.sse.key", "alias"),
        ("s3.read-timeout", "5s"),
    ];
    let handed_on = [
        ("region", "eu-west-1"),
        ("access_key_id", "id"),
        ("secret_access_key", "key"),
        ("server_side_encryption", "aws:kms"),
        ("sse_kms_key_id", "alias"),
        ("read_timeout", "5s"),
    ];
    let catalog = pointers("sqlite:c.db", &given);
    assert_eq!(catalog.warehouse(), Some("s3://lake"));
    assert_eq!(catalog.storage_options(), map(&handed_on));
}

#[tokio::test]
async fn a_database_that_is_down_has_stored_nothing() {
    let (_socket, port) = closed_port();
    let url = format!("postgres://me:{SECRET}@127.0.0.1:{port}/db");
    let put = pointers(&url, &[("timeout", "0.05")]).swap(&name("db.t"), "0", "1").await;
    assert_refused(put, Transient, "cannot reach the catalog");
}
