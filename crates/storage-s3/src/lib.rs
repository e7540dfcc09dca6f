//! Lakelatch storage on S3, Azure Blob Storage, Google Cloud Storage and other object stores.
//!
//! `lakelatch` makes an [`ObjectStorage`] for every address in a cloud, and re-exports this crate as
//! `lakelatch::s3`. Make your own to wrap it, or [for another store](ObjectStorage::new).
//!
//! ```
//! # mod lakelatch { pub use lakelatch_storage_s3 as s3; }
//! use lakelatch::s3::ObjectStorage;
//!
//! let options = [
//!     ("endpoint", "http://127.0.0.1:9000"),
//!     ("access_key_id", "example"),
//!     ("secret_access_key", "example-secret"),
//! ];
//! let storage = ObjectStorage::from_url("s3://lake/events", options)?;
//! # Ok::<(), lakelatch_protocol::storage::StorageError>(())
//! ```
//!
//! A put-if-absent is sent exactly once. Every other request is retried with jittered back-off.

mod address;
mod connector;
mod failure;
mod list;
mod renewal;
mod retry;
mod settings;
mod slow_uploads;
mod store;
#[cfg(test)]
mod tests;
mod upload;

/// The version of `object_store` whose stores [`ObjectStorage::new`] takes.
pub use object_store;
#[doc(hidden)]
pub use renewal::KeySource;
pub use store::ObjectStorage;
