//! Exactly-once commits from parallel, retrying writers to lakehouse tables.

mod error;

pub use error::{Error, ErrorKind, Result};
