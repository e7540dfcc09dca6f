//! An open table.

use std::sync::Arc;

use lakelatch_core::{Partitioner, Result, SnapshotInfo, SnapshotKind, TableId};
use lakelatch_protocol::{BranchId, CommitPoint, LogEntry, Operation};

use crate::{
    Alterations, Audit, Checkpoints, Files, Garbage, Hints, LedgerFiles, Schemas, SnapshotLog,
    Snapshots, Swaps,
};

/// One branch of a table on its store: what all formats share, and the format's own parts.
#[derive(Debug)]
pub struct TableStore {
    /// The table's identity.
    pub id: TableId,
    /// The store, from the table's folder down.
    pub files: Files,
    /// Which branch this is.
    pub branch_id: BranchId,
    /// How it is partitioned. That is fixed while it is open.
    pub partitioner: Partitioner,
    /// The protocol's own files.
    pub ledger: Arc<LedgerFiles>,
    /// See [`Schemas`].
    pub schemas: Arc<dyn Schemas>,
    /// See [`Alterations`].
    pub alterations: Arc<dyn Alterations>,
    /// See [`SnapshotLog`].
    pub log: Arc<dyn SnapshotLog>,
    /// See [`Checkpoints`].
    pub checkpoints: Arc<dyn Checkpoints>,
    /// See [`Hints`].
    pub hints: Arc<dyn Hints>,
    /// See [`Snapshots`].
    pub snapshots: Arc<dyn Snapshots>,
    /// See [`Garbage`].
    pub garbage: Arc<dyn Garbage>,
    /// See [`Audit`].
    pub audit: Arc<dyn Audit>,
    /// Its commit point, unless that is the log.
    pub swaps: Option<Arc<dyn Swaps>>,
}

impl TableStore {
    /// The table `id`, on the store and the branch of its `ledger`.
    pub fn new<T>(
        id: TableId,
        ledger: Arc<LedgerFiles>,
        schemas: Arc<dyn Schemas>,
        format: T,
    ) -> Self
    where
        T: Alterations + SnapshotLog + Checkpoints + Hints + Snapshots + Garbage + Audit + 'static,
    {
        let format = Arc::new(format);
        Self {
            id,
            files: ledger.files.clone(),
            branch_id: ledger.branch_id,
            partitioner: schemas.current().partitioner().clone(),
            ledger,
            schemas,
            alterations: format.clone(),
            log: format.clone(),
            checkpoints: format.clone(),
            hints: format.clone(),
            snapshots: format.clone(),
            garbage: format.clone(),
            audit: format,
            swaps: None,
        }
    }

    /// How it commits.
    pub fn commit_point(&self) -> CommitPoint {
        if self.swaps.is_some() { CommitPoint::Swap } else { CommitPoint::Put }
    }

    /// What a snapshot says of itself. Its stamp knows kinds that the format has no name for.
    pub fn summary(&self, entry: &LogEntry) -> Result<SnapshotInfo> {
        let mut summary = self.snapshots.summary(entry)?;
        summary.kind = match entry.stamp().map(|stamp| stamp.operation) {
            Some(Operation::Name | Operation::Adopt) => SnapshotKind::Metadata,
            Some(Operation::Rollback) => SnapshotKind::Rollback,
            Some(Operation::Merge) => SnapshotKind::Merge,
            Some(Operation::Register) => SnapshotKind::Register,
            Some(Operation::Release) => SnapshotKind::Release,
            Some(Operation::Abort) => SnapshotKind::Abort,
            Some(Operation::Seek) => SnapshotKind::Seek,
            Some(Operation::Expire) => SnapshotKind::Expire,
            _ => summary.kind,
        };
        Ok(summary)
    }
}
