//! Logs, schemas and checkpoints, to and from bytes.

#![cfg(test)]

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_core::types::{NESTING_MAX, display_fields, parse_fields};
use lakelatch_core::{CodecError, ColumnStats, DataFile, Datum, FileStats, Schema};
use lakelatch_delta::codec::action::{Actions, Metadata, Protocol};
use lakelatch_delta::codec::{
    State, address, checkpoint, features, file, layout, partition, schema,
};
use serde_json::{Value, json};

fn create(columns: &str, keys: &[&str]) -> Result<(Protocol, Metadata), CodecError> {
    let keys = keys.iter().map(ToString::to_string).collect();
    schema::create("id".into(), &parse_fields(columns)?, keys, BTreeMap::new(), 0)
}

fn schema_of(columns: &str, keys: &[&str]) -> Schema {
    let (protocol, metadata) = create(columns, keys).unwrap();
    schema::describe(&protocol, &metadata).unwrap()
}

#[test]
fn every_type_comes_back_and_timestamps_become_microseconds() {
    let columns = "a BOOLEAN, b TINYINT, c SMALLINT NOT NULL, d INT, e BIGINT, f FLOAT, g DOUBLE, \
        h DECIMAL(38, 2), i BYTES, j DATE, k TIMESTAMP(6) WITH LOCAL TIME ZONE, \
        l MAP<STRING NOT NULL, ARRAY<ROW<x TIMESTAMP(6)> NOT NULL>>";
    assert_eq!(display_fields(schema_of(columns, &[]).fields()), columns);
    assert_eq!(display_fields(schema_of("t TIMESTAMP(9)", &[]).fields()), "t TIMESTAMP(6)");
    let readers = |columns| create(columns, &[]).unwrap().0.min_reader_version;
    assert_eq!((readers(columns), readers("a INT")), (3, 1));
    for (columns, keys) in [
        ("a TIME", &[][..]),
        ("a CHAR(2)", &[]),
        ("a INT, A INT", &[]),
        ("a INT", &["a"]),
        ("a INT, f FLOAT", &["f"]),
    ] {
        assert!(
            matches!(
                create(columns, keys),
                Err(CodecError::Invalid(_) | CodecError::Unsupported(_))
            ),
            "{columns}"
        );
    }
}

#[test]
fn types_nest_as_deep_as_in_paimon() {
    for (open, close) in [("ARRAY<", ">"), ("ROW<a ", ">")] {
        let columns = format!("a {}INT{}", open.repeat(NESTING_MAX), close.repeat(NESTING_MAX));
        assert_eq!(display_fields(schema_of(&columns, &[]).fields()), columns);
    }
}

#[test]
fn a_partition_finer_than_microseconds_is_not_damage() {
    let partitioner = schema_of("a INT, t TIMESTAMP", &["t"]).partitioner().clone();
    let parse = |text| partition::parse_texts(partitioner.spec(), |_| Some(text));
    assert_eq!(parse("2026-03-01 00:00:00.000001000"), parse("2026-03-01 00:00:00.000001"));
    assert!(matches!(parse("2026-03-01 00:00:00.000000001"), Err(CodecError::Unsupported(_))));
    assert!(matches!(parse("2026-03-01 25:00:00"), Err(CodecError::Corrupt(_))));
}

#[test]
fn a_feature_that_is_not_honoured_is_refused_by_name() {
    let (protocol, metadata) = create("a INT", &[]).unwrap();
    let reader =
        |name: &str| Protocol { reader_features: Some(vec![name.into()]), ..protocol.clone() };
    let with = |key: &str, value: &str| Metadata {
        configuration: [(key.into(), Some(value.into()))].into(),
        ..metadata.clone()
    };
    let column = |key: &str| Metadata {
        schema_string: metadata.schema_string.replace("{}", &json!({key: 1}).to_string()),
        ..metadata.clone()
    };
    let cases = [
        (reader("catalogManaged"), metadata.clone(), "catalogManaged", false),
        (
            Protocol { min_reader_version: 4, ..protocol.clone() },
            metadata.clone(),
            "version 4",
            false,
        ),
        (protocol.clone(), with("delta.columnMapping.mode", "name"), "columnMapping", false),
        (protocol.with("someday"), metadata.clone(), "someday", true),
        (
            protocol.with("icebergCompatV2"),
            with("delta.enableIcebergCompatV2", "true"),
            "icebergCompatV2",
            true,
        ),
        (
            protocol.with("allowColumnDefaults"),
            column("CURRENT_DEFAULT"),
            "allowColumnDefaults",
            true,
        ),
        (
            protocol.clone(),
            with("delta.coordinatedCommits.commitCoordinator-preview", "other"),
            "other",
            true,
        ),
        (protocol.clone(), column("delta.invariants"), "invariants", true),
        (protocol.clone(), column("delta.generationExpression"), "generatedColumns", true),
        (protocol.clone(), column("delta.identity.start"), "identityColumns", true),
    ];
    for (protocol, metadata, name, is_readable) in cases {
        let schema = schema::describe(&protocol, &metadata);
        assert_eq!(schema.is_ok(), is_readable, "{name}");
        let error = schema.and_then(|schema| schema.check_writable()).unwrap_err();
        assert!(matches!(&error, CodecError::Unsupported(text) if text.contains(name)), "{error}");
    }
}

#[test]
fn an_upgrade_keeps_the_features_that_the_old_version_implied() {
    let old = Protocol { min_reader_version: 1, min_writer_version: 3, ..Protocol::default() };
    let features = ["appendOnly", "checkConstraints", "domainMetadata", "invariants"];
    let expected =
        json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features});
    assert_eq!(json!(old.with(features::DOMAINS)), expected);
}

#[test]
fn a_file_stays_valid_only_while_columns_are_added() {
    let old = schema_of("a INT NOT NULL, r ROW<x INT>", &[]);
    for (columns, is_valid) in [
        ("a INT, r ROW<x INT, y INT>, b INT", true),
        ("a INT, r ROW<x INT>, b INT NOT NULL", false),
        ("a BIGINT, r ROW<x INT>", false),
        ("r ROW<x INT>", false),
    ] {
        assert_eq!(schema::admits(&schema_of(columns, &[]), &old), is_valid, "{columns}");
    }
    let longer = schema_of("a INT NOT NULL, r ROW<x INT>, b INT", &[]);
    assert!(longer.id().0 > old.id().0 && schema::ancestor(&longer, old.id()) == Some(old));
}

#[test]
fn a_column_keeps_its_id_wherever_it_stands() {
    for columns in ["a INT", "r ROW<a INT>, a INT"] {
        assert_eq!(schema_of(columns, &[]).field("a").unwrap().id, 17_917_340);
    }
}

#[test]
fn a_path_cannot_leave_the_tables_data() {
    assert_eq!(file::path_of("p=a%253A/x%20y.parquet").unwrap(), "p=a%3A/x y.parquet");
    for uri in [
        "",
        "/a",
        "s3://b/a",
        "file:/a",
        "../a",
        "a/%2E%2E/%2E%2E/b",
        "a/../_delta_log/b",
        "_delta_log/a",
        "%5Flakelatch/a",
        "a%00",
        "a%FF",
    ] {
        assert!(file::path_of(uri).is_err(), "{uri}");
    }
}

#[test]
fn an_address_below_the_table_has_one_path() {
    for (uri, location, relative) in [
        ("s3a://b/my%20t/p=1/x", "s3://b/my t", Some("p=1/x")),
        ("file://localhost/t/./a%3Ab=1/x", "/t/", Some("a%3Ab=1/x")),
        ("s3://b/t2/x", "s3://b/t", None),
        ("s3://other/t/x", "s3://b/t", None),
        ("file://host/t/x", "/t", None),
        ("/t/../u/x", "/t", None),
        ("t/x", "/t", None),
    ] {
        assert_eq!(address::relative_uri(uri, location).as_deref(), relative, "{uri}");
    }
}

#[test]
fn a_decimal_partition_is_exact_or_damage() {
    let partitioner = schema_of("a INT, d DECIMAL(5, 2)", &["d"]).partitioner().clone();
    let parse = |text| partition::parse_texts(partitioner.spec(), |_| Some(text));
    for text in ["-5E-1", "-.5", "-0.0500e1", "-500E-3"] {
        assert_eq!(parse(text), Ok(parse("-0.50").unwrap()), "{text}");
    }
    for text in ["1E-3", "1E3", "1E99", "1E-2147483648", "E1", "1E", "1.-5", "--1"] {
        assert!(matches!(parse(text), Err(CodecError::Corrupt(_))), "{text}");
    }
}

#[test]
fn an_added_file_has_safe_bounds_and_hives_folder() {
    let schema = schema_of("p STRING, n INT, d DECIMAL(20, 2), t TIMESTAMP(6), f DOUBLE", &["p"]);
    let (partitioner, text) = (schema.partitioner(), Datum::String("a/é".into()));
    let bound = |n, d, f| {
        let time = Datum::Timestamp { millis: -1, nanos: 1000 };
        [text.clone(), Datum::Int(n), Datum::Decimal(d), time, Datum::Double(f)].map(Some)
    };
    let file_up_to =
        |f| {
            let bounds = bound(1, -5, 0.0).into_iter().zip(bound(2, 10_i128.pow(19) + 1, f));
            let columns = schema.fields().iter().zip(bounds).map(|(field, (min, max))| {
                ColumnStats { field_id: field.id, min, max, null_count: None }
            });
            let partition = [Some(text.clone())];
            let path = partitioner.path(&partition, 0, "f").unwrap();
            DataFile {
                details: Arc::new(FileStats { columns: columns.collect(), ..FileStats::default() }),
                ..DataFile::new(path, 9, 2, schema.id(), partition.into())
            }
        };
    let unbounded = file::to_add(&file_up_to(f64::INFINITY), &schema, partitioner).unwrap();
    assert_eq!(unbounded.stats.as_deref(), Some(r#"{"numRecords":2,"nullCount":{}}"#));
    let written = file_up_to(0.5);
    let add = file::to_add(&written, &schema, partitioner).unwrap();
    assert_eq!(add.path, "p=a%252F%25C3%25A9/f");
    let expected = r#"{"numRecords":2,"minValues":{"d":-0.05,"f":0.0,"n":1,"t":"1969-12-31T23:59:59.999"},"maxValues":{"d":100000000000000000.01,"f":0.5,"n":2,"t":"1970-01-01T00:00:00.000"},"nullCount":{}}"#;
    assert_eq!(add.stats.as_deref(), Some(expected));
    let again = file::to_file(add.into(), 2, &schema, partitioner).unwrap();
    let known = again.details.column_stats(&schema).unwrap();
    assert_eq!(
        (again.key(), Vec::from_iter(known.iter().map(|it| it.field_id))),
        (written.key(), ["n", "t"].map(|name| schema.field(name).unwrap().id).into())
    );
    assert!(partitioner.check(&[Some(Datum::String(String::new()))]).is_err());
}

fn state() -> State {
    let (protocol, metadata) = create("a INT, p INT", &["p"]).unwrap();
    let add = |path: &str| json!({"add": {"path": path, "partitionValues": {"p": null}, "size": 1, "modificationTime": 2, "dataChange": true, "tags": {"k": "v"}}});
    let remove = |path: &str, time: i64| json!({"remove": {"path": path, "deletionTimestamp": time, "dataChange": true}});
    let domain = |name: &str, removed: bool| json!({"domainMetadata": {"domain": name, "configuration": "c", "removed": removed}});
    let decode = |lines: &[Value]| {
        Actions::decode(lines.iter().map(|it| format!("{it}\n")).collect::<String>().as_bytes())
            .unwrap()
    };
    let first = [
        json!({"protocol": protocol}),
        json!({"metaData": metadata}),
        add("z"),
        add("p=1/x"),
        add("a"),
        domain("gone", false),
    ];
    let mut state = State::new(decode(&first), true).unwrap();
    let transaction = json!({"txn": {"appId": "theirs", "version": 4}});
    state.apply(decode(&[
        remove("p%3D1/x", 1 << 40),
        remove("old", 0),
        domain("gone", true),
        domain("kept", false),
        transaction,
        json!({"cdc": {}}),
    ]));
    state
}

#[test]
fn a_checkpoint_keeps_what_other_tools_stored() {
    let actions = state().to_actions(1 << 40, u64::MAX).unwrap();
    assert_eq!(Vec::from_iter(actions.adds.iter().map(|add| &add.path)), ["a", "z"]);
    assert_eq!(
        (actions.removes.len(), actions.domains.len(), actions.transactions.len()),
        (1, 1, 1)
    );
    let (bytes, mut whole, mut head) =
        (checkpoint::encode(&actions).unwrap(), Actions::default(), Actions::default());
    checkpoint::decode(bytes.clone().into(), true, &mut whole).unwrap();
    checkpoint::decode(bytes.into(), false, &mut head).unwrap();
    assert_eq!((whole, head.count()), (actions, 4));
}

#[test]
fn a_damaged_checkpoint_never_panics() {
    let bytes = checkpoint::encode(&state().to_actions(0, u64::MAX).unwrap()).unwrap();
    let failures = (0..bytes.len()).step_by(41).filter(|at| {
        let mut damaged = bytes.clone();
        damaged[*at] ^= 0x55;
        checkpoint::decode(damaged.into(), true, &mut Actions::default()).is_err()
    });
    assert!(failures.count() > 0);
}

#[test]
fn only_a_checkpoint_with_all_its_parts_counts() {
    let name = |version: u64, rest: &str| format!("{version:020}.{rest}");
    let part =
        |version, part: u32| name(version, &format!("checkpoint.{part:010}.0000000002.parquet"));
    let names = [
        name(3, "json"),
        part(3, 2),
        part(3, 1),
        name(4, "json"),
        part(4, 1),
        name(4, "crc"),
        "4.json".into(),
    ];
    let log = layout::LogListing::of(names.iter().map(String::as_str));
    assert_eq!(
        (log.checkpoint_for(9), log.start(), log.commits.len(), log.summaries.len()),
        (Some(3), Some(3), 2, 4)
    );
    assert_eq!(log.checkpoints[&3], [1, 2].map(|it| format!("_delta_log/{}", part(3, it))));
}
