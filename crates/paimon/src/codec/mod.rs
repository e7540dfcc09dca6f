//! Paimon's metadata, to and from bytes.
//!
//! Everything here is a pure function: time, names and identifiers are arguments, and the caller
//! does the I/O. Stored bytes are never trusted, so a decoder returns an error for any input that it
//! cannot take.
//!
//! A [`snapshot`] names a [`schema`] and two lists of [`manifest`]s, whose entries add and delete
//! data files. [`layout`] says where each of these lies.

use lakelatch_core::{CodecError, CodecResult};

pub mod layout;
mod live;
pub mod manifest;
pub mod merge;
mod partition;
pub mod row_ids;
pub mod schema;
pub mod snapshot;
pub mod statistics;
pub mod types;

pub use self::live::{LiveFiles, live_files};

/// Parses a stored JSON file. `what` names its kind in the error.
fn from_json<T: serde::de::DeserializeOwned>(bytes: &[u8], what: &str) -> CodecResult<T> {
    serde_json::from_slice(bytes).map_err(|cause| CodecError::of_json(what, &cause))
}
