//! Paimon's side of the format seam.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_paimon::schema::Schema;
use lakelatch_paimon::snapshot::CommitKind;
use lakelatch_paimon::{layout, manifest};
use lakelatch_protocol::storage::{Path, Put};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{
    Draft, File, GcRoot, Guard, JobId, LogEntry, RetentionLimits, SnapshotId,
};

use super::Paimon;
use super::log::snapshot_of;
use super::references::References;
use super::sequence::HIGHEST_PROPERTY;
use crate::error::{ErrorKind, Result};
use crate::format::hold::Hold;
use crate::format::{Contribution, Format, Link, Schemas, Sizes, TableStore, Walk};
use crate::format::{SnapshotInfo, SnapshotKind};
use crate::runtime::files::Fallible;

const HINT_SIZE_MAX: u64 = 64;

#[async_trait]
impl Format for Paimon {
    fn uncached(&self) -> Result<TableStore> {
        Self::stored(self.files.clone(), self.branch_id, self.schemas.clone())
    }

    fn decode(&self, id: SnapshotId, body: Bytes) -> Result<LogEntry> {
        self.decode_file(&self.layout.snapshot(id), Some(id), body)
    }

    async fn read(&self, id: SnapshotId) -> Result<Option<LogEntry>> {
        self.read_file(&self.layout.snapshot(id), Some(id)).await
    }

    async fn prefetch(&self, head: Option<LogEntry>) {
        if let Some(Ok(snapshot)) = head.as_ref().map(snapshot_of) {
            self.manifests.lists(&snapshot).await.ok();
        }
    }

    async fn ids(&self) -> Result<Vec<SnapshotId>> {
        self.files.numbers(&self.layout.snapshot_directory(), layout::snapshot_id).await
    }

    async fn put(&self, entry: &LogEntry) -> Result<Put> {
        let path = Path::parse(&self.layout.snapshot(entry.id()))?;
        Ok(self.files.0.put_if_absent(&path, entry.body().clone()).await)
    }

    async fn delete(&self, id: SnapshotId) -> Result<()> {
        Ok(self.files.0.delete(&Path::parse(&self.layout.snapshot(id))?).await?)
    }

    async fn fsync_log(&self) -> Result<()> {
        self.files.fsync(&self.layout.snapshot_directory()).await
    }

    async fn fsync_schemas(&self) -> Result<()> {
        self.files.fsync(&self.layout.schema_directory()).await
    }

    async fn read_hint(&self) -> Result<Option<SnapshotId>> {
        match self.files.read(&self.layout.latest_hint(), HINT_SIZE_MAX).await {
            Err(error) if error.kind() == ErrorKind::Corrupt => Ok(None),
            read => Ok(read?.and_then(|bytes| layout::decode_hint(&bytes)).filter(|id| *id > 0)),
        }
    }

    async fn hint_latest(&self, id: SnapshotId) -> Result<()> {
        let path = Path::parse(&self.layout.latest_hint())?;
        Ok(self.files.0.put_hint(&path, Bytes::from(layout::encode_hint(id))).await?)
    }

    /// This one is durable: pypaimon gives up if it is far behind.
    async fn hint_earliest(&self, id: SnapshotId) -> Result<()> {
        let path = Path::parse(&self.layout.earliest_hint())?;
        Ok(self.files.0.put(&path, Bytes::from(layout::encode_hint(id))).await?)
    }

    async fn offer_checkpoint(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn trim(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn link(&self, child: &LogEntry, parent: &LogEntry) -> Fallible<Link> {
        self.relation(child, parent).await
    }

    async fn stage(
        &self,
        draft: &Draft,
        brought: Contribution<'_>,
        now_ms: i64,
    ) -> Fallible<LogEntry> {
        self.stage_snapshot(draft, brought, now_ms).await
    }

    async fn files_of(&self, entry: &LogEntry) -> Fallible<Vec<manifest::Entry>> {
        self.manifests.files_of(&snapshot_of(entry)?).await
    }

    async fn highest_number(&self, entry: &LogEntry) -> Fallible<i64> {
        self.highest(entry).await
    }

    async fn schema_of(&self, entry: &LogEntry) -> Fallible<Arc<Schema>> {
        Ok(self.schemas.get(snapshot_of(entry)?.schema_id).await?)
    }

    fn summary(&self, entry: &LogEntry) -> Result<SnapshotInfo> {
        let mut snapshot = snapshot_of(entry)?;
        snapshot.properties.remove(STAMP_PROPERTY);
        snapshot.properties.remove(HIGHEST_PROPERTY);
        Ok(SnapshotInfo {
            id: entry.id(),
            kind: match snapshot.commit_kind {
                CommitKind::Append => SnapshotKind::Append,
                CommitKind::Overwrite => SnapshotKind::Overwrite,
                CommitKind::Compact => SnapshotKind::Compact,
                CommitKind::Analyze => SnapshotKind::Analyze,
            },
            time_ms: snapshot.time_millis,
            rows: snapshot.delta_record_count,
            total_rows: snapshot.total_record_count,
            is_foreign: entry.stamp().is_none(),
            metadata: snapshot.properties,
        })
    }

    async fn recount(&self, history: &mut [SnapshotInfo]) -> Result<()> {
        self.count_rows_once(history).await
    }

    async fn inventory(&self, job: Option<JobId>) -> Result<Vec<File>> {
        self.marked_files(job).await
    }

    async fn references(&self, holder: &GcRoot) -> Fallible<Vec<File>> {
        self.referenced(holder).await
    }

    fn walk(&self) -> Box<dyn Walk + '_> {
        Box::new(References::new(self).reading_leaves())
    }

    async fn outside(&self, dropped: &[Guard], found: &mut Sizes) -> Fallible<()> {
        let mut references = References::new(self);
        let added = references.add_outside(dropped).await;
        found.append(&mut references.files);
        added
    }

    async fn holds(&self, now_ms: i64) -> Result<RetentionLimits> {
        self.read_holds(now_ms).await
    }

    async fn lowest_hold(&self, now_ms: i64) -> Result<Option<Hold>> {
        self.find_lowest_hold(now_ms).await
    }

    async fn expire_consumers(&self, now_ms: i64) -> Result<()> {
        self.delete_expired_consumers(now_ms).await
    }

    async fn keeps_deleted_values(&self, entry: &LogEntry) -> Fallible<bool> {
        self.needs_erasure(entry).await
    }

    async fn delete_guard(&self, guard: Guard) -> Result<()> {
        Ok(self.files.0.delete(&self.guard_path(guard)?).await?)
    }
}
