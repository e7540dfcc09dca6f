//! Iceberg's metadata, to and from bytes, and the manifests of commits on a simulated store.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod commits;
// The crate does not export this module, which needs only the codec and no catalog.
#[path = "../../src/table/contents/mod.rs"]
mod contents;
mod damage;
mod deletes;
mod manifests;
mod metadata;
mod schemas;
mod table;
mod values;

use std::fmt::{Debug, Display};

use lakelatch_iceberg::codec;

/// Asserts that a call failed, with these words in its message.
#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, impl Display>, words: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(words), "{message}");
}
