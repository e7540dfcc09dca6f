//! Delta's log, to and from bytes.
//!
//! Everything here is a pure function: time and identifiers are arguments, and the caller does the
//! I/O. Stored bytes are never trusted, so a decoder returns an error for any input that it cannot
//! take.
//!
//! A commit is a list of [`action`]s. Applied in order, from version 0 or from a [`checkpoint`],
//! they give a [`State`]. [`schema`] and [`file`](mod@file) describe that in Lakelatch's model.

pub mod action;
pub mod address;
pub mod checkpoint;
pub mod features;
pub mod file;
pub mod layout;
pub mod partition;
pub mod row_tracking;
pub mod schema;
pub mod stamp;
mod state;
mod stats;
pub mod vector;
pub mod zone;

pub use self::state::{FileSet, State};

/// Quotes untrusted text for a message, cut to a readable length.
fn quote(text: impl ToString) -> String {
    lakelatch_core::quote(&text.to_string())
}
