//! Snapshot, tag and consumer files.

use std::collections::BTreeMap;

use lakelatch_core::{CodecResult, check_file_name, corrupt, quote, unsupported};
use serde::{Deserialize, Serialize};

use crate::codec::from_json;

const VERSION: u32 = 3;

/// What a commit did.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum CommitKind {
    /// It added rows.
    Append,
    /// It rewrote files without changing the rows.
    Compact,
    /// It replaced or removed rows.
    Overwrite,
    /// It stored statistics.
    Analyze,
}

/// One version of a table. Fields that are not listed here are ignored.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SnapshotFile {
    /// The format's version; the oldest snapshots have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    /// The number in the file's name, from 1. A rollback frees it for reuse.
    pub id: u64,
    /// Random for each snapshot; older writers leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// The schema that was current at the commit.
    pub schema_id: u64,
    /// The list of the manifests of all earlier commits.
    pub base_manifest_list: String,
    /// That list's size in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_manifest_list_size: Option<u64>,
    /// The list of this commit's manifests.
    pub delta_manifest_list: String,
    /// That list's size in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta_manifest_list_size: Option<u64>,
    /// The list of this commit's changelog manifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changelog_manifest_list: Option<String>,
    /// That list's size in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changelog_manifest_list_size: Option<u64>,
    /// The manifest of the table's index files. The next snapshot must carry it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_manifest: Option<String>,
    /// Who committed.
    pub commit_user: String,
    /// The software that committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_version: Option<String>,
    /// The user's number for the commit; `i64::MAX` for a batch.
    pub commit_identifier: i64,
    /// What the commit did.
    pub commit_kind: CommitKind,
    /// When, in milliseconds since 1970; 0 if the writer did not say.
    #[serde(default)]
    pub time_millis: i64,
    /// Offsets in an external log, from old releases. The next snapshot must carry them on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_offsets: Option<BTreeMap<String, i64>>,
    /// The rows in all live files. Old snapshots lack it; pypaimon needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_record_count: Option<i64>,
    /// Rows added less rows deleted. Old snapshots lack it; pypaimon needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta_record_count: Option<i64>,
    /// The rows in this commit's changelog.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changelog_record_count: Option<i64>,
    /// The stream's watermark. The next snapshot must carry it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<i64>,
    /// The file of table statistics. The next snapshot carries it on, unless the schema changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statistics: Option<String>,
    /// The committer's own metadata.
    #[serde(default, deserialize_with = "properties", skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
    /// The next free row id, under row tracking. The next snapshot must carry it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    /// The statement behind the commit. Java rejects any name that it does not know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
}

impl SnapshotFile {
    /// A batch commit's snapshot with counts of zero and nothing optional; set the rest on it.
    pub fn new(
        id: u64,
        schema_id: u64,
        base_manifest_list: impl Into<String>,
        delta_manifest_list: impl Into<String>,
        commit_user: impl Into<String>,
        commit_kind: CommitKind,
        time_millis: i64,
    ) -> Self {
        Self {
            version: Some(VERSION),
            id,
            uuid: None,
            schema_id,
            base_manifest_list: base_manifest_list.into(),
            base_manifest_list_size: None,
            delta_manifest_list: delta_manifest_list.into(),
            delta_manifest_list_size: None,
            changelog_manifest_list: None,
            changelog_manifest_list_size: None,
            index_manifest: None,
            commit_user: commit_user.into(),
            writer_version: None,
            commit_identifier: i64::MAX,
            commit_kind,
            time_millis,
            log_offsets: None,
            total_record_count: Some(0),
            delta_record_count: Some(0),
            changelog_record_count: None,
            watermark: None,
            statistics: None,
            properties: BTreeMap::new(),
            next_row_id: None,
            operation: None,
        }
    }

    /// Reads a snapshot file, or the snapshot in a tag file.
    pub fn decode(bytes: &[u8]) -> CodecResult<Self> {
        let snapshot: Self = from_json(bytes, "snapshot file")
            .or_else(|damage| check_known(bytes).and(Err(damage)))?;
        check_version(snapshot.version)?;
        if snapshot.id == 0 || i64::try_from(snapshot.id).is_err() {
            return Err(corrupt!("{} is not a valid snapshot id", snapshot.id));
        }
        [&snapshot.base_manifest_list, &snapshot.delta_manifest_list]
            .into_iter()
            .chain(&snapshot.changelog_manifest_list)
            .chain(&snapshot.index_manifest)
            .chain(&snapshot.statistics)
            .try_for_each(|name| check_file_name(name))?;
        Ok(snapshot)
    }

    /// The snapshot file.
    #[expect(clippy::expect_used, reason = "numbers, text and maps keyed by text always serialize")]
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a snapshot is plain JSON")
    }
}

fn check_version(version: Option<u32>) -> CodecResult<()> {
    match version.filter(|&version| version > VERSION) {
        Some(version) => Err(unsupported!("snapshot files of version {version}")),
        None => Ok(()),
    }
}

/// Refuses by name a file that does not decode because a newer Paimon wrote it.
fn check_known(bytes: &[u8]) -> CodecResult<()> {
    let Ok(json) = serde_json::from_slice::<serde_json::Value>(bytes) else { return Ok(()) };
    check_version(json["version"].as_u64().and_then(|version| version.try_into().ok()))?;
    let kind = &json["commitKind"];
    let is_name = |text: &&str| text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    match kind.as_str().filter(is_name).filter(|_| CommitKind::deserialize(kind).is_err()) {
        Some(name) => Err(unsupported!("commits of the kind {}", quote(name))),
        None => Ok(()),
    }
}

/// pypaimon stores a property as it was given, so values that are not text occur.
fn properties<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    Ok(crate::codec::schema::values_as_text(Option::deserialize(from)?.unwrap_or_default()))
}

/// A streaming reader's position. Paimon expires no snapshot from there on.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Consumer {
    /// The first snapshot that the reader has not consumed.
    pub next_snapshot: u64,
}

impl Consumer {
    /// Reads a consumer file.
    pub fn decode(bytes: &[u8]) -> CodecResult<Self> {
        from_json(bytes, "consumer file")
    }
}
