//! Iceberg's metadata, to and from bytes.
//!
//! Everything here is a pure function: time and identifiers are arguments, and the caller does the
//! I/O. Stored bytes are never trusted, so a decoder returns an error for any input that it cannot
//! take.
//!
//! A catalog points to a table's [`metadata`], which a commit changes by a list of [`update`]s.

mod apply;
pub mod metadata;
pub mod update;
