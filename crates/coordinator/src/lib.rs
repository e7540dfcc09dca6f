//! Commit coordinators: a database, and not the table's store, decides which commit gets a version.
//!
//! `lakelatch` re-exports this crate as `lakelatch::coordinator`. A table needs only the URL of a
//! built-in coordinator, so these items are for writing or wrapping one.
//!
//! | To | Use |
//! |---|---|
//! | Write a coordinator | [`CommitCoordinator`], and [`conformance`] to test it |
//! | Wrap the SQLite or PostgreSQL coordinator | [`connect`] |
//! | Coordinate within one process, for a test | [`MemoryCoordinator`] |
//!
//! A coordinator is a small atomic store; the table decides when to ratify, retry or backfill. The
//! names are those of Delta's coordinator contract, so a snapshot's id is a [`Version`] here.
//!
//! This one adds a rule to another:
//!
//! ```
//! # mod lakelatch { pub use lakelatch_coordinator as coordinator; }
//! use std::sync::Arc;
//!
//! use lakelatch::coordinator::{
//!     Bytes, Commit, CommitCoordinator, Commits, Error, MemoryCoordinator, Registration, Result,
//!     TableConfig, TableDescriptor, UpdatedActions, Version, async_trait, conformance,
//! };
//!
//! #[derive(Debug)]
//! struct NoOverwrites(Arc<dyn CommitCoordinator>);
//!
//! #[async_trait]
//! impl CommitCoordinator for NoOverwrites {
//!     async fn commit(
//!         &self,
//!         table: &TableDescriptor,
//!         version: Version,
//!         content: Bytes,
//!         actions: &UpdatedActions,
//!     ) -> Result<Commit> {
//!         if actions.info.operation == "overwrite" {
//!             return Err(Error::fatal("this table takes no overwrites; append instead"));
//!         }
//!         self.0.commit(table, version, content, actions).await
//!     }
//!
//!     fn url(&self) -> &str {
//!         self.0.url()
//!     }
//!
//!     async fn register_table(&self, registration: &Registration) -> Result<TableConfig> {
//!         self.0.register_table(registration).await
//!     }
//!
//!     async fn get_commits(
//!         &self,
//!         table: &TableDescriptor,
//!         start: Option<Version>,
//!         end: Option<Version>,
//!     ) -> Result<Commits> {
//!         self.0.get_commits(table, start, end).await
//!     }
//!
//!     async fn mark_backfilled(&self, table: &TableDescriptor, version: Version) -> Result<()> {
//!         self.0.mark_backfilled(table, version).await
//!     }
//!
//!     async fn decide_pin(
//!         &self,
//!         table: &TableDescriptor,
//!         name: &str,
//!         slot: u32,
//!         job: &str,
//!     ) -> Result<String> {
//!         self.0.decide_pin(table, name, slot, job).await
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<()> {
//! let (inner, other) = (Arc::new(MemoryCoordinator::new()?), MemoryCoordinator::new()?);
//! conformance::run(|| Arc::new(NoOverwrites(inner.clone())), &other).await;
//! # Ok(())
//! # }
//! ```
//!
//! The rule binds only the handles that are given the wrapper. If the wrapper has the URL of a
//! built-in coordinator, any other handle reaches that one directly. A URL of the wrapper's own
//! makes those handles fail instead.

mod backfill;
pub mod conformance;
mod contract;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
#[doc(hidden)]
pub mod databases;
mod error;
#[doc(hidden)]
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

/// The attribute that an implementation of these traits carries.
pub use async_trait::async_trait;
#[doc(no_inline)]
pub use bytes::Bytes;

pub use self::contract::CommitCoordinator;
pub use self::error::{Error, ErrorKind, Result};
pub use self::memory::MemoryCoordinator;
pub use self::settings::{Settings, connect};
pub use self::table::{
    Commit, CommitInfo, Commits, Log, Metadata, MetadataChange, Registration, TableConfig,
    TableDescriptor, UpdatedActions, Version,
};
