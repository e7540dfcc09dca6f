//! Manifests and their lists.

use std::sync::Arc;

use lakelatch_avro::{Codec, ContainerWriter, Writer};
use lakelatch_core::{ColumnStats, Datum, FileDetails, FileStats};
use serde_json::json;

use super::assert_refused;
use super::table::Table;
use crate::codec::manifest::{self, Content, ContentFile, Entry, Manifest, Status};

/// A table with a partition of each type, whose head has one file with values and one with nulls.
pub(crate) async fn every_type() -> (Table, Vec<Option<Datum>>) {
    let columns = "a BOOLEAN, b BIGINT, c FLOAT, d DOUBLE, e DECIMAL(11, 2), f DATE, g TIME(3), \
        h TIMESTAMP(9), `1 é` STRING, j BYTES";
    let keys = ["a", "b", "c", "d", "e", "f", "g", "h", "1 é", "j", "hour(h)", "bucket(4, b)"];
    let mut table = Table::new(columns, &keys, super::table::V3);
    let values = [
        Datum::Boolean(true),
        Datum::BigInt(i64::MIN),
        Datum::Float(f32::NAN),
        Datum::Double(-0.0),
        Datum::Decimal(-1420),
        Datum::Date(-1),
        Datum::Time(5),
        Datum::Timestamp { millis: -3, nanos: 7 },
        Datum::String(String::new()),
        Datum::Bytes(vec![0xff]),
        Datum::Int(-1),
        Datum::Int(3),
    ];
    let values = Vec::from(values.map(Some));
    let (mut full, mut nulls) = (table.file("full", &[]), table.file("nulls", &[]));
    (full.partition, nulls.partition) = (values.clone().into(), vec![None; keys.len()].into());
    let columns = (1..=10).zip(&values).map(|(field_id, value)| ColumnStats {
        field_id,
        min: value.clone(),
        max: value.clone(),
        null_count: Some(0),
    });
    full.details = Arc::new(FileStats { columns: columns.collect(), ..FileStats::default() });
    table.append(vec![full, nulls]).await;
    (table, values)
}

#[tokio::test]
async fn partitions_and_bounds_of_every_type_are_read_back() {
    let (table, mut values) = every_type().await;
    let live = table.live().await;
    assert_eq!(*live[0].partition, values);
    assert!(live[1].partition.iter().all(Option::is_none));
    let stats = live[0].details.column_stats(&table.schema()).unwrap();
    // NaN is no bound.
    values[2] = None;
    assert_eq!(Vec::from_iter(stats.iter().map(|it| it.max.clone())), values[..10]);
    let summaries = table.manifests().await.remove(0).partitions.unwrap();
    assert!(summaries.iter().all(|summary| summary.contains_null));
    assert_eq!((summaries[2].contains_nan, &summaries[2].lower_bound), (Some(true), &None));
    assert_eq!(summaries[4].upper_bound, Some(vec![0xfa, 0x74]));
}

#[tokio::test]
async fn a_summary_has_the_lowest_and_the_highest_partition() {
    let mut table = Table::new("p INT", &["p"], &[]);
    table.append([3, -1, 256, 4].map(|p| table.file(&p.to_string(), &[p])).into()).await;
    let summary = table.manifests().await.remove(0).partitions.unwrap().remove(0);
    assert_eq!(
        (summary.lower_bound, summary.upper_bound),
        (Some(vec![0xff; 4]), Some(vec![0, 1, 0, 0]))
    );
    assert!(!summary.contains_null);
}

#[test]
fn bounds_of_floats_count_only_if_the_file_has_no_nan() {
    let schema = Table::new("v DOUBLE", &[], &[]).schema();
    let upper_bounds = vec![(1, 2.0_f64.to_le_bytes().into())];
    let max = |nan_counts| {
        let file = ContentFile {
            upper_bounds: upper_bounds.clone(),
            nan_counts,
            ..ContentFile::default()
        };
        file.column_stats(&schema).unwrap().pop().and_then(|stats| stats.max)
    };
    assert_eq!(
        [vec![], vec![(1, 3)], vec![(1, 0)]].map(max),
        [None, None, Some(Datum::Double(2.0))]
    );
}

#[test]
fn entries_inherit_sequence_numbers_and_row_ids() {
    let entry = |status, first_row_id, rows| Entry {
        status,
        sequence_number: (status != Status::Added).then_some(2),
        first_row_id,
        file: ContentFile { rows, ..ContentFile::default() }.into(),
        ..Entry::default()
    };
    let entries = [
        entry(Status::Existing, Some(800), 25),
        entry(Status::Deleted, None, 7),
        entry(Status::Added, None, 50),
        entry(Status::Added, None, 50),
    ];
    let listed = Manifest { sequence_number: 5, first_row_id: Some(1000), ..Manifest::default() };
    let live = manifest::live_entries(&listed, &entries).unwrap();
    let facts: Vec<_> = live.iter().map(|it| (it.sequence_number, it.first_row_id)).collect();
    assert_eq!(facts, [(Some(2), Some(800)), (Some(5), Some(1000)), (Some(5), Some(1050))]);
    let ageless = Entry { status: Status::Existing, ..Entry::default() };
    assert_refused(manifest::live_entries(&listed, &[ageless]), "no sequence number");
    let deletes = Manifest { content: Content::Deletes, ..listed };
    assert_refused(manifest::live_entries(&deletes, &entries), "another kind");
}

#[test]
fn a_list_of_version_1_is_read_by_ids_whatever_its_names_and_order() {
    let field = |id: i32, kind| json!({"name": format!("f{id}"), "type": kind, "field-id": id});
    let fields = [
        field(503, json!(["null", "long"])),
        field(9999, json!("double")),
        field(500, json!("string")),
        field(501, json!("long")),
        field(502, json!("int")),
        field(504, json!(["null", "int"])),
    ];
    let schema = json!({"type": "record", "name": "r", "fields": fields}).to_string();
    let mut file = ContainerWriter::with_metadata(&schema, Codec::Deflate, &[]);
    let record = |out: &mut Writer| {
        out.optional(Some(77), Writer::number);
        out.fixed([0; 8]);
        out.bytes("m");
        out.number(10);
        out.number(2);
        out.optional(None::<i32>, Writer::number);
    };
    file.record(record).unwrap();
    let expected = Manifest {
        path: "m".into(),
        length: 10,
        spec_id: 2,
        added_snapshot_id: 77,
        ..Manifest::default()
    };
    assert_eq!(manifest::decode_list(&file.finish().unwrap()).unwrap(), [expected]);
}
