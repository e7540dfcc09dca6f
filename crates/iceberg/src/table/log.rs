//! The snapshots as readers see them. The catalog holds them all, so there is no log to put or to hint at.

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_core::{Error, ReadResult, Result};
use lakelatch_format::{Checkpoints, Hints, Link, SnapshotLog};
use lakelatch_protocol::storage::Put;
use lakelatch_protocol::{LogEntry, SnapshotId, Stamp};

use super::IcebergTable;
use super::swaps::{history, numbered};

pub(super) fn in_catalog() -> Error {
    Error::invalid("an Iceberg table changes only through its catalog")
}

#[async_trait]
impl SnapshotLog for IcebergTable {
    fn first_id(&self) -> SnapshotId {
        let table = &self.versions.known().metadata;
        table.snapshots.iter().all(|it| it.sequence_number > 0).into()
    }

    fn decode(&self, _: SnapshotId, _: Bytes) -> Result<LogEntry> {
        Err(in_catalog())
    }

    async fn read(&self, id: SnapshotId) -> Result<Option<LogEntry>> {
        let mut version = self.versions.known();
        if id > version.metadata.last_sequence_number.unsigned_abs() {
            version = self.schemas.load().await?;
        }
        numbered(&version.metadata, id).map(|snapshot| self.entry(snapshot)).transpose()
    }

    async fn ids(&self) -> Result<Vec<SnapshotId>> {
        Ok(history(&self.versions.known().metadata).into_iter().collect())
    }

    async fn put(&self, _: &LogEntry) -> Result<Put> {
        Err(in_catalog())
    }

    async fn delete(&self, _: SnapshotId) -> Result<()> {
        Err(in_catalog())
    }

    /// A file is durable before the catalog points to it.
    async fn fsync(&self) -> Result<()> {
        Ok(())
    }

    async fn link(&self, _: &LogEntry, _: &LogEntry) -> ReadResult<Link> {
        Err(in_catalog().into())
    }
}

/// Each snapshot lists all its files.
#[async_trait]
impl Checkpoints for IcebergTable {
    async fn require(&self, _: SnapshotId) -> ReadResult<()> {
        Ok(())
    }

    /// Each version of the metadata holds all the one before did, which may then be due to go.
    async fn offer(&self, _: SnapshotId) -> Result<()> {
        self.versions.delete_dropped().await
    }

    async fn trim(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn carried_stamp(&self, _: &LogEntry, _: &LogEntry) -> ReadResult<Option<Stamp>> {
        Ok(None)
    }
}

#[async_trait]
impl Hints for IcebergTable {
    async fn latest(&self) -> Result<Option<SnapshotId>> {
        Ok(None)
    }

    async fn set_latest(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn set_earliest(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn prefetch(&self, _: &LogEntry) {}
}
