//! Snapshot, tag and consumer files, and where they lie.

use lakelatch_core::CodecError::{Corrupt, Invalid, Unsupported};
use lakelatch_core::CodecResult;
use lakelatch_paimon::codec::layout::{self, Layout};
use lakelatch_paimon::codec::snapshot::{CommitKind, Consumer, SnapshotFile};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

pub(crate) fn snapshot() -> SnapshotFile {
    SnapshotFile::new(2, 1, "base", "delta", "me", CommitKind::Append, 5)
}

fn stored_with(changes: Value) -> CodecResult<SnapshotFile> {
    let mut json: serde_json::Map<_, _> = serde_json::from_slice(&snapshot().encode()).unwrap();
    json.extend(changes.as_object().unwrap().clone());
    SnapshotFile::decode(&serde_json::to_vec(&json).unwrap())
}

#[test]
fn the_eleven_required_fields_are_written() {
    let expected = json!({
        "version": 3, "id": 2, "schemaId": 1, "baseManifestList": "base",
        "deltaManifestList": "delta", "commitUser": "me", "commitIdentifier": i64::MAX,
        "commitKind": "APPEND", "timeMillis": 5, "totalRecordCount": 0, "deltaRecordCount": 0,
    });
    assert_eq!(serde_json::from_slice::<Value>(&snapshot().encode()).unwrap(), expected);
}

#[test]
fn optional_fields_survive_a_copy() {
    let optional = json!({
        "uuid": "u", "writerVersion": "w", "baseManifestListSize": 1, "deltaManifestListSize": 2,
        "changelogManifestList": "c", "changelogManifestListSize": 3, "changelogRecordCount": 4,
        "indexManifest": "i", "watermark": i64::MIN, "statistics": "s", "properties": {"k": "v"},
        "nextRowId": 6, "operation": "MERGE", "logOffsets": {"0": 7},
    });
    let copy: Value =
        serde_json::from_slice(&stored_with(optional.clone()).unwrap().encode()).unwrap();
    for (key, value) in optional.as_object().unwrap() {
        assert_eq!(&copy[key], value, "{key}");
    }
}

#[test]
fn tags_old_snapshots_and_loose_properties_are_read() {
    let tag = json!({"tagCreateTime": [2024, 1, 2], "tagTimeRetained": 5.0, "properties": null});
    assert_eq!(stored_with(tag).unwrap(), snapshot());
    assert_eq!(stored_with(json!({"properties": {"n": 1}})).unwrap().properties["n"], "1");
    let old = br#"{"id":1,"schemaId":0,"baseManifestList":"b","deltaManifestList":"d",
        "commitUser":"u","commitIdentifier":0,"commitKind":"COMPACT"}"#;
    let old = SnapshotFile::decode(old).unwrap();
    assert_eq!((old.commit_kind, old.total_record_count), (CommitKind::Compact, None));
    assert_eq!(Consumer::decode(br#"{"nextSnapshot":4}"#).unwrap().next_snapshot, 4);
}

#[test]
fn bad_snapshots_are_refused() {
    refused(SnapshotFile::decode(b""), Corrupt, "snapshot file");
    refused(stored_with(json!({"version": 4})), Unsupported, "version 4");
    refused(stored_with(json!({"id": u64::MAX})), Corrupt, "snapshot id");
    refused(stored_with(json!({"deltaManifestList": "../x"})), Corrupt, "bare file name");
    refused(stored_with(json!({"commitKind": "\u{1b}c"})), Corrupt, "`?c`");
}

#[test]
fn paths_and_names() {
    assert_eq!(Layout::branch("main").unwrap().snapshot(3), "snapshot/snapshot-3");
    let branch = Layout::branch("dev").unwrap();
    assert_eq!(branch.schema(0), "branch/branch-dev/schema/schema-0");
    assert_eq!(branch.latest_hint(), "branch/branch-dev/snapshot/LATEST");
    assert_eq!(branch.tag("v1").unwrap(), "branch/branch-dev/tag/tag-v1");
    for name in ["", " ", "..", "a/b", "a\n", "12"] {
        refused(Layout::branch(name), Invalid, "branch");
    }
    assert_eq!(
        (layout::snapshot_id("snapshot-12"), layout::schema_id("schema-0")),
        (Some(12), Some(0))
    );
    for id in ["", "0", "02", "+2", "-2", "2#1", "9223372036854775808"] {
        assert_eq!(layout::snapshot_id(&format!("snapshot-{id}")), None);
    }
    assert_eq!(layout::decode_hint(&layout::encode_hint(7)), Some(7));
    assert_eq!((layout::decode_hint(b"7\n"), layout::decode_hint(b"\xff")), (Some(7), None));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn snapshots_round_trip(
        user in "(?s).*",
        numbers: (i64, Option<i64>, Option<i64>),
        properties in prop::collection::btree_map("(?s).*", "(?s).*", 0..4),
    ) {
        let mut snapshot = snapshot();
        (snapshot.commit_user, snapshot.properties) = (user, properties);
        (snapshot.commit_identifier, snapshot.watermark, snapshot.total_record_count) = numbers;
        prop_assert_eq!(SnapshotFile::decode(&snapshot.encode()).unwrap(), snapshot);
    }
}
