//! Apache Paimon's table metadata, to and from bytes.
//!
//! This crate is internal to Lakelatch, and makes no promise of stability: use `lakelatch`.
//!
//! Everything here is a pure function: time, names and identifiers are arguments, and the caller
//! does the I/O. Stored bytes are never trusted, so a decoder returns an [`Error`] for any input
//! that it cannot take.
//!
//! A [`snapshot`] names a [`schema`] and two lists of [`manifest`]s, whose entries add and delete
//! data files. [`layout`] and [`partition`] say where each of these lies.

mod avro;
mod error;
pub mod layout;
mod live;
pub mod manifest;
pub mod merge;
pub mod partition;
pub mod row;
pub mod row_ids;
pub mod schema;
pub mod snapshot;
pub mod types;

pub use error::{Error, Result};
pub use live::{LiveFiles, live_files};
