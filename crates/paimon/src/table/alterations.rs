//! Changing the schema. Paimon stores the next schema file first, and later snapshots name it.

use async_trait::async_trait;
use lakelatch_core::{ReadResult, Result, SchemaChange, SchemaId};
use lakelatch_format::{Alterations, Schemas};
use lakelatch_protocol::storage::{Path, Put};
use lakelatch_protocol::{LogEntry, SnapshotId, Standing};

use super::PaimonTable;
use super::log::snapshot_of;
use crate::codec::schema::SchemaFile;

/// The property of a snapshot that only announces a schema.
pub(super) const ALTERED_PROPERTY: &str = "lakelatch.altered";

#[async_trait]
impl Alterations for PaimonTable {
    async fn standing(
        &self,
        change: &SchemaChange,
        head: Option<&LogEntry>,
    ) -> ReadResult<Standing> {
        let SchemaId(newest) = self.schemas.refresh().await?.id();
        if self.next_schema(change, newest, 0, 0).await?.is_some() {
            return Ok(Standing::Unstored { next: newest + 1 });
        }
        self.schemas.fsync().await?;
        // A writer learns from the log that a name has changed. That columns were added, it need not.
        let Some(mark) = &change.mark else { return Ok(Standing::Made) };
        let named = head.map(snapshot_of).transpose()?.map_or(0, |head| head.schema_id);
        let has_change = async |id| mark.is_in(&*self.schemas.get(SchemaId(id)).await?);
        let is_due = has_change(newest).await? && !has_change(named).await?;
        Ok(if is_due { Standing::Due } else { Standing::Made })
    }

    async fn put_schema(
        &self,
        change: &SchemaChange,
        number: u64,
        head: SnapshotId,
        now_ms: i64,
    ) -> Result<Put> {
        let Some(next) = self.next_schema(change, number - 1, head, now_ms).await? else {
            return Ok(Put::Exists);
        };
        let path = Path::parse(&self.layout.schema(number))?;
        Ok(self.files.storage.put_if_absent(&path, next.encode().into()).await)
    }
}

impl PaimonTable {
    /// What the change makes of the schema `id`, unless that has it.
    async fn next_schema(
        &self,
        change: &SchemaChange,
        id: u64,
        head: SnapshotId,
        now_ms: i64,
    ) -> Result<Option<SchemaFile>> {
        let stored = self.schemas.load(id).await?;
        let Some(changed) = change.apply(&stored.schema, head)? else { return Ok(None) };
        let next = stored.file.next(changed, now_ms)?;
        stored.file.check_option_changes(&next, change.options.keys())?;
        Ok(Some(next))
    }
}
