//! Fixtures and generators.

use std::fmt::Debug;

use lakelatch_core::types::{DataType, TypeKind, parse_fields};
use lakelatch_core::v1::{self, Stats, row};
use lakelatch_core::{CodecError, CodecResult, Datum, Partitioner};
use lakelatch_paimon::codec::manifest::{DataFileMeta, EntryKind, ManifestEntry};
use lakelatch_paimon::codec::schema::SchemaFile;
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

pub(crate) fn try_schema(
    columns: &str,
    keys: &[&str],
    options: &[(&str, &str)],
) -> CodecResult<SchemaFile> {
    let keys = keys.iter().map(|&key| key.to_owned()).collect();
    let options = options.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    SchemaFile::new(parse_fields(columns)?, keys, options, 7)
}

pub(crate) fn plain_schema(options: &[(&str, &str)]) -> SchemaFile {
    try_schema("a INT", &[], options).unwrap()
}

pub(crate) fn sql(text: &str) -> DataType {
    text.parse().unwrap()
}

pub(crate) fn text(value: &str) -> Option<Datum> {
    Some(Datum::String(value.to_owned()))
}

pub(crate) fn add(name: &str) -> ManifestEntry {
    ManifestEntry::appended(
        row::EMPTY.to_vec(),
        DataFileMeta::appended(name, 9, 3, Stats::empty(), None, 0, 5),
    )
}

pub(crate) fn delete(name: &str) -> ManifestEntry {
    ManifestEntry { kind: EntryKind::Delete, ..add(name) }
}

/// The bytes of a partition that may be written.
pub(crate) fn encode(partitioner: &Partitioner, values: &[Option<Datum>]) -> CodecResult<Vec<u8>> {
    partitioner.check(values).map(|()| v1::encode_partition(partitioner, values))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Asserts that `result` is an error of this variant whose text holds `part`.
#[track_caller]
pub(crate) fn refused<T: Debug>(
    result: CodecResult<T>,
    variant: fn(String) -> CodecError,
    part: &str,
) {
    let error = result.unwrap_err();
    let (CodecError::Corrupt(text) | CodecError::Unsupported(text) | CodecError::Invalid(text)) =
        &error;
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
