use std::collections::BTreeSet;

use arrow::array::{Int32Builder, ListArray, MapBuilder, StringBuilder, StructArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Int32Type, TimeUnit};
use futures::FutureExt;

use super::random::Random;
use super::*;
use crate::RowDigest;

fn digest(schema: &Arc<Schema>, batches: &[RecordBatch]) -> u128 {
    let mut digest = RowDigest::new(schema.fields());
    for batch in batches {
        digest.update(&cast_to_table(schema, batch)).now_or_never().unwrap().unwrap();
    }
    digest.finish()
}

fn lists(rows: &[Option<&[Option<i32>]>]) -> ArrayRef {
    let rows = rows.iter().map(|row| row.map(<[_]>::to_vec));
    Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(rows))
}

/// The value comes from a separate implementation of the module's definition.
#[test]
fn the_digest_is_pinned() {
    let schema = schema(
        "a INT, b DECIMAL(9, 3), c DOUBLE, d BOOLEAN, e STRING, f DATE, g TIME(3), h TIMESTAMP(6), \
         i ARRAY<INT>, j MAP<STRING, INT>, k ROW<x INT>",
    );
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("k");
    map.values().append_value(6);
    map.append(true).and(map.append(false)).unwrap();
    let (fields, children, _) =
        StructArray::from(batch([("x", parse("7|8", &Arrow::Int32))])).into_parts();
    let rows = batch([
        ("a", parse("-1|-", &Arrow::Int32)),
        ("b", parse("1.5|-", &Arrow::Decimal128(9, 3))),
        ("c", parse("0.1|2", &Arrow::Float64)),
        ("d", parse("true|-", &Arrow::Boolean)),
        ("e", parse("é|-", &Arrow::Utf8)),
        ("f", parse("1970-01-02|-", &Arrow::Date32)),
        ("g", parse("00:00:01|-", &Arrow::Time32(TimeUnit::Second))),
        (
            "h",
            parse("1969-12-31 23:59:59.999999|-", &Arrow::Timestamp(TimeUnit::Microsecond, None)),
        ),
        ("i", lists(&[Some(&[Some(4), None, Some(5)]), None])),
        ("j", Arc::new(map.finish())),
        ("k", Arc::new(StructArray::new(fields, children, Some(vec![true, false].into())))),
    ]);
    assert_eq!(digest(&schema, &[rows]), 0x8bf7_58f2_1e91_77e9_5405_17ba_0da6_5a5a);
}

#[test]
fn boundaries_and_order_do_not_matter_but_every_row_does() {
    for seed in 0..200 {
        let mut random = Random::new(seed);
        let schema = table(random.fields(2), &[], &[]);
        let rows = random.batch(&schema, 30);
        let whole = digest(&schema, std::slice::from_ref(&rows));
        let cut = 1 + random.below(29);
        let parts = [rows.slice(cut, 30 - cut), rows.slice(0, cut)];
        assert_eq!(digest(&schema, &parts), whole);
        assert_eq!(digest(&schema, &parts[..1]).wrapping_add(digest(&schema, &parts[1..])), whole);
        let shuffle = UInt32Array::from_iter_values((0..30).map(|row| row * 7 % 30));
        assert_eq!(digest(&schema, &[take_record_batch(&rows, &shuffle).unwrap()]), whole);
        assert_ne!(digest(&schema, &[rows.slice(cut, 1), rows.slice(cut, 1), rows]), whole);
    }
}

#[test]
fn moving_a_value_changes_it() {
    let schema = schema("a INT, b INT, s STRING, t STRING, l ARRAY<INT>");
    let two = |names: [&str; 2], values: [&str; 2], data_type| {
        batch([0, 1].map(|index| (names[index], parse(values[index], data_type))))
    };
    let numbers =
        [["1|2", "3|4"], ["1|2", "4|3"], ["3|4", "1|2"], ["0", "-"], ["-", "0"], ["-", "-"]];
    let (one, two_) = (Some(1), Some(2));
    let arrays: [&[_]; 6] = [&[], &[None], &[one, two_], &[two_, one], &[one, None], &[None, one]];
    let mut batches = Vec::from(numbers.map(|values| two(["a", "b"], values, &Arrow::Int32)));
    batches.extend(
        [["ab", ""], ["a", "b"], ["ab", "-"]].map(|values| two(["s", "t"], values, &Arrow::Utf8)),
    );
    batches.extend(arrays.map(|array| batch([("l", lists(&[Some(array)]))])));
    let digests = BTreeSet::from_iter(batches.chunks(1).map(|batch| digest(&schema, batch)));
    assert_eq!(digests.len(), batches.len());
}

#[test]
fn evolving_the_table_keeps_it() {
    let cases = [
        ("TINYINT", "BIGINT", "-128|0|-"),
        ("INT", "DECIMAL(20, 4)", "-100|0"),
        ("INT", "DOUBLE", "-2147483648|3"),
        ("FLOAT", "DOUBLE", "0.1|NaN|-0.0|inf"),
        ("DECIMAL(5, 1)", "DECIMAL(38, 30)", "-1.5|10"),
        ("VARCHAR(3)", "STRING", "abc|"),
        ("TIMESTAMP(0)", "TIMESTAMP(9)", "1960-01-01 01:02:03"),
        ("DATE", "TIMESTAMP(6)", "1960-01-01"),
    ];
    for (old, new, values) in cases {
        let before = schema(&format!("a {old}"));
        let values = parse(values, &before.fields()[0].data_type.to_arrow());
        let after = evolved(&format!("added INT, b {new}"), &[1, 0]);
        let expected = digest(&before, &[batch([("a", values.clone())])]);
        assert_eq!(digest(&after, &[batch([("b", values)])]), expected, "{old}");
    }
}
