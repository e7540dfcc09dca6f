//! Exactly-once commits from parallel, retrying writers to lakehouse tables.

#[allow(dead_code, unused_imports)]
mod data;
mod error;

pub use error::{Error, ErrorKind, Result};
