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
mod pointers;
mod service;

use lakelatch_protocol::storage::{StorageError, StorageErrorKind};

pub use self::catalog::Catalog;
pub use self::memory::Memory;
pub use self::name::TableName;
pub use self::pointers::Pointers;
pub use self::service::{Loaded, Service};

fn permanent(message: impl Into<String>) -> StorageError {
    StorageError::new(StorageErrorKind::Permanent, message)
}
