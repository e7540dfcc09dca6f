//! The metadata file, and updates to it.

use std::io::Write;

use serde_json::json;

use super::assert_refused;
use super::table::{V3, current, edited, first, spec};
use crate::codec::create;
use crate::codec::metadata::{Metadata, RefKind, Snapshot, SnapshotRef};
use crate::codec::update::{Requirement, Update};

fn new(options: &[(&str, &str)]) -> Metadata {
    first(&spec("v INT", &[], options)).unwrap()
}

fn snapshot(number: i64) -> Snapshot {
    Snapshot {
        snapshot_id: 100 + number,
        sequence_number: number,
        timestamp_ms: 2000 + number,
        ..Snapshot::default()
    }
}

fn commit(metadata: &Metadata, snapshot: Snapshot) -> Option<Metadata> {
    let (id, location) = (snapshot.snapshot_id, format!("v{}", metadata.last_sequence_number));
    let updates =
        [Update::AddSnapshot { snapshot: snapshot.into() }, Update::move_main(metadata, id)];
    metadata.apply(&Requirement::unchanged(metadata), &updates, &location, 0).unwrap()
}

#[test]
fn unknown_members_survive_a_commit_and_gzip_is_read() {
    let metadata = edited(&commit(&new(&[]), snapshot(1)).unwrap(), |json| {
        json["future"] = json!({"a": [1]});
        json["snapshots"][0]["key-id"] = "k".into();
        json["refs"]["main"]["min-snapshots-to-keep"] = 7.into();
        json["statistics"] = json!(null);
    });
    let after = commit(&metadata, snapshot(2)).unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&after.encode().unwrap()).unwrap();
    assert_eq!(Metadata::decode(&gzip.finish().unwrap()).unwrap(), after);
    let json = json!(after);
    assert_eq!(
        (&json["future"]["a"][0], &json["snapshots"][0]["key-id"]),
        (&1.into(), &"k".into())
    );
    assert_eq!(
        json["refs"]["main"],
        json!({"snapshot-id": 102, "type": "branch", "min-snapshots-to-keep": 7})
    );
}

#[test]
fn version_1_is_read_and_refused_for_writing_and_version_4_is_refused() {
    let json = json!({
        "format-version": 1, "location": "/t", "last-updated-ms": 1, "last-column-id": 1,
        "schema": {"type": "struct", "fields": [{"id": 1, "name": "v", "required": true, "type": "long"}]},
        "partition-spec": [{"name": "v_bucket", "transform": "bucket[4]", "source-id": 1}],
        "current-snapshot-id": 5,
        "snapshots": [{"snapshot-id": 5, "timestamp-ms": 1, "manifest-list": "/t/l"}],
    });
    let metadata = Metadata::decode(json.to_string().as_bytes()).unwrap();
    assert_eq!(
        (metadata.main().unwrap().snapshot_id, metadata.spec(0).unwrap().fields[0].field_id),
        (5, 1000)
    );
    let schema = current(&metadata).unwrap();
    assert_eq!(
        (schema.check_readable(), schema.partition_keys()),
        (Ok(()), &["bucket(4, v)".to_owned()][..])
    );
    assert_refused(schema.check_writable(), "('format-version' = '2')");
    assert_refused(metadata.apply(&[], &[], "", 0), "format version 1");
    assert_refused(Metadata::decode(br#"{"format-version": 4}"#), "format version 4");
}

#[test]
fn a_commit_loses_to_a_moved_branch_a_taken_number_or_taken_row_ids() {
    let (empty, one) = (new(&[]), commit(&new(&[]), snapshot(1)).unwrap());
    assert_eq!(one.apply(&Requirement::unchanged(&empty), &[], "", 0), Ok(None));
    assert_eq!(commit(&one, Snapshot { snapshot_id: 7, ..snapshot(1) }), None);
    let with_rows = |number, first| Snapshot {
        first_row_id: Some(first),
        added_rows: Some(5),
        ..snapshot(number)
    };
    let one = commit(&new(V3), with_rows(1, 0)).unwrap();
    assert_eq!(commit(&one, with_rows(2, 4)), None);
    assert_eq!(commit(&one, with_rows(2, 5)).unwrap().next_row_id, Some(10));
}

#[test]
fn logs_are_bounded_and_have_no_gaps() {
    let start = new(&[("write.metadata.previous-versions-max", "2")]);
    let mut metadata =
        (1..=4).fold(start, |metadata, number| commit(&metadata, snapshot(number)).unwrap());
    let files: Vec<_> =
        metadata.metadata_log.iter().map(|it| (&*it.metadata_file, it.timestamp_ms)).collect();
    assert_eq!(files, [("v2", 2002), ("v3", 2003)]);
    let tag = SnapshotRef { kind: RefKind::Tag, ..SnapshotRef::branch(102) };
    let updates = [
        Update::SetSnapshotRef { ref_name: "tag".into(), reference: tag },
        Update::RemoveSnapshots { snapshot_ids: vec![102] },
        Update::move_main(&metadata, 103),
    ];
    metadata = metadata.apply(&[], &updates, "v4", 3000).unwrap().unwrap();
    let moves: Vec<_> =
        metadata.snapshot_log.iter().map(|it| (it.snapshot_id, it.timestamp_ms)).collect();
    assert_eq!(moves, [(103, 2003), (104, 2004), (103, 3000)]);
    assert_eq!(
        (metadata.refs.len(), metadata.snapshots.len(), metadata.last_sequence_number),
        (1, 3, 4)
    );
}

#[test]
fn requests_are_spelled_as_in_the_rest_protocol() {
    let metadata = new(V3);
    let ref_is_absent =
        json!({"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": null});
    assert_eq!(json!(Requirement::unchanged(&metadata))[1], ref_is_absent);
    let updates = [
        Update::AddSnapshot { snapshot: snapshot(1).into() },
        Update::move_main(&metadata, 101),
        Update::RemoveSnapshots { snapshot_ids: vec![1] },
        Update::SetCurrentSchema { schema_id: -1 },
    ];
    let expected = json!([
        {"action": "add-snapshot", "snapshot": {"snapshot-id": 101, "sequence-number": 1, "timestamp-ms": 2001}},
        {"action": "set-snapshot-ref", "ref-name": "main", "snapshot-id": 101, "type": "branch"},
        {"action": "remove-snapshots", "snapshot-ids": [1]},
        {"action": "set-current-schema", "schema-id": -1},
    ]);
    assert_eq!(json!(updates), expected);
    assert_eq!(serde_json::from_value::<Vec<Update>>(expected).unwrap(), updates);
    let body = create::request(&metadata, "t");
    assert_eq!(
        (&body["properties"], &body["schema"]["type"]),
        (&json!({"format-version": "3"}), &"struct".into())
    );
}
