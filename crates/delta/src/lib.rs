//! Delta Lake's log, to and from bytes.
//!
//! This crate is internal to Lakelatch, and makes no promise of stability: use `lakelatch`.
//!
//! Everything here is a pure function: time and identifiers are arguments, and the caller does the
//! I/O. Stored bytes are never trusted, so a decoder returns an [`Error`] for any input that it
//! cannot take.
//!
//! A commit is a list of [`action`]s. Applied in order, from version 0 or from a [`checkpoint`],
//! they give a [`State`]. Its columns and files are described with the types of `lakelatch_paimon`,
//! which Lakelatch uses for every format: see [`schema`] and [`file`](mod@file).

pub mod action;
pub mod address;
pub mod checkpoint;
pub mod features;
pub mod file;
pub mod layout;
pub mod schema;
mod state;
mod stats;
pub mod zone;

pub use lakelatch_paimon::{Error, Result};

pub use self::state::{FileSet, State};

/// Quotes untrusted text for a message, cut to a readable length.
fn quote(text: impl ToString) -> String {
    format!("{:?}", text.to_string().chars().take(200).collect::<String>())
}
