//! Writing and reading by field id.

use std::sync::Arc;

use crate::{read_file, read_with_row_ids};
use arrow::array::{ArrayRef, ListArray, MapArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, TimeUnit};
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::vector::Positions;
use lakelatch_core::{
    Capabilities, DataFile, Datum, DeletionVector, ErrorKind, FieldIds, FixedBytes,
};

use super::support::{
    array, assert_fails, batch, capabilities, collect, fields, parquet_schema, put, read, show,
    store, structs, table, table_of, table_with, write,
};

/// One list of all `values`.
pub(crate) fn list(values: ArrayRef) -> ArrayRef {
    let element = Arc::new(ArrowField::new("item", values.data_type().clone(), true));
    Arc::new(ListArray::new(element, OffsetBuffer::from_lengths([values.len()]), values, None))
}

const COLUMNS: &str = "t TIME(3), ns TIMESTAMP(9), u BYTES NOT NULL, \
                       grid ARRAY<ARRAY<TIME(3) NOT NULL>>, m MAP<STRING, BINARY(2) NOT NULL>";

fn ids() -> FieldIds {
    FieldIds {
        elements: [(4, 10), (10, 11)].into(),
        entries: [(5, (12, 13))].into(),
        fixed: [(3, FixedBytes::Uuid), (13, FixedBytes::Length(2))].into(),
        ..FieldIds::default()
    }
}

fn rows(fixed: &str) -> RecordBatch {
    let times = |text| array(text, Arrow::Time32(TimeUnit::Millisecond));
    let map = MapArray::new_from_strings(["k"].into_iter(), &array(fixed, Arrow::Binary), &[0, 1]);
    let nanos = Arrow::Timestamp(TimeUnit::Nanosecond, None);
    batch(vec![
        ("t", 0, times("12:30:00.001")),
        ("ns", 0, array("1969-12-31T23:59:59.999999999", nanos)),
        ("u", 0, array("0000000000000000", Arrow::Binary)),
        ("grid", 0, list(list(times("01:00:00|02:00:00")))),
        ("m", 0, Arc::new(map.unwrap())),
    ])
}

#[tokio::test]
async fn files_have_the_tables_ids_and_types_at_every_depth() {
    let (store, schema) = (store(), table_with(COLUMNS, &[], ids()));
    let file = write(&store, &schema, &rows("ab")).await.unwrap().remove(0);
    let expected = [
        "OPTIONAL INT64 t [1] (TIME(MICROS,false));",
        "OPTIONAL INT64 ns [2] (TIMESTAMP(NANOS,false));",
        "REQUIRED FIXED_LEN_BYTE_ARRAY (16) u [3] (UUID);",
        "OPTIONAL group grid [4] (LIST) {",
        "REPEATED group list {",
        "OPTIONAL group element [10] (LIST) {",
        "REPEATED group list {",
        "REQUIRED INT64 element [11] (TIME(MICROS,false));",
        "OPTIONAL group m [5] (MAP) {",
        "REPEATED group key_value {",
        "REQUIRED BYTE_ARRAY key [12] (STRING);",
        "REQUIRED FIXED_LEN_BYTE_ARRAY (2) value [13];",
    ];
    assert_eq!(parquet_schema(&store, &file).await, expected);
    assert_eq!(read(&store, &schema, &file).await.unwrap(), show(&rows("ab")));
    let stats = file.details.column_stats(&schema).unwrap();
    assert_eq!(stats[0].max, Some(Datum::Time(45_000_001)));
    assert_eq!(stats[1].min, Some(Datum::timestamp(-1, TimeUnit::Nanosecond)));
}

#[tokio::test]
async fn what_cannot_be_stored_so_is_refused() {
    let schema = table_with(COLUMNS, &[], ids());
    assert_fails(write(&store(), &schema, &rows("a")).await, "column \"m\": the value \"61\"");
    assert_fails(
        write(&store(), &table(COLUMNS, &[]), &rows("ab")).await,
        "no id for the elements",
    );
}

#[tokio::test]
async fn fields_are_found_by_id_and_promoted_whatever_schema_the_file_names() {
    let inner = vec![("gone", 99, array("x|y", Arrow::Utf8)), ("b", 5, array("1|-", Arrow::Int32))];
    let columns = vec![
        ("price", 2, array("1.5", Arrow::Float32)),
        ("count", 98, array("9", Arrow::Int32)),
        ("old", 1, array("7", Arrow::Int32)),
        ("sum", 3, array("1.25", Arrow::Decimal128(5, 2))),
        ("all", 4, list(Arc::new(structs(inner, None)))),
        ("day", 8, array("2024-01-02", Arrow::Date32)),
    ];
    let store = store();
    let file = put(&store, "f", columns).await;
    let initial_defaults =
        [(1, Datum::BigInt(0)), (6, Datum::String("new".into())), (9, Datum::Int(3))].into();
    let schema = table_with(
        "count BIGINT, price DOUBLE, sum DECIMAL(20, 2), all ARRAY<ROW<a BIGINT, b STRING, c INT>>, \
         day TIMESTAMP(6), added INT NOT NULL, blank INT",
        &[],
        FieldIds { initial_defaults, ..FieldIds::default() },
    );
    let named = table("count INT", &[]);
    let rows = read_file(store, &file, named, schema.clone(), &[0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(
        show(&collect(&schema, rows).await.unwrap()),
        "7 1.5 1.25 [{a: 1, b: new, c: -}, {a: -, b: new, c: -}] 2024-01-02T00:00:00 3 -"
    );
}

#[tokio::test]
async fn a_file_without_ids_is_read_by_the_name_mapping_or_refused() {
    let inner = vec![("postcode", 0, array("150", Arrow::Int32))];
    let columns = vec![
        ("key", 0, array("1", Arrow::Int32)),
        ("at", 0, Arc::new(structs(inner, None)) as ArrayRef),
        ("note", 0, array("dropped", Arrow::Utf8)),
    ];
    let store = store();
    let file = put(&store, "f", columns).await;
    let file = DataFile { partition: [Some(Datum::String("Oslo".into()))].into(), ..file };
    let names = [(1, &["id", "key"][..]), (2, &["at"]), (3, &["postcode"])];
    let names = Some(names.map(|(id, names)| (id, super::support::strings(names))).into());
    let columns = "id BIGINT, at ROW<zip INT>, note STRING, city STRING";
    let mapped = table_with(columns, &["city"], FieldIds { names, ..FieldIds::default() });
    assert_eq!(read(&store, &mapped, &file).await.unwrap(), "1 {zip: 150} - Oslo");
    assert_fails(read(&store, &table(columns, &["city"]), &file).await, "no name mapping");
}

#[tokio::test]
async fn what_would_be_read_wrongly_is_refused() {
    let (store, micros) = (store(), Arrow::Time64(TimeUnit::Microsecond));
    let file = put(&store, "fine", vec![("t", 1, array("12:00:00.000001", micros))]).await;
    let error = read(&store, &table("t TIME(3)", &[]), &file).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("only milliseconds"), "{error}");

    let inner = Arc::new(structs(vec![("zip", 0, array("1", Arrow::Int32))], None));
    let file = put(&store, "half", vec![("at", 1, inner)]).await;
    assert_fails(read(&store, &table("at ROW<zip INT>", &[]), &file).await, "none for the fields");
}

#[tokio::test]
async fn rows_keep_their_lineage_when_they_are_copied() {
    let long = |id, name| Field::new(id, name, DataType::nullable(TypeKind::BigInt));
    let lineage = [long(2_147_483_540, "_row_id"), long(2_147_483_539, "_last_updated")];
    let can = Capabilities { row_id_fields: Some(lineage), ..capabilities(FieldIds::default()) };
    let (store, schema) = (store(), table_of(fields("s STRING"), &[], can));
    let columns = vec![
        ("s", 1, array("a|b|c", Arrow::Utf8)),
        ("renamed", 2_147_483_540, array("7|-|-", Arrow::Int64)),
    ];
    let without_ids = put(&store, "f", columns).await;
    let file = DataFile {
        first_row_id: Some(100),
        min_sequence_number: 5,
        deletes: Some(DeletionVector::inline(&Positions::from([1]))),
        ..without_ids.clone()
    };
    let with_ids = Arc::new(schema.with_row_ids());
    let lineage_of = async |file: DataFile| {
        let all = 0..file.live_rows();
        collect(&with_ids, read_with_row_ids(store.clone(), file, &schema, all)).await.unwrap()
    };
    let rows = lineage_of(file).await;
    assert_eq!(show(&rows), "a 7 5; c 102 5");
    let copy = write(&store, &with_ids, &rows).await.unwrap().remove(0);
    assert_eq!(read(&store, &schema, &copy).await.unwrap(), "a; c");
    let copy = DataFile { first_row_id: Some(200), min_sequence_number: 9, ..copy };
    assert_eq!(lineage_of(copy).await, rows);
    assert_eq!(show(&lineage_of(without_ids).await), "a 7 -; b - -; c - -");
}
