//! Delta's side of the format seam.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_delta::action::Add;
use lakelatch_delta::file;
use lakelatch_delta::layout::{self, LOG_FOLDER};
use lakelatch_paimon::manifest;
use lakelatch_paimon::schema::Schema;
use lakelatch_protocol::storage::{Path, Put};
use lakelatch_protocol::{Draft, File, GcRoot, JobId, LogEntry, SnapshotId, Stamp};

use super::log::Log;
use super::references::References;
use super::{DeltaTable, branch_id, entry};
use crate::data::count_rows;
use crate::error::Result;
use crate::format::SnapshotInfo;
use crate::format::inventory::{marked, partition_folders};
use crate::format::{Contribution, Format, Link, TableStore, Walk};
use crate::runtime::files::{Fallible, REQUESTS_MAX, gather};

impl DeltaTable {
    pub(super) async fn stamp_as_of(&self, entry: &LogEntry) -> Fallible<Option<Stamp>> {
        Ok(entry::carried_stamp(&*self.log.state(entry, false).await?)?)
    }

    async fn file(&self, add: &Add, schema: &Arc<Schema>) -> Fallible<manifest::Entry> {
        let add = &*self.resolve(add)?;
        let rows = match file::row_count(add) {
            Some(rows) => rows,
            None => {
                let path = Path::parse(&file::path_of(&add.path)?)?;
                count_rows(self.files.0.clone(), path, add.size, schema.clone()).await?
            }
        };
        Ok(file::to_entry(add, rows, schema, &self.partitioner)?)
    }
}

#[async_trait]
impl Format for DeltaTable {
    fn uncached(&self) -> Result<TableStore> {
        Self::stored(Arc::new(Log::new(self.files.clone())), self.schemas.clone(), None)
    }

    fn first_id(&self) -> SnapshotId {
        0
    }

    fn decode(&self, id: SnapshotId, body: Bytes) -> Result<LogEntry> {
        let entry = entry::decode(&self.files.name(&layout::commit(id)), id, body)?;
        self.log.remember(&entry);
        Ok(entry)
    }

    async fn read(&self, id: SnapshotId) -> Result<Option<LogEntry>> {
        self.log.read(id).await
    }

    async fn ids(&self) -> Result<Vec<SnapshotId>> {
        Ok(self.log.list().await?.commits.into_iter().filter(|id| *id > 0).collect())
    }

    async fn lowest_id(&self) -> Result<SnapshotId> {
        Ok(self.log.list().await?.start().unwrap_or(0))
    }

    async fn put(&self, entry: &LogEntry) -> Result<Put> {
        let path = Path::parse(&layout::commit(entry.id()))?;
        Ok(self.files.0.put_if_absent(&path, entry.body().clone()).await)
    }

    async fn delete(&self, id: SnapshotId) -> Result<()> {
        for id in (id == 1).then_some(0).into_iter().chain([id]) {
            self.files.0.delete(&Path::parse(&layout::commit(id))?).await?;
        }
        Ok(())
    }

    async fn fsync_log(&self) -> Result<()> {
        self.files.fsync(LOG_FOLDER).await
    }

    async fn fsync_schemas(&self) -> Result<()> {
        self.fsync_log().await
    }

    async fn read_hint(&self) -> Result<Option<SnapshotId>> {
        Ok(self.hint)
    }

    /// Delta has no hints. Its readers find both ends of the log by its checkpoints.
    async fn hint_latest(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn hint_earliest(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn offer_checkpoint(&self, id: SnapshotId) -> Result<()> {
        self.checkpoint_if_due(id).await
    }

    async fn trim(&self, floor: SnapshotId) -> Result<()> {
        self.remove_remains(floor).await
    }

    async fn link(&self, child: &LogEntry, parent: &LogEntry) -> Fallible<Link> {
        // A scan ends at a stamp or at version 1, and either may be a late put into a freed slot.
        let uuid = |stamp: Option<&Stamp>| stamp.map(|stamp| stamp.uuid);
        let is_parent = (parent.stamp().is_none() && parent.id() > 1)
            || uuid(self.stamp_as_of(child).await?.as_ref()) == uuid(parent.stamp());
        Ok(match is_parent {
            true if entry::is_restore(child)? => Link::Restores,
            true => Link::Continues,
            false => Link::Differs,
        })
    }

    /// A restore takes rows away and leaves the stamp, whose receipts would then be false.
    async fn carried(&self, top: &LogEntry, lowest: &LogEntry) -> Fallible<Option<Stamp>> {
        if entry::is_restore(lowest)? { Ok(None) } else { self.stamp_as_of(top).await }
    }

    async fn checkpoint(&self, id: SnapshotId) -> Fallible<()> {
        self.ensure_checkpoint(id).await
    }

    async fn stage(
        &self,
        draft: &Draft,
        brought: Contribution<'_>,
        now_ms: i64,
    ) -> Fallible<LogEntry> {
        self.stage_commit(draft, brought, now_ms).await
    }

    async fn files_of(&self, entry: &LogEntry) -> Fallible<Vec<manifest::Entry>> {
        let state = self.log.state(entry, true).await?;
        let (schema, mut found) = (self.schemas.of_files(entry.id(), &state)?, Vec::new());
        let live = state.files.as_ref().map(|files| files.live()).unwrap_or_default();
        for adds in live.chunks(REQUESTS_MAX) {
            found.extend(gather(adds.iter().map(|add| self.file(add, &schema))).await?);
        }
        Ok(found)
    }

    async fn schema_of(&self, entry: &LogEntry) -> Fallible<Arc<Schema>> {
        Ok(self.schemas.of(entry.id(), &*self.log.state(entry, false).await?)?)
    }

    /// Columns have no ids, so files can only be read in the schema of a version that holds them.
    async fn reading_schema(
        &self,
        entry: &LogEntry,
        _wanted: Arc<Schema>,
    ) -> Fallible<Arc<Schema>> {
        self.schema_of(entry).await
    }

    fn summary(&self, entry: &LogEntry) -> Result<SnapshotInfo> {
        entry::summary(entry)
    }

    async fn vacuumable(&self, entry: &LogEntry, head: &LogEntry) -> Fallible<Vec<Path>> {
        let (old, new) = (self.log.state(entry, true).await?, self.log.state(head, true).await?);
        let removed = old.files.iter().zip(&new.files).flat_map(|(old, new)| old.without(new));
        Ok(removed.filter_map(|add| self.path_of(&add.path).ok()).collect())
    }

    async fn is_vacuum(&self, entry: &LogEntry, now_ms: i64) -> Result<bool> {
        self.allows_vacuum(entry, now_ms).await
    }

    async fn keeps_deleted_values(&self, head: &LogEntry) -> Fallible<bool> {
        Ok(self.tells_of_deleted_rows(head).await?)
    }

    async fn inventory(&self, job: Option<JobId>) -> Result<Vec<File>> {
        let folders = partition_folders(&self.files, self.partitioner.names().len()).await?;
        marked(&self.files, branch_id(), job, folders, &[]).await
    }

    async fn references(&self, holder: &GcRoot) -> Fallible<Vec<File>> {
        self.referenced(holder).await
    }

    fn walk(&self) -> Box<dyn Walk + '_> {
        Box::new(References::new(self))
    }
}
