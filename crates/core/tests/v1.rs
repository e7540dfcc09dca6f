//! The encodings that version 1 froze.

#![cfg(test)]

use lakelatch_core::v1::FileRecord;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// A file of three rows, appended to a table without partitions.
fn appended() -> Value {
    let file = json!({
        "name": "f", "size": 9, "rows": 3, "schema_id": 0, "created_ms": 5, "delete_row_count": 0,
        "source": "append",
    });
    let partition = "AAAAAAAAAAAAAAAA";
    json!({"kind": "add", "partition": partition, "bucket": 0, "total_buckets": -1, "file": file})
}

#[test]
fn a_record_is_pinned() {
    let record: FileRecord = serde_json::from_value(appended()).unwrap();
    assert_eq!((record.file.name.as_str(), record.file.size, record.file.rows), ("f", 9, 3));
    assert_eq!(json!(record), appended());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_round_trip_through_serde(
        bytes in prop::array::uniform5(vec(any::<u8>(), 0..9)),
        counts in prop::option::of(vec(any::<Option<i64>>(), 0..4)),
        numbers: (i32, i32, i32, i64, i64, Option<i64>, Option<i64>),
        names in prop::array::uniform2(prop::option::of(vec(".{0,4}", 0..3))),
        path in prop::option::of(".{0,4}"),
    ) {
        let mut record: FileRecord = serde_json::from_value(appended()).unwrap();
        let FileRecord { partition, bucket, total_buckets, file, .. } = &mut record;
        let stats = &mut file.value_stats;
        [*partition, file.min_key, file.max_key, stats.min_values, stats.max_values] = bytes;
        stats.null_counts = counts;
        file.key_stats = stats.clone();
        (*bucket, *total_buckets, file.level, file.min_sequence_number, file.max_sequence_number, file.created_ms, file.first_row_id) = numbers;
        [file.value_stats_columns, file.write_columns] = names;
        file.external_path = path;
        prop_assert_eq!(serde_json::from_value::<FileRecord>(json!(record)).unwrap(), record);
    }
}
