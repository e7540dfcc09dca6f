//! Transforms, by the examples of Apache Iceberg's specification, and their spellings.

use lakelatch_core::types::DataType;
use lakelatch_core::{Datum, PartitionSpec, Transform, datum_text, split_partition_keys};

use super::support::{assert_fails, fields, strings, table};

fn apply(transform: Transform, data_type: &str, value: &str) -> Datum {
    let data_type: DataType = data_type.parse().unwrap();
    let value = datum_text::parse(value, &data_type.kind).unwrap();
    let result = transform.apply_to(Some(&value), &data_type).unwrap().unwrap();
    assert!(result.fits(&transform.result_type(&data_type).unwrap()));
    assert_eq!(transform.apply_to(None, &data_type).unwrap(), None);
    result
}

#[test]
fn buckets_follow_the_published_hashes() {
    let most = Transform::Bucket(i32::MAX.cast_unsigned());
    for (data_type, value, hash) in [
        ("INT", "34", 2_017_239_379),
        ("BIGINT", "34", 2_017_239_379),
        ("DECIMAL(4, 2)", "14.20", -500_754_589),
        ("DATE", "2017-11-16", -653_330_422),
        ("TIME(3)", "22:31:08", -662_762_989),
        ("TIMESTAMP(3)", "2017-11-16T22:31:08", -2_047_944_441),
        ("TIMESTAMP(6)", "2017-11-16T22:31:08.000001", -1_207_196_810),
        ("TIMESTAMP(6) WITH LOCAL TIME ZONE", "2017-11-16T14:31:08-08:00", -2_047_944_441),
        ("TIMESTAMP(9)", "2017-11-16T22:31:08.000001001", -1_207_196_810),
        ("STRING", "iceberg", 1_210_000_089),
        ("BYTES", "\0\x01\x02\x03", -188_683_207),
    ] {
        assert_eq!(apply(most, data_type, value), Datum::Int(hash & i32::MAX), "{data_type}");
        let of_16 = apply(Transform::Bucket(16), data_type, value);
        assert_eq!(of_16, Datum::Int(hash & 15), "{data_type}");
    }
    let uuid = Datum::Bytes(0xf79c3e09_677c_4bbd_a479_3f349cb785e7_u128.to_be_bytes().into());
    let hash = most.apply_to(Some(&uuid), &"BYTES".parse().unwrap());
    assert_eq!(hash.unwrap(), Some(Datum::Int(1_488_055_340)));
}

#[test]
fn truncation_rounds_down_and_cuts_by_characters() {
    for (width, data_type, value, expected) in [
        (10, "INT", "1", Datum::Int(0)),
        (10, "INT", "-1", Datum::Int(-10)),
        (10, "BIGINT", "-1", Datum::BigInt(-10)),
        (50, "DECIMAL(9, 2)", "10.65", Datum::Decimal(1050)),
        (50, "DECIMAL(9, 2)", "-0.01", Datum::Decimal(-50)),
        (3, "STRING", "iceberg", Datum::String("ice".into())),
        (2, "STRING", "é🧊x", Datum::String("é🧊".into())),
        (3, "STRING", "a", Datum::String("a".into())),
        (1, "BYTES", "é", Datum::Bytes(vec![0xc3])),
    ] {
        assert_eq!(apply(Transform::Truncate(width), data_type, value), expected);
    }
}

#[test]
fn periods_are_counted_from_1970_and_round_down() {
    for (time, [year, month, day, hour]) in [
        ("2017-11-16T22:31:08", [47, 574, 17_486, 419_686]),
        ("1970-01-01T00:00:00", [0, 0, 0, 0]),
        ("1969-12-31T23:59:59.999", [-1, -1, -1, -1]),
    ] {
        for data_type in ["TIMESTAMP(3)", "TIMESTAMP(6) WITH LOCAL TIME ZONE", "TIMESTAMP(9)"] {
            let all = [Transform::Year, Transform::Month, Transform::Day, Transform::Hour];
            let expected =
                [Datum::Int(year), Datum::Int(month), Datum::Date(day), Datum::Int(hour)];
            assert_eq!(all.map(|it| apply(it, data_type, time)), expected, "{time}");
        }
    }
}

#[test]
fn each_month_agrees_with_the_calendar() {
    let date: DataType = "DATE".parse().unwrap();
    for year in [1, 1600, 1899, 1900, 1969, 2000, 2023, 2024, 2100, 9999] {
        for month in 1..=12 {
            let first = datum_text::parse(&format!("{year:04}-{month:02}-01"), &date.kind);
            let Some(Datum::Date(first)) = first else { panic!("no date") };
            let of = |day| Transform::Month.apply_to(Some(&Datum::Date(day)), &date).unwrap();
            let months = (year - 1970) * 12 + month - 1;
            assert_eq!([of(first - 1), of(first)], [months - 1, months].map(Datum::Int).map(Some));
        }
    }
    let far = Datum::Timestamp { millis: i64::MAX / 1000, nanos: 0 };
    assert_fails(Transform::Hour.apply_to(Some(&far), &"TIMESTAMP(6)".parse().unwrap()), "too far");
}

const COLUMNS: &str = "id BIGINT, ts TIMESTAMP(6), `a b` STRING, at ROW<zip INT NOT NULL>, \
                       all ARRAY<ROW<x INT>>, `month(ts)` INT, score DOUBLE";

#[test]
fn keys_have_one_spelling_which_reads_back() {
    let given =
        ["DAYS( TS )", "bucket(16,id)", "truncate(`a b`, 4)", "at.zip", "month(ts)", "months(ts)"];
    let shown =
        ["day(ts)", "bucket(16, id)", "truncate(4, `a b`)", "at.zip", "month(ts)", "month(`ts`)"];
    let spec = PartitionSpec::parse(&fields(COLUMNS), &strings(&given)).unwrap();
    assert_eq!(spec.keys(), shown);
    let types = Vec::from_iter(spec.types().iter().map(DataType::to_string));
    assert_eq!(types, ["DATE", "INT", "STRING", "INT", "INT", "INT"]);
    let sources = Vec::from_iter(spec.fields().iter().map(|it| (it.source_id, it.transform)));
    assert_eq!(
        sources[3..],
        [(5, Transform::Identity), (8, Transform::Identity), (2, Transform::Month)]
    );
    assert_eq!(PartitionSpec::of_sources(&fields(COLUMNS), &sources).unwrap(), spec);
    assert_eq!(PartitionSpec::parse(&fields(COLUMNS), spec.keys()).unwrap(), spec);
    assert!(spec.is_described_by(&strings(&given)));
    assert!(!spec.is_described_by(&strings(&given[..5])));
    assert_eq!(["bucket(8, id)", "id"].map(|key| spec.position(key)), [None, None]);
}

#[test]
fn bad_keys_are_refused() {
    for (key, words) in [
        ("bucket(id)", "needs a number and a column"),
        ("bucket(0, id)", "needs a number from 1"),
        ("bucket(4, score)", "does not take a column of the type DOUBLE"),
        ("hour(id)", "choose timestamps"),
        ("day(nothing)", "is not among the columns"),
        ("all.x", "is no ROW"),
        ("bucket(4, at)", "choose a scalar column"),
        ("week(ts)", "is not among the columns"),
    ] {
        assert_fails(PartitionSpec::parse(&fields(COLUMNS), &strings(&[key])), words);
    }
    let twice = strings(&["day(ts)", "days(ts)"]);
    assert_fails(PartitionSpec::parse(&fields(COLUMNS), &twice), "named twice");
}

#[test]
fn a_format_without_transforms_refuses_them_but_takes_a_column_that_looks_like_one() {
    let spec = |key| PartitionSpec::new(&fields(COLUMNS), &strings(&[key]));
    assert_fails(spec("day(ts)"), "not supported: the partition transform \"day(ts)\"");
    assert_eq!(spec("month(ts)").unwrap().fields()[0].transform, Transform::Identity);
}

#[test]
fn a_list_is_not_split_inside_a_transform() {
    let split = split_partition_keys;
    assert_eq!(split("a,bucket(16, id), day(ts)"), ["a", "bucket(16, id)", " day(ts)"]);
    assert_eq!(split("truncate(2, `),`)=x,b=(1,c=2)"), ["truncate(2, `),`)=x", "b=(1", "c=2)"]);
}

#[test]
fn given_values_are_read_as_they_are_shown() {
    let keys = ["year(ts)", "month(ts)", "day(ts)", "hour(ts)", "bucket(4, s)", "truncate(2, s)"];
    let schema = table("ts TIMESTAMP(6), s STRING", &keys);
    let (partitioner, texts) =
        (schema.partitioner(), ["1969", "1969-12", "1969-12-31", "1969-12-31-23", "3", "ab"]);
    let values = texts.iter().enumerate().map(|(at, it)| partitioner.parse_value(at, it).unwrap());
    let values = Vec::from_iter(values);
    assert_eq!(
        values[..4],
        [Datum::Int(-1), Datum::Int(-1), Datum::Date(-1), Datum::Int(-1)].map(Some)
    );
    let shown = keys.iter().zip(texts).map(|(key, text)| format!("{key}={text}"));
    assert_eq!(partitioner.display(&values), Vec::from_iter(shown).join("/"));
    for (at, bad) in
        ["54", "1969-13", "1969-12-31 10:00", "1969-12-31-24", "4", "abc"].iter().enumerate()
    {
        assert_fails(partitioner.parse_value(at, bad), "needs a");
    }
}
