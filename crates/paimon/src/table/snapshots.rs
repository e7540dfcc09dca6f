//! What a snapshot holds.

use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{
    ChangeSet, DataFile, PartitionValues, ReadResult, Result, Schema, SchemaId, SnapshotInfo,
    SnapshotKind,
};
use lakelatch_format::{Schemas, Snapshots};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Draft, KeyHashes, LogEntry};

use super::PaimonTable;
use super::alterations::ALTERED_PROPERTY;
use super::log::snapshot_of;
use super::sequence::HIGHEST_PROPERTY;
use crate::codec::snapshot::CommitKind;

#[async_trait]
impl Snapshots for PaimonTable {
    async fn stage(&self, draft: &Draft, changes: ChangeSet, now_ms: i64) -> ReadResult<LogEntry> {
        changes.check_supported()?;
        self.stage_snapshot(draft, changes, now_ms).await
    }

    async fn files_of(&self, entry: &LogEntry) -> ReadResult<Vec<DataFile>> {
        let snapshot = snapshot_of(entry)?;
        let mut files = self.data_files(self.manifests.files_of(&snapshot).await?)?;
        if let Some(manifest) = &snapshot.index_manifest {
            let own = self.schemas.get(SchemaId(snapshot.schema_id)).await?;
            if own.capabilities().marks_rows || self.schemas.current_file().has_vectors() {
                self.attach_vectors(&mut files, manifest).await?;
            }
        }
        Ok(files)
    }

    async fn key_hashes(
        &self,
        entry: &LogEntry,
        partition: &PartitionValues,
    ) -> ReadResult<KeyHashes> {
        self.hashes_of(entry, partition).await
    }

    async fn highest_sequence_number(&self, entry: &LogEntry) -> ReadResult<i64> {
        self.highest(entry).await
    }

    async fn schema_of(&self, entry: &LogEntry) -> ReadResult<Arc<Schema>> {
        Ok(self.schemas.get(SchemaId(snapshot_of(entry)?.schema_id)).await?)
    }

    /// Columns have ids, so a file can be read in any later schema.
    async fn reading_schema(&self, _: &LogEntry, wanted: Arc<Schema>) -> ReadResult<Arc<Schema>> {
        Ok(wanted)
    }

    fn summary(&self, entry: &LogEntry) -> Result<SnapshotInfo> {
        let mut snapshot = snapshot_of(entry)?;
        snapshot.properties.remove(STAMP_PROPERTY);
        snapshot.properties.remove(HIGHEST_PROPERTY);
        let is_alteration = snapshot.properties.remove(ALTERED_PROPERTY).is_some();
        let kind = match snapshot.commit_kind {
            CommitKind::Append if is_alteration => SnapshotKind::Metadata,
            CommitKind::Append => SnapshotKind::Append,
            CommitKind::Overwrite => SnapshotKind::Overwrite,
            CommitKind::Compact => SnapshotKind::Compact,
            CommitKind::Analyze => SnapshotKind::Analyze,
        };
        let mut summary = SnapshotInfo::new(entry.id(), kind, snapshot.time_millis);
        summary.rows = snapshot.delta_record_count;
        summary.total_rows = snapshot.total_record_count;
        summary.is_foreign = entry.stamp().is_none();
        summary.metadata = snapshot.properties;
        Ok(summary)
    }

    async fn recount(&self, history: &mut [SnapshotInfo]) -> Result<()> {
        self.count_rows_once(history).await
    }

    async fn keeps_deleted_values(&self, entry: &LogEntry) -> ReadResult<bool> {
        self.needs_erasure(entry).await
    }
}
