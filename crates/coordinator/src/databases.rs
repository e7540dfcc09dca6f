//! Connections to SQLite and PostgreSQL. Only for Iceberg's SQL catalog, which shares them with the
//! coordinators; they may change in any release.

use std::fmt;

#[cfg(feature = "postgres")]
pub use crate::postgres::connection::{PostgresConnection, identifier};
#[cfg(feature = "sqlite")]
pub use crate::sqlite::file::{Access, SqliteFile};

/// What a database serves as. Messages call it by this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A commit coordinator.
    Coordinator,
    /// An Iceberg catalog.
    Catalog,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Coordinator => "coordinator",
            Self::Catalog => "catalog",
        })
    }
}
