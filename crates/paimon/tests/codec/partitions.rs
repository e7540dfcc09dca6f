//! Partition directories and data file paths.

use lakelatch_core::CodecError::{Corrupt, Invalid, Unsupported};
use lakelatch_core::{Datum, Partitioner, v1};
use lakelatch_paimon::codec::schema::SchemaFile;
use proptest::prelude::*;

use crate::support::*;

fn by(of: &str, options: &[(&str, &str)]) -> Partitioner {
    try_schema(&format!("p {of}"), &["p"], options).unwrap().partitioner().unwrap()
}

fn directory(partitioner: &Partitioner, value: &str) -> String {
    let value = partitioner.parse_value(0, value).unwrap();
    let bytes = encode(partitioner, &[value]).unwrap();
    partitioner.folder(&v1::decode_partition(partitioner, &bytes).unwrap()).unwrap()
}

#[test]
fn directories_are_spelled_as_java_does() {
    for (of, value, expected) in [
        ("BOOLEAN", "True", "true"),
        ("INT", " -3", "-3"),
        ("INT", "null", "__DEFAULT_PARTITION__"),
        ("STRING", "null", "null"),
        ("STRING", "a/b:c d=é%", "a%2Fb%3Ac d%3Dé%25"),
        ("STRING", "..", ".."),
        ("STRING", "a\n\x7f", "a%0A%7F"),
        ("STRING", "", "__DEFAULT_PARTITION__"),
        ("STRING", " \t\u{1c}\u{3000}", "__DEFAULT_PARTITION__"),
        ("DECIMAL(5, 2)", "-.5", "-0.50"),
        ("DECIMAL(30, 10)", "0.0000000001", "0.0000000001"),
        ("DECIMAL(5, 0)", "12.0", "12"),
        ("DATE", "2024-01-02", "19724"),
        ("TIME(3)", "00:01", "60000"),
        ("TIMESTAMP(3)", "2024-01-02", "2024-01-02T00%3A00"),
        ("TIMESTAMP(3)", "1969-12-31 23:59:00.1", "1969-12-31T23%3A59%3A00.100"),
        ("TIMESTAMP_LTZ", "2024-01-02T05:00:07.000001+02:00", "2024-01-02T03%3A00%3A07.000001"),
    ] {
        assert_eq!(directory(&by(of, &[]), value), format!("p={expected}"), "{of} {value:?}");
    }
    let modern =
        by("DATE", &[("partition.legacy-name", "false"), ("partition.default-name", "n/a")]);
    assert_eq!(directory(&modern, "2024-01-02"), "p=2024-01-02");
    assert_eq!(directory(&modern, "null"), "p=n%2Fa");
}

#[test]
fn what_the_tools_disagree_on_is_not_written() {
    for of in ["FLOAT", "DOUBLE", "BYTES", "TIMESTAMP(9)"] {
        refused(try_schema(&format!("p {of}"), &["p"], &[]), Unsupported, "; use a");
    }
    let modern = [("partition.legacy-name", "false")];
    refused(try_schema("p TIMESTAMP", &["p"], &modern), Unsupported, "legacy-name");
    refused(encode(&by("STRING", &[]), &[text(" \u{a0}")]), Invalid, "blank");
    refused(encode(&by("DATE", &[]), &[Some(Datum::Date(2_932_897))]), Invalid, "9999");
    refused(encode(&by("INT NOT NULL", &[]), &[None]), Invalid, "null");
    refused(encode(&by("INT", &[]), &[text("1")]), Invalid, "INT");
}

#[test]
fn another_writers_float_partitions_are_found() {
    let stored = String::from_utf8(try_schema("p INT", &["p"], &[]).unwrap().encode()).unwrap();
    let schema = SchemaFile::decode(stored.replace("INT", "DOUBLE").as_bytes()).unwrap();
    let partitioner = schema.partitioner().unwrap();
    for spelling in ["1.0", "-0.0", "0.001", "1.0E7", "1.5E-4", "NaN", "-Infinity"] {
        assert_eq!(directory(&partitioner, spelling), format!("p={spelling}"));
    }
}

#[test]
fn a_null_wide_key_is_written_as_pypaimon_does_and_read_as_java_does_too() {
    let partitioner = by("TIMESTAMP(6)", &[]);
    let mut bytes = encode(&partitioner, &[None]).unwrap();
    assert_eq!(hex(&bytes), "0000000100010000000000000000000000000000");
    bytes[16] = 16;
    bytes.extend([0; 8]);
    assert_eq!(*v1::decode_partition(&partitioner, &bytes).unwrap(), [None]);
}

#[test]
fn user_text_is_exact_or_refused() {
    for (of, value) in [
        ("TINYINT", "128"),
        ("DECIMAL(3, 1)", "1.25"),
        ("DECIMAL(3, 1)", "100"),
        ("DECIMAL(3, 1)", ".-1"),
        ("DECIMAL(3, 1)", "-"),
        ("DATE", "2024-02-30"),
        ("TIMESTAMP(3)", "2024-01-01 00:00:00.0001"),
    ] {
        refused(by(of, &[]).parse_value(0, value), Invalid, &format!("not {value:?}"));
    }
}

#[test]
fn several_columns_join_in_key_order() {
    let schema = try_schema("`a=b` STRING, d DATE", &["d", "a=b"], &[]).unwrap();
    let partitioner = schema.partitioner().unwrap();
    let mut entry = add("f.parquet");
    entry.partition = encode(&partitioner, &[Some(Datum::Date(1)), text("\x1b[0m")]).unwrap();
    assert_eq!(entry.path(&partitioner).unwrap().as_str(), "d=1/a%3Db=%1B%5B0m/bucket-0/f.parquet");
    let values = v1::decode_partition(&partitioner, &entry.partition).unwrap();
    assert_eq!(partitioner.display(&values), "d=1970-01-02/a=b=\"\\u{1b}[0m\"");
}

#[test]
fn a_path_cannot_leave_the_table() {
    let unpartitioned = plain_schema(&[]).partitioner().unwrap();
    assert_eq!(unpartitioned.folder(&[]).unwrap(), "");
    assert_eq!(add("f").path(&unpartitioned).unwrap().as_str(), "bucket-0/f");
    for name in ["", "..", "../f", "/f", "a\\b", "a\0"] {
        refused(add(name).path(&unpartitioned), Corrupt, "bare file name");
    }
    let mut external = add("f");
    external.file.external_path = Some("file:/elsewhere/f".into());
    refused(external.path(&unpartitioned), Unsupported, "external");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_stays_one_directory(value in "(?s)[./\\\\%\\x00-\\x20]{0,6}x.{0,6}") {
        let directory = directory(&by("STRING", &[]), &value);
        prop_assert!(directory.starts_with("p="));
        prop_assert!(!directory.contains(|c: char| c.is_ascii_control() || "/\\".contains(c)));
    }
}
