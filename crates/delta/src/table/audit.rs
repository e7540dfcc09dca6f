//! What a check needs to know about a table.

use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{ReadResult, Result};
use lakelatch_format::{Audit, Sizes, TableStore, Walk};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Guard, LogEntry, SnapshotId};

use super::DeltaTable;
use super::log::LogFiles;
use super::references::References;

#[async_trait]
impl Audit for DeltaTable {
    fn uncached(&self) -> Result<TableStore> {
        Ok(Self::open(Arc::new(LogFiles::new(self.files.clone())), self.schemas.clone(), None))
    }

    async fn lowest_id(&self) -> Result<SnapshotId> {
        Ok(self.log.list().await?.start().unwrap_or(0))
    }

    fn walk(&self) -> Box<dyn Walk + '_> {
        Box::new(References::new(self))
    }

    /// Delta has no tags or branches.
    async fn outside(&self, _: &[Guard], _: &mut Sizes) -> ReadResult<()> {
        Ok(())
    }

    async fn vacuumable(&self, entry: &LogEntry, head: &LogEntry) -> ReadResult<Vec<Path>> {
        let (old, new) = (self.log.state(entry, true).await?, self.log.state(head, true).await?);
        let removed = old.files.iter().zip(&new.files).flat_map(|(old, new)| old.without(new));
        Ok(removed.filter_map(|add| self.path_of(&add.path).ok()).collect())
    }

    async fn is_vacuum(&self, entry: &LogEntry, now_ms: i64) -> Result<bool> {
        self.allows_vacuum(entry, now_ms).await
    }
}
