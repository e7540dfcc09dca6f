//! Apache Iceberg's catalogs: the services that hold a table's commit point.
//!
//! | URL | Cargo feature | Kind |
//! |---|---|---|
//! | `http://HOST`, `https://HOST` | `rest` | a [`Service`], which applies commits itself |
//! | `sqlite:PATH` | `sqlite` | [`Pointers`] to metadata files that the client writes |
//! | `postgres://USER@HOST/DATABASE` | `postgres` | the same |
//!
//! A catalog makes no decision of the protocol: it sends each conditional write once, and reports
//! what is known of its outcome.

mod catalog;
mod memory;
mod name;
#[cfg(any(feature = "postgres", feature = "rest", feature = "sqlite"))]
mod options;
mod pointers;
#[cfg(feature = "rest")]
mod rest;
mod service;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
#[cfg_attr(not(feature = "rest"), allow(dead_code, reason = "only a server has all settings"))]
mod store;

use lakelatch_protocol::storage::{StorageError, StorageErrorKind};

pub use self::catalog::Catalog;
pub use self::memory::Memory;
pub use self::name::TableName;
pub use self::pointers::Pointers;
pub use self::service::{Loaded, Service};
pub use self::store::overlay;

fn permanent(message: impl Into<String>) -> StorageError {
    StorageError::new(StorageErrorKind::Permanent, message)
}

#[cfg(any(feature = "postgres", feature = "rest", feature = "sqlite"))]
fn transient(message: impl Into<String>) -> StorageError {
    StorageError::new(StorageErrorKind::Transient, message)
}
