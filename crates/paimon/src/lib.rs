//! Apache Paimon's table metadata, to and from bytes.
//!
//! Everything here is a pure function: time, names and identifiers are arguments, and the caller
//! does the I/O. Stored bytes are never trusted, so a decoder returns an [`Error`] for any input
//! that it cannot take.

mod error;
pub mod manifest;
pub mod partition;
pub mod row;
pub mod schema;
pub mod types;

pub use error::{Error, Result};
