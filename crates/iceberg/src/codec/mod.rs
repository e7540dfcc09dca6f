//! Iceberg's metadata, to and from bytes.
//!
//! Everything here is a pure function: time and identifiers are arguments, and the caller does the
//! I/O. Stored bytes are never trusted, so a decoder returns an error for any input that it cannot
//! take.
//!
//! A catalog points to a table's [`metadata`], which a commit changes by a list of [`update`]s. Each
//! snapshot in it names a list of [`manifest`]s, and those name data files and [`deletes`].
//! [`schema`] and [`file`](mod@file) describe all that in Lakelatch's model.

pub mod address;
mod apply;
pub mod create;
pub mod deletes;
pub mod file;
pub mod manifest;
pub mod metadata;
pub mod partitioning;
pub mod primitive;
pub mod puffin;
pub mod schema;
pub mod summary;
pub mod update;
