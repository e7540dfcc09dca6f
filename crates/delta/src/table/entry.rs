//! Commit files as log entries.
//!
//! One of ours holds its uuid and its stamp in the commit's information, or else its stamp as domain
//! metadata. Any other is foreign, and known by a digest of its bytes.

use std::collections::BTreeMap;

use bytes::Bytes;
use lakelatch_core::{Error, ErrorKind, Result, SnapshotInfo, SnapshotKind};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Digest, LogEntry, SnapshotId, Stamp, Uuid};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::codec::action::Actions;

/// The key of [`Notes`] in a commit's information.
pub(super) const NOTES_KEY: &str = "lakelatch";
pub(super) const RESTORE: &str = "RESTORE";
pub(super) const OPTIMIZE: &str = "OPTIMIZE";
/// Version 2 holds the stamp. A reader of version 1 must not take such a commit for a damaged one.
const NOTES_VERSION: u32 = 2;

/// What one of our commits says of itself.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Notes {
    pub(super) version: u32,
    pub(super) uuid: String,
    /// The number of the other actions. A file that is cut between two lines still decodes.
    pub(super) actions: usize,
    /// In commit 1, the uuid of the version 0 that it was built on. The protocol does not see that
    /// version, so no stamp names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) base: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stamp: Option<String>,
    pub(super) rows: Option<i64>,
    pub(super) total_rows: Option<i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) metadata: BTreeMap<String, String>,
}

impl Notes {
    /// The lowest version that can say where the stamp is.
    pub(super) fn version(holds_stamp: bool) -> u32 {
        if holds_stamp { NOTES_VERSION } else { 1 }
    }

    pub(super) fn of(actions: &Actions) -> Option<Self> {
        Self::deserialize(actions.info.get(NOTES_KEY)?).ok()
    }
}

/// The information that all our commits have.
pub(super) fn info(operation: &str, time_ms: i64) -> Map<String, Value> {
    let engine = concat!("lakelatch/", env!("CARGO_PKG_VERSION"));
    let pairs = [
        ("timestamp", time_ms.into()),
        ("operation", operation.into()),
        ("engineInfo", engine.into()),
    ];
    pairs.into_iter().map(|(key, value): (&str, Value)| (key.to_owned(), value)).collect()
}

pub(super) fn actions_of(entry: &LogEntry) -> Result<Actions> {
    Ok(Actions::decode(entry.body())?)
}

/// The entry in the file that messages call `name`.
pub(super) fn decode(name: &str, id: SnapshotId, body: Bytes) -> Result<LogEntry> {
    if body.trim_ascii().is_empty() {
        return Err(Error::corrupt(name, "it holds no action"));
    }
    let actions = Actions::decode(&body).map_err(|error| Error::undecodable(name, error))?;
    let Some(stored) = actions.info.get(NOTES_KEY) else { return Ok(foreign(id, body)) };
    if stored["version"].as_u64().is_some_and(|version| version > NOTES_VERSION.into()) {
        let message = format_args!("{name} was written by a newer Lakelatch; upgrade this one");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let notes = Notes::of(&actions).filter(|notes| notes.actions == actions.count());
    let uuid = notes.as_ref().and_then(|notes| notes.uuid.parse().ok());
    let domain = actions.domains.iter().find(|domain| domain.domain == STAMP_PROPERTY);
    let stamp = notes.and_then(|notes| notes.stamp).or_else(|| Some(domain?.configuration.clone()));
    let (uuid, stamp) =
        uuid.zip(stamp).ok_or_else(|| Error::corrupt(name, "it lacks some of its actions"))?;
    Ok(LogEntry::new(id, uuid, Some(decode_stamp(&stamp, name)?), body))
}

pub(super) fn foreign(id: SnapshotId, body: Bytes) -> LogEntry {
    LogEntry::new(id, Uuid(Digest::of(&body).0.wrapping_add(id.into())), None, body)
}

/// Whether Lakelatch made a commit, be it the one that created the table.
pub(super) fn is_ours(actions: &Actions) -> bool {
    let engine = actions.info.get("engineInfo").and_then(Value::as_str);
    engine.is_some_and(|name| name.starts_with("lakelatch/"))
}

pub(super) fn decode_stamp(text: &str, name: &str) -> Result<Stamp> {
    Stamp::decode(text)
        .map_err(|error| Error::unreadable(format_args!("the stamp in {name}"), error))
}

pub(super) fn is_restore(entry: &LogEntry) -> Result<bool> {
    Ok(actions_of(entry)?.operation().is_some_and(|name| name.eq_ignore_ascii_case(RESTORE)))
}

pub(super) fn summary(entry: &LogEntry) -> Result<SnapshotInfo> {
    let actions = actions_of(entry)?;
    let removes = actions.removes_rows();
    let is_overwrite =
        actions.info.get("operationParameters").is_some_and(|it| it["mode"] == "Overwrite");
    let kind = match actions.operation() {
        Some(RESTORE) => SnapshotKind::Rollback,
        _ if removes || is_overwrite => SnapshotKind::Overwrite,
        _ if actions.adds.iter().any(|add| add.data_change) => SnapshotKind::Append,
        Some(OPTIMIZE) if entry.stamp().is_some() => SnapshotKind::Compact,
        _ if actions.adds.is_empty() && actions.removes.is_empty() => SnapshotKind::Metadata,
        _ => SnapshotKind::Compact,
    };
    let (rows, total_rows, metadata) = match Notes::of(&actions) {
        Some(notes) => (notes.rows, notes.total_rows, notes.metadata),
        None => {
            let rows = if removes {
                None
            } else {
                live_rows(actions.adds.iter().filter(|add| add.data_change))
            };
            (rows, rows.filter(|_| entry.id() == 0), BTreeMap::new())
        }
    };
    let is_our_start = entry.id() == 0 && is_ours(&actions);
    let mut summary = SnapshotInfo::new(entry.id(), kind, actions.time_ms());
    (summary.rows, summary.total_rows, summary.metadata) = (rows, total_rows, metadata);
    summary.is_foreign = entry.stamp().is_none() && !is_our_start;
    Ok(summary)
}

/// The rows in some files, if all their writers said.
pub(super) fn live_rows<'a>(
    adds: impl IntoIterator<Item = &'a std::sync::Arc<crate::codec::action::Add>>,
) -> Option<i64> {
    let mut counts = adds.into_iter().map(|add| crate::codec::file::live_row_count(add));
    counts.try_fold(0_i64, |sum, count| sum.checked_add_unsigned(count?))
}
