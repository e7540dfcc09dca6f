//! Routing by transforms, and files of an older partitioning.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, TimeUnit};
use lakelatch_core::v1::FileRecord;
use lakelatch_core::{DataFile, Datum, FormerPartition, Scope};

use super::support::{array, assert_fails, batch, put, read, store, structs, table, write};

#[tokio::test]
async fn rows_are_routed_by_transforms_and_keep_their_own_values() {
    let keys = ["day(ts)", "bucket(16, id)", "truncate(2, at.city)", "void(id)"];
    let (store, schema) =
        (store(), table("id BIGINT, ts TIMESTAMP(6), at ROW<city STRING>", &keys));
    let times = "2024-01-01T01:00:00|-|2024-01-01T23:00:00|2024-01-02T00:00:00";
    let cities = vec![("city", 0, array("Oslo|hidden|Osaka|Oslo", Arrow::Utf8))];
    let rows = batch(vec![
        ("id", 0, array("34|-|34|34", Arrow::Int64)),
        ("ts", 0, array(times, Arrow::Timestamp(TimeUnit::Microsecond, None))),
        ("at", 0, Arc::new(structs(cities, Some(&[true, false, true, true])))),
    ]);
    let mut found = Vec::new();
    for file in write(&store, &schema, &rows).await.unwrap() {
        let record = FileRecord::of(&file, &schema, schema.partitioner()).unwrap();
        let again = record.to_file(schema.partitioner()).unwrap();
        assert_eq!((&again.path, &again.partition), (&file.path, &file.partition));
        found.push(schema.partitioner().display(&file.partition));
        found.push(read(&store, &schema, &file).await.unwrap());
    }
    let expected = [
        "day(ts)=2024-01-01/bucket(16, id)=3/truncate(2, at.city)=Os/void(id)=null",
        "34 2024-01-01T01:00:00 {city: Oslo}; 34 2024-01-01T23:00:00 {city: Osaka}",
        "day(ts)=null/bucket(16, id)=null/truncate(2, at.city)=null/void(id)=null",
        "- - -",
        "day(ts)=2024-01-02/bucket(16, id)=3/truncate(2, at.city)=Os/void(id)=null",
        "34 2024-01-02T00:00:00 {city: Oslo}",
    ];
    assert_eq!(found, expected);
}

#[test]
fn the_source_of_a_transform_is_pinned() {
    let schema = table("id BIGINT, ts DATE, at ROW<zip INT>", &["month(ts)", "at.zip"]);
    let pinned = schema.fields().iter().map(|field| schema.pin_of(field).is_some());
    assert_eq!(Vec::from_iter(pinned), [false, true, true]);
    assert!(schema.partition_fields().is_empty());
}

fn former(file: DataFile, identity_values: Vec<(i32, Option<Datum>)>) -> DataFile {
    let former_partition = Some(Arc::new(FormerPartition { identity_values }));
    DataFile { partition: [None].into(), former_partition, ..file }
}

#[tokio::test]
async fn a_file_of_an_older_partitioning_gets_its_own_values_and_not_the_present_ones() {
    let columns = "city STRING, year BIGINT, at ROW<price DECIMAL(20, 2)>";
    let (store, schema) = (store(), table(columns, &["city"]));
    let file = put(&store, "f", vec![("city", 1, array("Oslo|Lima", Arrow::Utf8))]).await;
    let file =
        former(file, vec![(2, Some(Datum::Int(2024))), (4, Some(Datum::Decimal(-150))), (9, None)]);
    let expected = "Oslo 2024 {price: -1.50}; Lima 2024 {price: -1.50}";
    assert_eq!(read(&store, &schema, &file).await.unwrap(), expected);

    let record = FileRecord::of(&file, &schema, schema.partitioner()).unwrap();
    let record: FileRecord = serde_json::from_value(serde_json::json!(record)).unwrap();
    let again = record.to_file(schema.partitioner()).unwrap();
    assert_eq!((again.path, again.former_partition), (file.path, file.former_partition));
}

#[tokio::test]
async fn an_overwrite_of_some_partitions_refuses_a_file_of_an_older_partitioning() {
    let file = put(&store(), "f", vec![("city", 1, array("Oslo", Arrow::Utf8))]).await;
    let (old, mut nulls) = (former(file.clone(), Vec::new()), Scope::default());
    nulls.add([(0, None)].into());
    assert_fails(nulls.holds_file(&old), "compact the whole table first");
    assert_eq!(
        [Scope::all(), Scope::default()].map(|it| it.holds_file(&old)),
        [Ok(true), Ok(false)]
    );
    assert_eq!(nulls.holds_file(&DataFile { partition: [None].into(), ..file }), Ok(true));
}

#[tokio::test]
async fn an_old_snapshot_reads_a_partition_value_that_has_been_widened_since() {
    let (store, schema) = (store(), table("city STRING, year INT", &["city"]));
    let file = put(&store, "f", vec![("city", 1, array("Oslo", Arrow::Utf8))]).await;
    let of_year = |year| former(file.clone(), vec![(2, Some(Datum::BigInt(year)))]);
    assert_eq!(read(&store, &schema, &of_year(2024)).await.unwrap(), "Oslo 2024");
    assert_fails(read(&store, &schema, &of_year(1 << 40)).await, "do not fit");
}
