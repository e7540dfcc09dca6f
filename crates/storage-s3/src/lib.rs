//! Lakelatch storage on S3 and other object stores.
//!
//! ```
//! use lakelatch_storage_s3::S3Storage;
//!
//! let options = [
//!     ("endpoint", "http://127.0.0.1:9000"),
//!     ("access_key_id", "example"),
//!     ("secret_access_key", "example-secret"),
//! ];
//! let storage = S3Storage::from_url("s3://lake/events", options)?;
//! # Ok::<(), lakelatch_protocol::storage::StorageError>(())
//! ```
//!
//! A put-if-absent is sent exactly once. Every other request is retried with jittered back-off.

mod connector;
mod failure;
mod list;
mod retry;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod upload;

/// The version of `object_store` whose stores [`ObjectStorage::new`] takes.
pub use object_store;
pub use store::ObjectStorage;

/// An [`ObjectStorage`] on S3, made with [`ObjectStorage::from_url`].
pub type S3Storage = ObjectStorage;
