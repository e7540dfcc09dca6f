//! The seam between the library and a table format.
//!
//! A [`Format`] says what the protocol's requests mean in its files, and decides nothing. All
//! formats describe columns, partitions and data files with the types of `lakelatch_paimon`.

mod contribution;
pub(crate) mod declared;
pub(crate) mod detect;
pub(crate) mod hold;
pub(crate) mod inventory;
pub(crate) mod ledger_files;
mod snapshot_info;
mod table_id;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_paimon::manifest;
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::schema::Schema;
use lakelatch_protocol::storage::{Path, Put};
use lakelatch_protocol::{
    BranchId, Draft, File, GcRoot, Guard, JobId, LogEntry, RetentionLimits, SnapshotId, Stamp, Uuid,
};

pub(crate) use self::contribution::{Contribution, Removal, Scope, without};
pub use self::snapshot_info::{SnapshotInfo, SnapshotKind};
pub use self::table_id::TableId;
use crate::error::{Error, ErrorKind, Result};
use crate::format::ledger_files::LedgerFiles;
use crate::runtime::files::{Fallible, Files, RECORD_SIZE_MAX};

/// How the names of all our data files begin.
pub(crate) const DATA_PREFIX: &str = "data-";

/// How often a table's first file is put before a failing store is given up on.
const CREATE_TRIES_MAX: usize = 8;

/// Files, each with its recorded size if it is a data file.
pub(crate) type Sizes = BTreeMap<Path, Option<u64>>;

/// One branch of a table: what all formats share, around the [`Format`] that it dereferences to.
#[derive(Debug)]
pub(crate) struct TableStore {
    pub(crate) id: TableId,
    pub(crate) files: Files,
    pub(crate) branch_id: BranchId,
    pub(crate) schemas: Arc<dyn Schemas>,
    pub(crate) partitioner: Partitioner,
    pub(crate) ledger: Arc<LedgerFiles>,
    pub(crate) format: Box<dyn Format>,
}

impl Deref for TableStore {
    type Target = dyn Format;

    fn deref(&self) -> &Self::Target {
        &*self.format
    }
}

impl TableStore {
    /// Where a data file is.
    pub(crate) fn path(&self, file: &manifest::Entry) -> Result<Path> {
        Ok(Path::parse(&file.path(&self.partitioner)?)?)
    }
}

/// How a foreign snapshot relates to the one below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Continues,
    /// It brings back the files of an older snapshot.
    Restores,
    /// It was built on another.
    Differs,
}

/// The versions of a table's columns and options. Each has an id, and never changes.
///
/// An id says nothing about which of two schemas is the newer: Delta's are hashes.
#[async_trait]
pub(crate) trait Schemas: Debug + Send + Sync {
    /// The newest one seen, with the options of this handle.
    fn current(&self) -> Arc<Schema>;

    /// Takes up any schema that another tool has added since, and checks that the table is still
    /// the one that was opened.
    async fn refresh(&self) -> Result<Arc<Schema>>;

    /// A schema as stored. If it is newer than the current one, the table's newest is taken up.
    async fn get(&self, id: u64) -> Result<Arc<Schema>>;

    /// The current schema, if writing under it is supported.
    fn writable(&self) -> Result<Arc<Schema>> {
        let schema = self.current();
        schema.check_writable()?;
        Ok(schema)
    }
}

/// A table's log and metadata on a store.
#[async_trait]
pub(crate) trait Format: Debug + Send + Sync {
    /// The same table with empty caches, so that everything is read from the store.
    fn uncached(&self) -> Result<TableStore>;

    /// The id of a table's first snapshot. An entry 0 is the table as it was created, which the
    /// protocol does not see.
    fn first_id(&self) -> SnapshotId {
        1
    }

    /// The entry that has this body.
    fn decode(&self, id: SnapshotId, body: Bytes) -> Result<LogEntry>;

    async fn read(&self, id: SnapshotId) -> Result<Option<LogEntry>>;

    /// The ids in the log, ascending from 1.
    async fn ids(&self) -> Result<Vec<SnapshotId>>;

    /// The id below which expiry, ours or another tool's, has left nothing to read.
    async fn lowest_id(&self) -> Result<SnapshotId> {
        Ok(self.ids().await?.first().copied().unwrap_or(0))
    }

    /// Creates an entry if its id is free, sending the request once.
    async fn put(&self, entry: &LogEntry) -> Result<Put>;

    async fn delete(&self, id: SnapshotId) -> Result<()>;

    /// Fsyncs the log's folder, so that the snapshots which were seen there survive power loss.
    async fn fsync_log(&self) -> Result<()>;

    /// Fsyncs the folder of the schemas that commits will refer to.
    async fn fsync_schemas(&self) -> Result<()>;

    async fn read_hint(&self) -> Result<Option<SnapshotId>>;

    async fn hint_latest(&self, id: SnapshotId) -> Result<()>;

    async fn hint_earliest(&self, id: SnapshotId) -> Result<()>;

    /// Caches what a commit on `head` needs. A failure shows when it is needed.
    async fn prefetch(&self, _head: Option<LogEntry>) {}

    async fn link(&self, child: &LogEntry, parent: &LogEntry) -> Fallible<Link>;

    /// Recovers our stamp from a checkpoint, after another tool has deleted the commit that held
    /// it. `top` and `lowest` are the ends of a run of that tool's commits. If `lowest` restores an
    /// older snapshot, the stamp's receipts may be false, and there is none.
    async fn carried(&self, _top: &LogEntry, _lowest: &LogEntry) -> Fallible<Option<Stamp>> {
        Ok(None)
    }

    /// Makes entry `id` readable without those below it.
    async fn checkpoint(&self, _id: SnapshotId) -> Fallible<()> {
        Ok(())
    }

    async fn offer_checkpoint(&self, id: SnapshotId) -> Result<()>;

    async fn trim(&self, floor: SnapshotId) -> Result<()>;

    /// Writes everything that the draft's entry references, and returns that entry.
    async fn stage(
        &self,
        draft: &Draft,
        brought: Contribution<'_>,
        now_ms: i64,
    ) -> Fallible<LogEntry>;

    /// The live files of an entry, in commit order.
    async fn files_of(&self, entry: &LogEntry) -> Fallible<Vec<manifest::Entry>>;

    /// In a table with a primary key, a sequence number that no row of the entry is above.
    async fn highest_number(&self, _entry: &LogEntry) -> Fallible<i64> {
        Ok(0)
    }

    /// The schema as of an entry.
    async fn schema_of(&self, entry: &LogEntry) -> Fallible<Arc<Schema>>;

    /// The schema to read an entry in, given the one that is `wanted`, which may be newer.
    async fn reading_schema(
        &self,
        _entry: &LogEntry,
        wanted: Arc<Schema>,
    ) -> Fallible<Arc<Schema>> {
        Ok(wanted)
    }

    /// What the entry says of itself. Its stamp may know better what kind it is.
    fn summary(&self, entry: &LogEntry) -> Result<SnapshotInfo>;

    /// Corrects the row counts of consecutive summaries, newest first, where files share rows.
    async fn recount(&self, _history: &mut [SnapshotInfo]) -> Result<()> {
        Ok(())
    }

    /// The data files of `entry` that another tool's vacuum may delete once `head` is the latest,
    /// although `entry` stays in the log.
    async fn vacuumable(&self, _entry: &LogEntry, _head: &LogEntry) -> Fallible<Vec<Path>> {
        Ok(Vec::new())
    }

    /// Whether such a vacuum may have run on an entry by `now_ms`.
    async fn is_vacuum(&self, _entry: &LogEntry, _now_ms: i64) -> Result<bool> {
        Ok(false)
    }

    /// Whether values of deleted rows stay in the metadata until a compaction follows `head`.
    async fn keeps_deleted_values(&self, head: &LogEntry) -> Fallible<bool>;

    /// The data files of one job, or else every file that carries a mark.
    async fn inventory(&self, job: Option<JobId>) -> Result<Vec<File>>;

    async fn references(&self, holder: &GcRoot) -> Fallible<Vec<File>>;

    /// Begins to check the references of entries.
    fn walk(&self) -> Box<dyn Walk + '_>;

    /// What all other branches reference, and all tags but the `dropped` guards.
    async fn outside(&self, _dropped: &[Guard], _found: &mut Sizes) -> Fallible<()> {
        Ok(())
    }

    async fn holds(&self, _now_ms: i64) -> Result<RetentionLimits> {
        Ok(RetentionLimits::default())
    }

    /// What is behind the lowest snapshot of [`holds`](Self::holds).
    async fn lowest_hold(&self, _now_ms: i64) -> Result<Option<hold::Hold>> {
        Ok(None)
    }

    /// Deletes the consumers that have been idle for too long, and so hold nothing.
    async fn expire_consumers(&self, _now_ms: i64) -> Result<()> {
        Ok(())
    }

    async fn delete_guard(&self, _guard: Guard) -> Result<()> {
        Ok(())
    }
}

/// Goes up a log, and decodes all that its entries reference but the data files.
#[async_trait]
pub(crate) trait Walk: Send {
    /// Adds to `found` at least the files that `entry` is the first to reference.
    async fn step(&mut self, entry: LogEntry, found: &mut Sizes) -> Result<()>;
}

/// A uuid in its usual groups.
pub(crate) fn spell_uuid(uuid: Uuid) -> String {
    let hex = uuid.to_string();
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Stores the file that makes a table, and returns whether it is this one that the table has.
pub(crate) async fn create_first(files: &Files, path: &str, bytes: Bytes) -> Result<bool> {
    let mut doubt = None;
    for _ in 0..CREATE_TRIES_MAX {
        match files.0.put_if_absent(&Path::parse(path)?, bytes.clone()).await {
            Put::Created => return Ok(true),
            Put::Refused(error) => return Err(error.into()),
            Put::Unknown(error) => doubt = Some(error),
            Put::Exists => {}
        }
        if let Some(stored) = files.read(path, RECORD_SIZE_MAX).await? {
            return Ok(doubt.is_some() && stored == bytes);
        }
    }
    let busy = format!("{} can be neither created nor read; try again", files.name(path));
    Err(doubt.map_or_else(|| Error::new(ErrorKind::Storage, busy), Error::from))
}

/// The error for a table that is no longer the one that was opened.
pub(crate) fn replaced(files: &Files) -> Error {
    let location = files.0.location();
    Error::new(
        ErrorKind::NotFound,
        format_args!(
            "the table at {location:?} was deleted or replaced after it was opened; open it again"
        ),
    )
}
