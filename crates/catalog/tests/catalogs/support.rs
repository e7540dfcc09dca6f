//! What the tests of every catalog share.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_catalog::{Catalog, Pointers, Service, TableName};
use lakelatch_protocol::storage::{Put, StorageError, StorageErrorKind};

/// Part of every secret in these tests.
pub(crate) const SECRET: &str = "hunter2";

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

pub(crate) fn map(pairs: Pairs) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub(crate) fn name(text: &str) -> TableName {
    text.parse().unwrap()
}

pub(crate) fn pointers(url: &str, options: Pairs) -> Arc<dyn Pointers> {
    match Catalog::connect(url, &map(options)).unwrap() {
        Catalog::Pointers(pointers) => pointers,
        other => panic!("{other:?}"),
    }
}

pub(crate) fn service(url: &str, options: Pairs) -> Arc<dyn Service> {
    match Catalog::connect(url, &map(options)).unwrap() {
        Catalog::Service(service) => service,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_error(error: &StorageError, kind: StorageErrorKind, words: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
    assert!(!format!("{error:?}").contains(SECRET), "{error}");
}

#[track_caller]
pub(crate) fn assert_created(put: Put) {
    assert!(matches!(put, Put::Created), "{put:?}");
}

#[track_caller]
pub(crate) fn assert_exists(put: Put) {
    assert!(matches!(put, Put::Exists), "{put:?}");
}

#[track_caller]
pub(crate) fn assert_refused(put: Put, kind: StorageErrorKind, words: &str) {
    let Put::Refused(error) = put else { panic!("{put:?}") };
    assert_error(&error, kind, words);
}

#[track_caller]
pub(crate) fn assert_unknown(put: Put, kind: StorageErrorKind, words: &str) {
    let Put::Unknown(error) = put else { panic!("{put:?}") };
    assert_error(&error, kind, words);
}

/// A port of loopback that refuses connections for as long as the socket is kept.
pub(crate) fn closed_port() -> (tokio::net::TcpSocket, u16) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}
