//! What a snapshot holds, and staging the next one.

use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::sync::gather;
use lakelatch_core::{
    ChangeSet, DataFile, PartitionValues, ReadError, ReadResult, Result, Schema, SnapshotInfo,
};
use lakelatch_format::{Schemas, Snapshots};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Change, Draft, KeyHashes, LogEntry, Operation, Origin};

use super::IcebergTable;
use super::contents::Next;
use super::entry::{self, Body, snapshot_id};
use super::schemas::altered;
use super::swaps::{history, is_on_main, numbered};
use super::versions::Commit;
use crate::codec::update::Requirement;

#[async_trait]
impl Snapshots for IcebergTable {
    async fn stage(
        &self,
        draft: &Draft,
        mut changes: ChangeSet,
        now_ms: i64,
    ) -> ReadResult<LogEntry> {
        if self.versions.known().metadata.last_sequence_number.unsigned_abs() < draft.id - 1 {
            self.versions.load().await?;
        }
        let (_, version) = self.schemas.take_up()?;
        let (table, stamp) = (&version.metadata, &draft.stamp);

        let mut commit =
            Commit { requirements: Requirement::unchanged(table), updates: Vec::new() };
        for requirement in &mut commit.requirements {
            if let Requirement::RefSnapshotId { snapshot_id: head, .. } = requirement {
                *head = stamp.parent.map(snapshot_id);
            }
        }
        if let Some(change) = changes.schema.take() {
            commit.updates = altered(table, &change, draft.id - 1)?.unwrap_or_default();
            let last_assigned_field_id = table.last_column_id;
            commit.requirements.push(Requirement::LastAssignedFieldId { last_assigned_field_id });
        }
        changes.properties.insert(STAMP_PROPERTY.into(), stamp.encode());

        // A rollback is a child of its target, so it adds no file that an ancestor has deleted.
        let parent = match &draft.change {
            Change::Restore(target) => Some(target),
            _ => draft.parent.as_ref(),
        };
        let parent = parent.map(Body::of).transpose()?;
        let next = Next {
            parent: parent.as_ref().map(|parent| &*parent.snapshot),
            snapshot_id: snapshot_id(stamp.uuid),
            sequence_number: draft.id.cast_signed(),
            // Engines refuse a snapshot that is much older than the last change.
            timestamp_ms: now_ms.max(table.last_updated_ms),
            name: format!("{}{}", Origin::slot_mark(self.branch_id, draft.id), stamp.uuid),
            operation: stamp.operation,
        };
        let nodes = self.ledger.encode_nodes(&draft.nodes).into_iter();
        let nodes = gather(nodes.map(|(path, bytes)| self.versions.files.write_new(path, bytes)));
        let (snapshot, nodes) = futures::join!(self.contents.stage(table, next, &changes), nodes);
        nodes.map_err(ReadError::Failed)?;
        Ok(Body { snapshot: snapshot?.into(), commit }.into_entry(Some(stamp.clone()))?)
    }

    async fn files_of(&self, entry: &LogEntry) -> ReadResult<Vec<DataFile>> {
        self.contents.files(&self.versions.known().metadata, &Body::of(entry)?.snapshot).await
    }

    /// Iceberg has no primary keys, and so no sequence numbers of rows.
    async fn highest_sequence_number(&self, _: &LogEntry) -> ReadResult<i64> {
        Ok(0)
    }

    /// Its buckets are partitions.
    async fn key_hashes(&self, _: &LogEntry, _: &PartitionValues) -> ReadResult<KeyHashes> {
        Ok(KeyHashes::new())
    }

    async fn schema_of(&self, entry: &LogEntry) -> ReadResult<Arc<Schema>> {
        let (body, version) = (Body::of(entry)?, self.versions.known());
        match body.snapshot.schema_id.filter(|id| version.metadata.schema(*id).is_ok()) {
            Some(id) => Ok(self.schemas.numbered(&version.metadata, id)?),
            None => Ok(self.schemas.current()),
        }
    }

    /// Files are read by field id, in any schema.
    async fn reading_schema(&self, _: &LogEntry, wanted: Arc<Schema>) -> ReadResult<Arc<Schema>> {
        Ok(wanted)
    }

    fn summary(&self, entry: &LogEntry) -> Result<SnapshotInfo> {
        entry::summary(entry)
    }

    /// No two files share rows.
    async fn recount(&self, _: &mut [SnapshotInfo]) -> Result<()> {
        Ok(())
    }

    /// The entry of a removed file names its partition.
    async fn keeps_deleted_values(&self, head: &LogEntry) -> ReadResult<bool> {
        let (snapshot, table) = (Body::of(head)?.snapshot, &self.versions.known().metadata);
        // Expiry keeps the last snapshot of data, even if another engine has undone that.
        for last in history(table).into_iter().rev().filter_map(|id| numbered(table, id)) {
            if entry::summary(&self.entry(last)?)?.kind.is_data() {
                if !is_on_main(table, last) {
                    return Ok(true);
                }
                break;
            }
        }
        let removes = snapshot.summary.get("deleted-data-files").is_some_and(|count| count != "0");
        let is_compaction = head.stamp().is_some_and(|it| it.operation == Operation::Compact);
        Ok((removes && !is_compaction)
            || self.contents.names_deleted_values(table, &snapshot).await?)
    }
}
