//! What a check needs to know about a table.

use async_trait::async_trait;
use lakelatch_core::{ReadResult, Result};
use lakelatch_format::{Audit, Sizes, SnapshotLog, TableStore, Walk};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Guard, LogEntry, SnapshotId};

use super::PaimonTable;
use super::references::References;

#[async_trait]
impl Audit for PaimonTable {
    fn uncached(&self) -> Result<TableStore> {
        Ok(Self::open(self.files.clone(), self.branch_id, self.schemas.clone()))
    }

    async fn lowest_id(&self) -> Result<SnapshotId> {
        Ok(self.ids().await?.first().copied().unwrap_or(0))
    }

    fn walk(&self) -> Box<dyn Walk + '_> {
        Box::new(References::new(self).reading_leaves())
    }

    async fn outside(&self, dropped: &[Guard], found: &mut Sizes) -> ReadResult<()> {
        let mut references = References::new(self);
        let added = references.add_outside(dropped).await;
        found.append(&mut references.files);
        added
    }

    /// Paimon's tools delete a file only with the last snapshot that has it.
    async fn vacuumable(&self, _: &LogEntry, _: &LogEntry) -> ReadResult<Vec<Path>> {
        Ok(Vec::new())
    }

    async fn is_vacuum(&self, _: &LogEntry, _: i64) -> Result<bool> {
        Ok(false)
    }
}
