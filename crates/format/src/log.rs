//! A table's numbered snapshots, and what the format keeps about them.

use std::fmt::Debug;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_core::{ReadResult, Result};
use lakelatch_protocol::storage::Put;
use lakelatch_protocol::{LogEntry, SnapshotId, Stamp};

/// The entries of one branch, each in the slot of its id.
///
/// Expiry frees slots, and a late put can fill one again. So what is read here may be a *zombie*,
/// which never was part of the table. Only the protocol can tell.
#[async_trait]
pub trait SnapshotLog: Debug + Send + Sync {
    /// The id of a table's first entry, 0 or 1. An entry 0 is the table as it was created, which
    /// the protocol does not see.
    fn first_id(&self) -> SnapshotId;

    /// The entry that has this body.
    fn decode(&self, id: SnapshotId, body: Bytes) -> Result<LogEntry>;

    /// What slot `id` holds now. It always asks the store.
    async fn read(&self, id: SnapshotId) -> Result<Option<LogEntry>>;

    /// The ids of the filled slots, ascending from 1.
    async fn ids(&self) -> Result<Vec<SnapshotId>>;

    /// Creates an entry if its slot is free. The request is sent once.
    async fn put(&self, entry: &LogEntry) -> Result<Put>;

    /// Frees a slot, durably. Entry 0 goes with entry 1.
    async fn delete(&self, id: SnapshotId) -> Result<()>;

    /// Fsyncs the log's folder, so that the entries which were seen there survive power loss.
    async fn fsync(&self) -> Result<()>;

    /// How foreign `child` relates to `parent`, which was found in the slot below it.
    ///
    /// It must not answer [`Link::Continues`] if `parent` is a zombie of ours, or if `child`
    /// restores an older snapshot. The receipts in `parent` would then be false.
    async fn link(&self, child: &LogEntry, parent: &LogEntry) -> ReadResult<Link>;
}

/// How a foreign snapshot relates to the one below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// It was built on that one.
    Continues,
    /// It brings back the files of an older snapshot.
    Restores,
    /// It was built on another.
    Differs,
}

/// What a log keeps beside entries that hold only changes. If each entry lists all files, there is
/// nothing to do here.
#[async_trait]
pub trait Checkpoints: Debug + Send + Sync {
    /// Makes entry `id` readable without those below it, durably. If it can no longer be read, a
    /// file is reported missing and nothing is written.
    async fn require(&self, id: SnapshotId) -> ReadResult<()>;

    /// Makes a checkpoint of entry `id`, if one is due and the entry can still be read.
    async fn offer(&self, id: SnapshotId) -> Result<()>;

    /// Deletes what is left of the entries below `floor` that are gone. Every entry from `floor` up
    /// stays readable.
    async fn trim(&self, floor: SnapshotId) -> Result<()>;

    /// Recovers our stamp from a checkpoint, after another tool has deleted the commit that held
    /// it. `top` and `lowest` are the ends of a run of that tool's commits. If `lowest` restores an
    /// older snapshot, the stamp's receipts may be false, so there is none.
    async fn carried_stamp(&self, top: &LogEntry, lowest: &LogEntry) -> ReadResult<Option<Stamp>>;
}

/// What only saves time. A hint may be wrong or absent, and writing one changes no other file.
#[async_trait]
pub trait Hints: Debug + Send + Sync {
    /// A guess at the highest id.
    async fn latest(&self) -> Result<Option<SnapshotId>>;

    /// Tells readers the highest id.
    async fn set_latest(&self, id: SnapshotId) -> Result<()>;

    /// Tells readers the lowest id.
    async fn set_earliest(&self, id: SnapshotId) -> Result<()>;

    /// Caches what a commit on `head` will read. A failure shows when that is needed.
    async fn prefetch(&self, head: &LogEntry);
}
