//! Making the next version of a table's metadata, as a REST catalog would.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakelatch_core::{CodecResult, invalid, quote};

use crate::codec::metadata::{
    MAIN, Metadata, MetadataLogEntry, RefKind, Snapshot, SnapshotLogEntry, SnapshotRef,
    StoredSchema, version_1_refusal,
};
use crate::codec::update::{LAST_ADDED, Requirement, Update};

/// The property that says how many earlier metadata files a table names.
pub(crate) const PREVIOUS_VERSIONS_MAX: &str = "write.metadata.previous-versions-max";
const PREVIOUS_VERSIONS_DEFAULT: usize = 100;

impl Metadata {
    /// The version after this one, whose file is at `previous_location`.
    ///
    /// There is none if the commit has lost a race: a requirement fails, or a new snapshot's
    /// sequence number or row ids are taken.
    pub fn apply(
        &self,
        requirements: &[Requirement],
        updates: &[Update],
        previous_location: &str,
        now_ms: i64,
    ) -> CodecResult<Option<Self>> {
        if self.format_version < 2 {
            return Err(version_1_refusal());
        }
        if !requirements.iter().all(|requirement| requirement.holds(self)) {
            return Ok(None);
        }
        // Other readers refuse a table whose logs go back in time.
        let last_updated_ms = now_ms.max(self.last_updated_ms);
        let mut next = Next {
            table: Self { last_updated_ms, ..self.clone() },
            added_snapshots: Vec::new(),
            added_schema: None,
        };
        for update in updates {
            if matches!(update, Update::AddSnapshot { snapshot } if next.is_stale(snapshot)) {
                return Ok(None);
            }
            next.apply(update)?;
        }
        let mut table = next.table;
        let metadata_file = previous_location.to_owned();
        table.log_previous(MetadataLogEntry { timestamp_ms: self.last_updated_ms, metadata_file });
        Ok(Some(table))
    }

    fn log_previous(&mut self, previous: MetadataLogEntry) {
        let kept = self.properties.get(PREVIOUS_VERSIONS_MAX).and_then(|it| it.trim().parse().ok());
        let kept = kept.unwrap_or(PREVIOUS_VERSIONS_DEFAULT).max(1);
        self.metadata_log.push(previous);
        self.metadata_log.drain(..self.metadata_log.len().saturating_sub(kept));
    }
}

struct Next {
    table: Metadata,
    added_snapshots: Vec<i64>,
    added_schema: Option<i32>,
}

impl Next {
    fn apply(&mut self, update: &Update) -> CodecResult<()> {
        match update {
            Update::AddSnapshot { snapshot } => self.add_snapshot(snapshot)?,
            Update::SetSnapshotRef { ref_name, reference } => self.set_ref(ref_name, reference)?,
            Update::RemoveSnapshots { snapshot_ids } => self.remove_snapshots(snapshot_ids),
            Update::SetProperties { updates } => self.table.properties.extend(updates.clone()),
            Update::RemoveProperties { removals } => {
                self.table.properties.retain(|key, _| !removals.contains(key));
            }
            Update::AddSchema { schema, last_column_id } => {
                self.add_schema(schema, *last_column_id)?;
            }
            Update::SetCurrentSchema { schema_id } => {
                let id = self.added_schema.filter(|_| *schema_id == LAST_ADDED);
                self.table.current_schema_id =
                    self.table.schema(id.unwrap_or(*schema_id))?.schema_id;
            }
        }
        Ok(())
    }

    /// Java lets a snapshot without a parent pass, which can lower the table's number. We do not.
    fn is_stale(&self, snapshot: &Snapshot) -> bool {
        let row_ids = snapshot.first_row_id.zip(self.table.next_row_id);
        snapshot.sequence_number <= self.table.last_sequence_number
            || row_ids.is_some_and(|(first, next)| first < next)
    }

    fn add_snapshot(&mut self, snapshot: &Arc<Snapshot>) -> CodecResult<()> {
        let (table, id) = (&mut self.table, snapshot.snapshot_id);
        if table.snapshot(id).is_some() {
            return Err(invalid!("the table has a snapshot {id} already"));
        }
        if table.format_version > 2 {
            let row_ids = snapshot.first_row_id.zip(snapshot.added_rows.filter(|rows| *rows >= 0));
            let next = row_ids.and_then(|(first, rows)| first.checked_add(rows));
            table.next_row_id = Some(next.ok_or_else(|| {
                invalid!("snapshot {id} needs first-row-id and added-rows in format version 3")
            })?);
        }
        table.last_sequence_number = snapshot.sequence_number;
        table.last_updated_ms = table.last_updated_ms.max(snapshot.timestamp_ms);
        table.snapshots.push(snapshot.clone());
        self.added_snapshots.push(id);
        Ok(())
    }

    fn set_ref(&mut self, name: &str, reference: &SnapshotRef) -> CodecResult<()> {
        let (table, snapshot_id) = (&mut self.table, reference.snapshot_id);
        let Some(made_ms) = table.snapshot(snapshot_id).map(|it| it.timestamp_ms) else {
            return Err(invalid!(
                "{} cannot point to the unknown snapshot {snapshot_id}",
                quote(name)
            ));
        };
        if name == MAIN && reference.kind != RefKind::Branch {
            return Err(invalid!("{MAIN} must be a branch"));
        }
        let before = table.refs.insert(name.into(), reference.clone());
        if name != MAIN || before.as_ref() == Some(reference) {
            return Ok(());
        }
        table.current_snapshot_id = Some(snapshot_id);
        // No reader saw the branch at a snapshot that one commit both adds and leaves.
        let log = &mut table.snapshot_log;
        log.pop_if(|last| self.added_snapshots.contains(&last.snapshot_id));
        let is_new = self.added_snapshots.contains(&snapshot_id);
        let moved_ms = if is_new { made_ms } else { table.last_updated_ms };
        let timestamp_ms = log.last().map_or(moved_ms, |last| moved_ms.max(last.timestamp_ms));
        log.push(SnapshotLogEntry { timestamp_ms, snapshot_id });
        Ok(())
    }

    fn remove_snapshots(&mut self, ids: &[i64]) {
        let (table, ids) = (&mut self.table, BTreeSet::from_iter(ids));
        table.snapshots.retain(|it| !ids.contains(&it.snapshot_id));
        table.statistics.retain(|it| !ids.contains(&it.snapshot_id));
        table.partition_statistics.retain(|it| !ids.contains(&it.snapshot_id));
        table.refs.retain(|_, it| !ids.contains(&it.snapshot_id));
        table.current_snapshot_id.take_if(|id| ids.contains(&*id));
        // A gap in the log would send a reader of that time to the snapshot before it.
        let gap = table.snapshot_log.iter().rposition(|it| ids.contains(&it.snapshot_id));
        table.snapshot_log.drain(..gap.map_or(0, |at| at + 1));
    }

    fn add_schema(&mut self, schema: &StoredSchema, last_column_id: i32) -> CodecResult<()> {
        let table = &mut self.table;
        table.last_column_id = table.last_column_id.max(last_column_id);
        let same =
            table.schemas.iter().find(|it| it.fields == schema.fields && it.other == schema.other);
        if let Some(same) = same {
            self.added_schema = Some(same.schema_id);
            return Ok(());
        }
        let last = table.schemas.iter().map(|it| it.schema_id).max().unwrap_or(-1);
        let schema_id = last.checked_add(1).ok_or_else(|| invalid!("no schema id is left"))?;
        table.schemas.push(StoredSchema { schema_id, ..schema.clone() }.into());
        self.added_schema = Some(schema_id);
        Ok(())
    }
}
