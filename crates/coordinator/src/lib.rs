//! Commit coordinators: a database, and not the table's store, decides which commit gets a version.
//!
//! | To | Use |
//! |---|---|
//! | Reach the coordinator at a URL | [`connect`] |
//! | Coordinate within one process | [`MemoryCoordinator`] |
//! | Coordinate on one host | `SqliteCoordinator`, with the feature `sqlite` |
//! | Coordinate several hosts | `PostgresCoordinator`, with the feature `postgres` |
//! | Write a coordinator | [`CommitCoordinator`], and [`conformance`] to test it |
//!
//! A coordinator is a small atomic store. When to ratify, retry or backfill is decided in
//! `lakelatch-protocol`. Applications use the `lakelatch` crate, which re-exports this one.

mod backfill;
pub mod conformance;
mod contract;
mod error;
pub mod fork;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod registry;
mod settings;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod table;

pub use async_trait::async_trait;

pub use self::contract::CommitCoordinator;
pub use self::error::{Error, ErrorKind, Result};
pub use self::memory::MemoryCoordinator;
#[cfg(feature = "postgres")]
pub use self::postgres::PostgresCoordinator;
pub use self::settings::{Settings, connect};
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteCoordinator;
pub use self::table::{
    Commit, CommitInfo, CommitResponse, Commits, Log, Metadata, MetadataChange, Pin, Registration,
    TableConfig, TableDescriptor, UpdatedActions, Version,
};
