//! Fixtures and generators.

use std::fmt::Debug;

use lakelatch_paimon::manifest::{DataFile, Entry, EntryKind, Stats};
use lakelatch_paimon::row::{self, Datum};
use lakelatch_paimon::schema::Schema;
use lakelatch_paimon::types::{DataType, TypeKind, parse_fields};
use lakelatch_paimon::{Error, Result};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub(crate) fn try_schema(columns: &str, keys: &[&str], options: &[(&str, &str)]) -> Result<Schema> {
    let keys = keys.iter().map(|&key| key.to_owned()).collect();
    let options = options.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    Schema::new(parse_fields(columns)?, keys, options, 7)
}

pub(crate) fn plain_schema(options: &[(&str, &str)]) -> Schema {
    try_schema("a INT", &[], options).unwrap()
}

pub(crate) fn sql(text: &str) -> DataType {
    text.parse().unwrap()
}

pub(crate) fn text(value: &str) -> Option<Datum> {
    Some(Datum::String(value.to_owned()))
}

pub(crate) fn add(name: &str) -> Entry {
    Entry::appended(row::EMPTY.to_vec(), DataFile::appended(name, 9, 3, Stats::empty(), None, 0, 5))
}

pub(crate) fn delete(name: &str) -> Entry {
    Entry { kind: EntryKind::Delete, ..add(name) }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Asserts that `result` is an error of this variant whose text holds `part`.
#[track_caller]
pub(crate) fn refused<T: Debug>(result: Result<T>, variant: fn(String) -> Error, part: &str) {
    let error = result.unwrap_err();
    let (Error::Corrupt(text) | Error::Unsupported(text) | Error::Invalid(text)) = &error;
    assert_eq!(error, variant(text.clone()));
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

/// Any scalar type, with a value of it.
pub(crate) fn typed_datum() -> impl Strategy<Value = (DataType, Datum)> {
    use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};
    let decimal =
        (1..=38_u8, any::<u8>(), any::<i128>(), 0..127_u32).prop_map(|(p, s, n, shift)| {
            let kind = TypeKind::Decimal { precision: p, scale: s % (p + 1) };
            (kind, Datum::Decimal((n >> shift) % 10_i128.pow(p.into())))
        });
    let timestamp =
        (0..=9_u8, any::<bool>(), any::<i64>()).prop_map(|(precision, zoned, count)| {
            let unit =
                [Millisecond, Microsecond, Nanosecond][usize::from(precision.max(1) - 1) / 3];
            (TypeKind::Timestamp { precision, zoned }, Datum::timestamp(count, unit))
        });
    let bytes = || prop::collection::vec(any::<u8>(), 0..20).prop_map(Datum::Bytes);
    let string = || ".{0,12}".prop_map(Datum::String);
    prop_oneof![
        (Just(TypeKind::Boolean), any::<bool>().prop_map(Datum::Boolean)),
        (Just(TypeKind::TinyInt), any::<i8>().prop_map(Datum::TinyInt)),
        (Just(TypeKind::SmallInt), any::<i16>().prop_map(Datum::SmallInt)),
        (Just(TypeKind::Int), any::<i32>().prop_map(Datum::Int)),
        (Just(TypeKind::BigInt), any::<i64>().prop_map(Datum::BigInt)),
        (Just(TypeKind::Float), prop::num::f32::ANY.prop_map(Datum::Float)),
        (Just(TypeKind::Double), prop::num::f64::ANY.prop_map(Datum::Double)),
        (Just(TypeKind::String), string()),
        ((1..99_u32).prop_map(TypeKind::Char), string()),
        ((1..99_u32).prop_map(TypeKind::VarChar), string()),
        (Just(TypeKind::Bytes), bytes()),
        ((1..99_u32).prop_map(TypeKind::Binary), bytes()),
        ((1..99_u32).prop_map(TypeKind::VarBinary), bytes()),
        (Just(TypeKind::Date), any::<i32>().prop_map(Datum::Date)),
        ((0..=9_u8).prop_map(TypeKind::Time), (0..86_400_000).prop_map(Datum::Time)),
        decimal,
        timestamp,
    ]
    .prop_map(|(kind, datum)| (DataType::nullable(kind), datum))
}
