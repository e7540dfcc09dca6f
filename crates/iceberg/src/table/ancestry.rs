//! The way down from a snapshot to the nearest stamp.
//!
//! Another tool's expiry removes parts of that way, but the table's earlier metadata files still have them.

use std::collections::HashMap;
use std::sync::Arc;

use lakelatch_core::{Error, Result};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Ancestor, Ancestry, SnapshotId, Stamp};

use super::IcebergTable;
use super::entry::{self, foreign_uuid, id_of, is_stamped, may_be_own, snapshot_id};
use crate::codec::metadata::{Metadata, Snapshot};

/// Snapshots by their ids, standing or not.
type Record = HashMap<i64, Arc<Snapshot>>;

impl IcebergTable {
    pub(super) async fn ancestry(
        &self,
        table: &Metadata,
        top: Option<&Snapshot>,
    ) -> Result<Ancestry> {
        let last = self.last_stamp(table)?;
        let mut ancestry = Ancestry {
            counter: table.last_sequence_number.unsigned_abs(),
            top: top.map(|top| self.entry(top)).transpose()?,
            ancestors: Vec::new(),
            last: last.as_ref().map(|(_, stamp)| stamp.clone()),
        };
        let Some(top) = top else { return Ok(ancestry) };
        if let Some(own) = self.own(top)? {
            ancestry.ancestors.push(own);
            return Ok(ancestry);
        }
        let mut record: Record =
            table.snapshots.iter().map(|it| (it.snapshot_id, it.clone())).collect();
        let mut earlier = table.metadata_log.iter().rev();
        loop {
            let is_broken;
            (ancestry.ancestors, is_broken) = self.walk(table, &record, top, last.as_ref())?;
            let lowest = ancestry.ancestors.last().map_or(0, |it| it.id);
            let Some((id, _)) = last.as_ref().filter(|(id, _)| is_broken && *id < lowest) else {
                break;
            };
            let Some(file) = earlier.next() else { break };
            let Some(version) = self.versions.earlier(&file.metadata_file).await? else { continue };
            if version.metadata.table_uuid != table.table_uuid
                || version.metadata.last_sequence_number.unsigned_abs() <= *id
            {
                break;
            }
            // pyiceberg takes an expired parent's id out of its child, so the earlier record counts.
            record.extend(version.metadata.snapshots.iter().map(|it| (it.snapshot_id, it.clone())));
        }
        Ok(ancestry)
    }

    /// Our last stamp with its id. A snapshot stands in for the property, if that was unset.
    pub(super) fn last_stamp(&self, table: &Metadata) -> Result<Option<(SnapshotId, Stamp)>> {
        let kept = entry::kept_in(table)?;
        let standing =
            table.snapshots.iter().filter(|it| is_stamped(it)).max_by_key(|it| id_of(it));
        if let Some(snapshot) = standing.filter(|it| kept.is_none_or(|(id, _)| id <= id_of(it)))
            && let Some(Ancestor { id, stamp: Some(stamp), .. }) = self.own(snapshot)?
        {
            return Ok(Some((id, stamp)));
        }
        let Some((id, text)) = kept else { return Ok(None) };
        let unreadable = |error| Error::unreadable(format!("the property {STAMP_PROPERTY}"), error);
        Ok(Some((id, Stamp::decode(text).map_err(unreadable)?)))
    }

    fn own(&self, snapshot: &Snapshot) -> Result<Option<Ancestor>> {
        let entry = is_stamped(snapshot).then(|| self.entry(snapshot)).transpose()?;
        let stamp = entry.and_then(|entry| entry.stamp().cloned());
        let (id, is_copy) = (id_of(snapshot), false);
        Ok(stamp.map(|stamp| Ancestor { id, uuid: stamp.uuid, stamp: Some(stamp), is_copy }))
    }

    /// The ancestors that are on `record`, and whether more of it could show more.
    fn walk(
        &self,
        table: &Metadata,
        record: &Record,
        top: &Snapshot,
        last: Option<&(SnapshotId, Stamp)>,
    ) -> Result<(Vec<Ancestor>, bool)> {
        let (mut ancestors, mut next) = (Vec::<Ancestor>::new(), Some(top.snapshot_id));
        let last = last.map(|(id, stamp)| (snapshot_id(stamp.uuid), *id, stamp.uuid));
        while let Some(wanted) = next {
            if let Some((_, id, uuid)) = last.filter(|last| last.0 == wanted) {
                ancestors.push(Ancestor { id, uuid, stamp: None, is_copy: false });
                return Ok((ancestors, false));
            }
            let Some(snapshot) = record.get(&wanted) else { break };
            // Numbers fall on the way down, so damaged metadata cannot lead in a circle.
            if ancestors.last().is_some_and(|child| child.id <= id_of(snapshot)) {
                return Ok((ancestors, false));
            }
            if let Some(own) = self.own(snapshot)? {
                // The nodes of an expired stamp may have been swept.
                ancestors.extend(table.snapshot(wanted).map(|_| own));
                return Ok((ancestors, false));
            }
            let (id, uuid) = (id_of(snapshot), foreign_uuid(wanted));
            ancestors.push(Ancestor { id, uuid, stamp: None, is_copy: is_copy(snapshot, record) });
            next = snapshot.parent_snapshot_id;
        }
        Ok((ancestors, true))
    }
}

/// Whether it is a cherry-pick of one of our snapshots, or of another cherry-pick.
fn is_copy(snapshot: &Snapshot, record: &Record) -> bool {
    const SOURCE: &str = "source-snapshot-id";
    let Some(source) = snapshot.summary.get(SOURCE) else { return false };
    source.parse().ok().is_none_or(|source| match record.get(&source) {
        Some(source) => is_stamped(source) || source.summary.contains_key(SOURCE),
        None => may_be_own(source),
    })
}
