#[cfg(all(feature = "azure", feature = "gcs"))]
mod clouds;
mod mock;
#[cfg(feature = "aws-profiles")]
mod profiles;
mod requests;
mod settings;

use std::sync::Arc;

use lakelatch_protocol::storage::{Path, Result, Storage, StorageError, StorageErrorKind};
use lakelatch_testkit::conformance;
use object_store::memory::InMemory;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::ObjectStorage;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn open(url: &str, environment: Pairs, options: Pairs) -> Result<ObjectStorage> {
    let environment = environment.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    ObjectStorage::connect(url, &environment.collect(), options, None)
}

fn path(text: &str) -> Path {
    Path::parse(text).unwrap()
}

#[track_caller]
fn assert_error(error: &StorageError, kind: StorageErrorKind, words: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
    for secret in [mock::ACCESS_KEY, mock::SECRET_KEY, "AWS4"] {
        assert!(!format!("{error:?}").contains(secret), "{error}");
    }
}

fn on(store: &Arc<InMemory>, prefix: &str) -> ObjectStorage {
    let store: Arc<dyn ObjectStore> = store.clone();
    ObjectStorage::new(store.clone(), store, prefix, "memory").unwrap()
}

#[tokio::test]
async fn another_store_conforms_at_its_root_and_under_a_prefix() {
    for prefix in ["", "lake/a%20b/"] {
        conformance::run(|| Arc::new(on(&Arc::default(), prefix))).await;
    }
}

#[tokio::test]
async fn keys_are_literal_and_bounded() {
    let store = Arc::default();
    let storage = on(&store, "a%20b");
    storage.put(&path("p=a%2Fb é"), "x".into()).await.unwrap();
    assert_eq!(store.head(&Key::parse("a%20b/p=a%2Fb é").unwrap()).await.unwrap().size, 1);
    let error = storage.put(&path(&"n".repeat(1024)), "x".into()).await.unwrap_err();
    assert_error(&error, StorageErrorKind::InvalidPath, "1024 bytes");
}
