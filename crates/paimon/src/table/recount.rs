//! The row counts of a table with data evolution, whose snapshots count each column file's again.

use lakelatch_core::sync::gather;
use lakelatch_core::{ReadResult, Result, SnapshotInfo, row_ids, unless_missing};
use lakelatch_format::{Schemas, SnapshotLog};

use super::PaimonTable;
use super::log::snapshot_of;
use crate::codec::manifest::ManifestMeta;
use crate::codec::snapshot::{CommitKind, SnapshotFile};

impl PaimonTable {
    /// Corrects the counts of consecutive snapshots, newest first. Those of one that has expired
    /// meanwhile become unknown.
    pub(super) async fn count_rows_once(&self, history: &mut [SnapshotInfo]) -> Result<()> {
        if !self.schemas.current().has_data_evolution() {
            return Ok(());
        }
        let entries = gather(history.iter().map(|info| self.read(info.id))).await?;
        let snapshots = entries.iter().map(|entry| entry.as_ref().map(snapshot_of).transpose());
        let (snapshots, mut known) = (snapshots.collect::<Result<Vec<_>>>()?, None);
        for (index, info) in history.iter_mut().enumerate() {
            let parent = snapshots.get(index + 1).and_then(Option::as_ref);
            let counts = match &snapshots[index] {
                Some(snapshot) => unless_missing(self.counts(snapshot, parent, known).await)?,
                None => None,
            };
            known = counts.map(|(before, _)| before);
            info.total_rows = counts.map(|(_, after)| after);
            info.rows = counts.map(|(before, after)| after.saturating_sub(before));
        }
        Ok(())
    }

    /// The table's rows before a snapshot and after it. The latter may be `known`.
    async fn counts(
        &self,
        snapshot: &SnapshotFile,
        parent: Option<&SnapshotFile>,
        known: Option<i64>,
    ) -> ReadResult<(i64, i64)> {
        let after = match known {
            Some(rows) => rows,
            None => self.count(&self.manifests.all(snapshot).await?).await?,
        };
        let ids = snapshot.next_row_id.zip(parent.and_then(|parent| parent.next_row_id));
        let before = match (snapshot.commit_kind, ids) {
            (CommitKind::Compact, _) => after,
            // Only new rows take ids.
            (CommitKind::Append, Some((next, first))) => {
                after.saturating_sub(next.saturating_sub(first))
            }
            _ => self.count(&self.manifests.lists(snapshot).await?.0).await?,
        };
        Ok((before, after))
    }

    async fn count(&self, manifests: &[ManifestMeta]) -> ReadResult<i64> {
        let files = self.data_files(self.manifests.live(manifests).await?)?;
        Ok(i64::try_from(row_ids::row_count(files, &self.schemas.current())?).unwrap_or(i64::MAX))
    }
}
