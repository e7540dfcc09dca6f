//! What a table format implements, and the files that all formats share.
//!
//! This crate is internal to Lakelatch, and makes no promise of stability: use `lakelatch`.
//!
//! The protocol decides, and a format supplies the facts. Each method's documentation is its
//! contract, and the conformance suite in the tests of `lakelatch` holds every format to it. No
//! method has a default: a format that lacks tags has to say that it has none.
//!
//! | Trait | Answers |
//! |---|---|
//! | [`FormatProvider`] | How is a table opened or created? |
//! | [`CatalogProvider`] | The same, for a table in a catalog |
//! | [`Schemas`] | Which columns does it have, and which did it have? |
//! | [`Alterations`] | Has it had this change of its columns? |
//! | [`SnapshotLog`] | Where does snapshot N lie, and was it built on the one below? |
//! | [`Swaps`] | Where a catalog holds the head, what does it show, and did it take the next snapshot? |
//! | [`Checkpoints`] | What keeps a snapshot readable once those below it are gone? |
//! | [`Hints`] | What saves readers time? |
//! | [`Snapshots`] | Which data files does a snapshot have, and how is the next one written? |
//! | [`Garbage`] | Which files exist, and what still needs them? |
//! | [`Audit`] | What must be there if the table is sound? |
//!
//! An open table is a [`TableStore`], which has one of each but [`Swaps`].

mod alterations;
mod audit;
mod cache;
mod catalogued;
mod files;
mod garbage;
pub mod inventory;
mod ledger_files;
mod log;
mod provider;
mod schemas;
mod snapshots;
mod store;
mod swaps;

pub use self::alterations::Alterations;
pub use self::audit::{Audit, Sizes, Walk};
pub use self::cache::Cache;
pub use self::catalogued::{CatalogProvider, Catalogued, Connect};
pub use self::files::{Files, LIST_SIZE_MAX, RECORD_SIZE_MAX};
pub use self::garbage::{Garbage, Hold};
pub use self::ledger_files::LedgerFiles;
pub use self::log::{Checkpoints, Hints, Link, SnapshotLog};
pub use self::provider::{Creation, FormatProvider, spell_uuid};
pub use self::schemas::{Schemas, replaced, switched};
pub use self::snapshots::Snapshots;
pub use self::store::TableStore;
pub use self::swaps::{Swap, Swaps};

/// How the names of all our data files begin.
pub const DATA_PREFIX: &str = "data-";
