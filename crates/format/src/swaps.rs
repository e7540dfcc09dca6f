//! A table whose commit point is a catalog that compares and swaps.

use std::fmt::Debug;

use async_trait::async_trait;
use lakelatch_core::{Error, Result};
use lakelatch_protocol::{Ancestry, LogEntry, SnapshotId};

/// What the protocol asks of such a catalog. No id is used twice there, but the ids of a lineage have gaps.
#[async_trait]
pub trait Swaps: Debug + Send + Sync {
    /// The ancestry of snapshot `of`, or else of the head, as of one moment during this call.
    ///
    /// **Each ancestor must be the parent of the one before.** If that is not known, the list ends.
    async fn load(&self, of: Option<SnapshotId>) -> Result<Ancestry>;

    /// Adds an entry, makes it the head and keeps its stamp, if its id is above the counter and the head is
    /// the parent that its stamp names. After an error, nothing was stored.
    async fn swap(&self, entry: &LogEntry) -> Result<Swap>;

    /// The ids below `floor` of the snapshots that no tag or other branch needs, ascending.
    async fn expirable(&self, floor: SnapshotId) -> Result<Vec<SnapshotId>>;

    /// Removes those of the snapshots that are still [expirable](Self::expirable), and never the head.
    async fn remove(&self, ids: &[SnapshotId]) -> Result<()>;

    /// The snapshot that was the head at this time, if it is on record.
    async fn head_at(&self, time_ms: i64) -> Result<Option<SnapshotId>>;
}

/// What became of a [swap](Swaps::swap).
#[derive(Clone, Debug)]
pub enum Swap {
    /// The catalog has shown the entry as its head.
    Made,
    /// Another commit came first, and this one stored nothing.
    Lost,
    /// The catalog says that another commit came first, but it may have been sent this one twice.
    Contested,
    /// It may have been stored, or may be at any later time.
    Unknown(Error),
}
