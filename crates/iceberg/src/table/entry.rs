//! Snapshots as the protocol's entries. An entry's id is its snapshot's sequence number.

use std::sync::Arc;

use lakelatch_core::{Error, Result, SnapshotInfo, SnapshotKind};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Digest, LogEntry, SnapshotId, Stamp, Uuid};
use serde::{Deserialize, Serialize};

use super::versions::Commit;
use crate::codec::metadata::{Metadata, Snapshot};
use crate::codec::summary::is_reserved;

/// The high bits of the ids that we give our snapshots. A cherry-pick keeps nothing else of its source.
const OWN_ID_TAG: i64 = 0x4c4;
const OWN_ID_BITS: u32 = 52;

/// An entry's body.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Body {
    pub(super) snapshot: Arc<Snapshot>,
    /// In a staged entry, what is sent to the catalog beside its snapshot and its stamp.
    pub(super) commit: Commit,
}

impl Body {
    pub(super) fn of(entry: &LogEntry) -> Result<Self> {
        serde_json::from_slice(entry.body())
            .map_err(|error| Error::corrupt(name(entry.id()), error))
    }

    pub(super) fn into_entry(self, stamp: Option<Stamp>) -> Result<LogEntry> {
        let (id, own) = (id_of(&self.snapshot), self.snapshot.snapshot_id);
        let stamp = stamp.filter(|stamp| snapshot_id(stamp.uuid) == own);
        let uuid = stamp.as_ref().map_or(foreign_uuid(own), |stamp| stamp.uuid);
        let body = serde_json::to_vec(&self).map_err(Error::invalid)?;
        Ok(LogEntry::new(id, uuid, stamp, body.into()))
    }
}

fn name(id: SnapshotId) -> String {
    format!("snapshot {id}")
}

pub(super) fn id_of(snapshot: &Snapshot) -> SnapshotId {
    snapshot.sequence_number.unsigned_abs()
}

pub(super) fn foreign_uuid(snapshot_id: i64) -> Uuid {
    Uuid(snapshot_id.cast_unsigned().into())
}

/// The id of the snapshot whose entry has this uuid.
pub(super) fn snapshot_id(uuid: Uuid) -> i64 {
    match u64::try_from(uuid.0) {
        Ok(foreign) => foreign.cast_signed(),
        Err(_) => {
            let random = Digest::of(&uuid.0.to_be_bytes()).0 >> (128 - OWN_ID_BITS);
            OWN_ID_TAG << OWN_ID_BITS | random as i64
        }
    }
}

/// It is true of all our snapshots, and of one in 2,048 of any other tool's.
pub(super) fn may_be_own(snapshot_id: i64) -> bool {
    snapshot_id >> OWN_ID_BITS == OWN_ID_TAG
}

pub(super) fn is_stamped(snapshot: &Snapshot) -> bool {
    may_be_own(snapshot.snapshot_id) && snapshot.summary.contains_key(STAMP_PROPERTY)
}

pub(super) fn decode(snapshot: &Snapshot) -> Result<LogEntry> {
    let stamp = snapshot.summary.get(STAMP_PROPERTY).map(|text| Stamp::decode(text)).transpose();
    let stamp = stamp.map_err(|error| Error::unreadable(name(id_of(snapshot)), error))?;
    Body { snapshot: snapshot.clone().into(), commit: Commit::default() }.into_entry(stamp)
}

/// The table property that keeps our last stamp. It names the table, since engines copy properties.
pub(super) fn kept(table: &Metadata, id: SnapshotId, stamp: &str) -> (String, String) {
    (STAMP_PROPERTY.into(), format!("{} {id} {stamp}", table.table_uuid))
}

/// The id and the text of the stamp in that property.
pub(super) fn kept_in(table: &Metadata) -> Result<Option<(SnapshotId, &str)>> {
    let Some(text) = table.properties.get(STAMP_PROPERTY) else { return Ok(None) };
    let parts = text.split_once(' ').and_then(|(uuid, rest)| {
        let (id, stamp) = rest.split_once(' ')?;
        Some((uuid, id.parse().ok()?, stamp))
    });
    let damaged = || Error::corrupt(format!("the property {STAMP_PROPERTY}"), "it holds no stamp");
    let (uuid, id, stamp) = parts.ok_or_else(damaged)?;
    Ok(uuid.eq_ignore_ascii_case(&table.table_uuid).then_some((id, stamp)))
}

pub(super) fn summary(entry: &LogEntry) -> Result<SnapshotInfo> {
    let snapshot = Body::of(entry)?.snapshot;
    let count = |key: &str| snapshot.summary.get(key).and_then(|text| text.parse::<i64>().ok());
    let has_files = count("added-data-files").is_some_and(|count| count > 0);
    let kind = match snapshot.summary.get("operation").map(String::as_str) {
        Some("append") if entry.stamp().is_some() && !has_files => SnapshotKind::Metadata,
        Some("append") => SnapshotKind::Append,
        Some("replace") => SnapshotKind::Compact,
        _ => SnapshotKind::Overwrite,
    };
    let mut info = SnapshotInfo::new(entry.id(), kind, snapshot.timestamp_ms);
    // Nothing says how many rows a delete file takes away.
    if count("total-delete-files").is_none_or(|count| count == 0) {
        let [added, deleted] =
            ["added-records", "deleted-records"].map(|it| count(it).unwrap_or(0));
        info.total_rows = count("total-records");
        info.rows = added.checked_sub(deleted).filter(|_| count("removed-delete-files").is_none());
    }
    info.is_foreign = entry.stamp().is_none();
    info.metadata = snapshot.summary.clone();
    info.metadata.retain(|key, _| key != STAMP_PROPERTY && !is_reserved(key));
    Ok(info)
}
