//! Prepared tasks, what their commit may be asked to do, and the queue that batches commits.

pub(crate) mod committer;
pub(crate) mod declared;
mod options;
pub(crate) mod overwrite;
pub(crate) mod prepared;

pub use self::options::{CommitOptions, Committed, Receipt};
