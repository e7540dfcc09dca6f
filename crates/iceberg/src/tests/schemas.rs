//! Creating, describing and altering a table.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Fields};
use lakelatch_core::types::{DataType, display_fields, fields_from_arrow};
use lakelatch_core::{Compression, Datum, Options, Result, SchemaChange, StatsMode, TableSpec};
use serde_json::{Value, json};

use super::assert_refused;
use super::table::{V3, current, edited, first, spec};
use crate::codec::metadata::Metadata;
use crate::codec::schema::{self, NAME_MAPPING};

fn alter(metadata: &Metadata, change: SchemaChange) -> Result<Metadata> {
    let changed = change.apply(&current(metadata)?, 0)?.unwrap();
    Ok(metadata.apply(&[], &schema::next(metadata, &changed)?, "", 0)?.unwrap())
}

fn typed(name: &str, sql: &str) -> Vec<(String, DataType)> {
    vec![(name.into(), sql.parse().unwrap())]
}

fn with_column(column: Value) -> Metadata {
    edited(&first(&spec("v INT", &[], V3)).unwrap(), |json| {
        json["schemas"][0]["fields"].as_array_mut().unwrap().push(column);
    })
}

#[test]
fn a_new_table_is_numbered_and_named_as_java_does_it() {
    let columns =
        "m MAP<STRING, ARRAY<TINYINT>>, r ROW<ts TIMESTAMP(9)>, id BIGINT NOT NULL, id_bucket INT";
    let metadata =
        first(&spec(columns, &["day(r.ts)", "bucket(16, id)", "id_bucket"], &[])).unwrap();
    let schema = current(&metadata).unwrap();
    let widened = "m MAP<STRING NOT NULL, ARRAY<INT>>, r ROW<ts TIMESTAMP(6)>, id BIGINT NOT NULL, id_bucket INT";
    assert_eq!(display_fields(schema.fields()), widened);
    let ids = schema.capabilities().field_ids.as_ref().unwrap();
    assert_eq!((ids.entries[&1], ids.elements[&6], metadata.last_column_id), ((5, 6), 7, 8));
    let day = json!({"name": "r.ts_day", "transform": "day", "source-id": 8, "field-id": 1000});
    assert_eq!(
        (json!(metadata.spec(0).unwrap().fields[0]), metadata.last_partition_id),
        (day, 1002)
    );
    let folder =
        schema.partitioner().new_folder(&[Some(Datum::Date(1)), Some(Datum::Int(7)), None], 0);
    let expected = "data/r.ts_day=1970-01-02/id_bucket_=7/id_bucket=__HIVE_DEFAULT_PARTITION__";
    assert_eq!(folder.unwrap().as_str(), expected);
}

#[test]
fn what_iceberg_lacks_is_refused_when_a_table_is_created() {
    let keyed = TableSpec { primary_key: vec!["v".into()], ..spec("v INT", &[], &[]) };
    assert_refused(first(&keyed), "a primary key");
    assert_refused(first(&spec("v CHAR(3)", &[], &[])), "use STRING");
    assert_refused(first(&spec("_row_id INT", &[], V3)), "rename the table's");
    let options = [
        (("format-version", "1"), "2 or 3"),
        (("target-file-sise", "1"), "did you mean \"target-file-size\""),
        (("file.compression", "rar"), "zstd"),
        (("write.data.path", "/x"), "inside the table's location"),
        (("lakelatch.stamp", "x"), "on an Iceberg table"),
    ];
    for (option, words) in options {
        assert_refused(first(&spec("v INT", &[], &[option])), words);
    }
}

#[test]
fn declared_arrow_types_come_back() {
    let pixels = Arrow::FixedSizeList(Arc::new(ArrowField::new("item", Arrow::UInt8, true)), 3);
    let uuid = [("ARROW:extension:name", "arrow.uuid"), ("ARROW:extension:metadata", "")];
    let given = Fields::from(vec![
        ArrowField::new("pixels", pixels, true),
        ArrowField::new("id", Arrow::FixedSizeBinary(16), false).with_metadata(uuid),
        ArrowField::new("hash", Arrow::FixedSizeBinary(4), true),
    ]);
    let table = TableSpec { fields: fields_from_arrow(&given).unwrap(), ..TableSpec::default() };
    let metadata = first(&table).unwrap();
    let stored = &metadata.schemas[0].fields;
    assert_eq!(
        [&stored[0]["type"]["element"], &stored[1]["type"], &stored[2]["type"]],
        ["int", "uuid", "fixed[4]"]
    );
    assert_eq!(metadata.properties.len(), 1);
    let by = |key: &str| first(&TableSpec { partition_keys: vec![key.into()], ..table.clone() });
    assert_refused(by("hash"), "\"hash\" of the type fixed[4]");
    assert!(by("bucket(2, hash)").and(by("id")).is_ok());
    assert_eq!(*current(&metadata).unwrap().to_declared_arrow().fields(), given);
}

#[test]
fn icebergs_properties_stand_for_our_options_and_the_stamp_is_none() {
    let options = [
        ("write.parquet.compression-codec", "gzip"),
        ("write.parquet.compression-level", "0"),
        ("write.target-file-size-bytes", "1000"),
        ("write.metadata.metrics.column.v", "counts"),
    ];
    let mut metadata = first(&spec("v INT", &[], &options)).unwrap();
    let schema = current(&metadata).unwrap();
    assert_eq!(schema.options().file_compression(), Ok(Compression::Gzip));
    assert_eq!(schema.options().stats_mode("v"), Ok(StatsMode::Counts));
    assert_eq!(schema.options().target_file_size(), Ok(1000));
    metadata.properties.insert("lakelatch.stamp".into(), "x".into());
    assert_eq!(current(&metadata).unwrap(), schema);
    let handle = |key: &str| Options([(key.into(), "5".into())].into());
    let overridden = schema::describe(&metadata, 0, &handle("target-file-size")).unwrap();
    assert_eq!(overridden.options().target_file_size(), Ok(5));
    assert_refused(schema::check_handle_options(&schema, &handle("write.x")), "does nothing");
}

#[test]
fn columns_that_would_be_read_or_written_wrongly_are_refused_by_name() {
    let column = |kind: &str| json!({"id": 2, "name": "c", "required": false, "type": kind});
    assert_refused(
        current(&with_column(column("variant"))),
        "column \"c\": Iceberg's type \"variant\"",
    );
    assert_refused(
        current(&with_column(json!({"id": 1, "name": "c", "type": "int"}))),
        "no id of its own",
    );
    assert_eq!(
        current(&with_column(column("unknown"))).unwrap().capabilities().void_columns,
        ["c"]
    );
    let mut defaulted = column("int");
    defaulted["write-default"] = 1.into();
    assert_refused(current(&with_column(defaulted)).unwrap().check_writable(), "has a default");
    let zorder = edited(&with_column(column("int")), |json| {
        json["partition-specs"][0]["fields"] =
            json!([{"name": "z", "transform": "zorder", "source-ids": [1, 2], "field-id": 1000}]);
    });
    assert_eq!(current(&zorder).unwrap().check_readable(), Ok(()));
    assert_refused(current(&zorder).unwrap().check_writable(), "\"zorder\"");
}

#[test]
fn initial_defaults_are_read_as_the_spec_spells_them() {
    let instant = Datum::Timestamp { millis: 1_510_871_468_123, nanos: 456_000 };
    let default = |kind: &str, value: Value| {
        let schema = current(&with_column(
            json!({"id": 2, "name": "c", "type": kind, "initial-default": value}),
        ));
        schema.map(|it| it.capabilities().field_ids.as_ref().unwrap().initial_defaults[&2].clone())
    };
    assert_eq!(default("boolean", json!(true)), Ok(Datum::Boolean(true)));
    assert_eq!(default("decimal(9,2)", json!("14.20")), Ok(Datum::Decimal(1420)));
    assert_eq!(default("timestamptz", json!("2017-11-16T22:31:08.123456+00:00")), Ok(instant));
    assert_eq!(default("fixed[2]", json!("00FF")), Ok(Datum::Bytes(vec![0, 255])));
    assert_refused(default("time", json!("22:31:08.123456")), "the initial default");
}

#[test]
fn an_alteration_keeps_ids_and_never_gives_one_twice() {
    let mut before =
        first(&spec("a INT, b STRING, r ROW<x FLOAT>", &[], &[("comment", "c")])).unwrap();
    let mapping = schema::name_mapping(&before.properties, &before.schemas[0]).unwrap();
    before.properties.insert(NAME_MAPPING.into(), mapping);
    let change = SchemaChange {
        drop: vec!["b".into()],
        widen: [typed("a", "BIGINT"), typed("r.x", "DOUBLE")].concat(),
        rename: vec![("a".into(), "z".into())],
        add: typed("b", "ARRAY<INT>"),
        options: [("comment".into(), None), ("owner".into(), Some("me".into()))].into(),
        ..SchemaChange::default()
    };
    let after = alter(&before, change).unwrap();
    let (old, new) = (current(&before).unwrap(), current(&after).unwrap());
    assert_eq!(display_fields(new.fields()), "z BIGINT, r ROW<x DOUBLE>, b ARRAY<INT>");
    assert_eq!(Vec::from_iter(new.fields().iter().map(|it| it.id)), [1, 3, 5]);
    assert_eq!((after.current_schema_id, after.last_column_id), (1, 6));
    assert!(new.options().keys().eq(["format-version", "owner"]));
    let names = new.capabilities().field_ids.as_ref().unwrap().names.as_ref().unwrap();
    assert_eq!([&names[&1][..], &names[&2], &names[&5]], [&["a", "z"][..], &["b"], &[]]);
    assert!(schema::admits(&new, &old) && !schema::admits(&old, &new));
}

#[test]
fn alterations_that_iceberg_does_not_allow_are_refused() {
    let metadata =
        edited(&first(&spec("a INT, d DATE, k INT", &["bucket(2, k)"], &[])).unwrap(), |json| {
            json["schemas"][0]["identifier-field-ids"] = json!([1]);
        });
    let none = SchemaChange::default;
    let cases = [
        (SchemaChange { widen: typed("a", "DOUBLE"), ..none() }, "Iceberg widens only"),
        (SchemaChange { widen: typed("d", "TIMESTAMP(6)"), ..none() }, "in format version 3"),
        (SchemaChange { drop: vec!["a".into()], ..none() }, "identifier fields"),
        (SchemaChange { add: typed("k_bucket", "INT"), ..none() }, "a partition field"),
        (
            SchemaChange {
                options: [("format-version".into(), Some("3".into()))].into(),
                ..none()
            },
            "in Spark",
        ),
    ];
    for (change, words) in cases {
        assert_refused(alter(&metadata, change), words);
    }
}
