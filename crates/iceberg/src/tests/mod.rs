//! Iceberg's metadata, to and from bytes, and the manifests of commits on a simulated store.

mod commits;
mod damage;
mod deletes;
mod manifests;
mod metadata;
mod schemas;
mod table;
mod values;

use std::fmt::{Debug, Display};

/// Asserts that a call failed, with these words in its message.
#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, impl Display>, words: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(words), "{message}");
}
