//! Values for the encoders to make seeds of.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_core::types::{DataType, Field, parse_fields};
use lakelatch_core::v1::{Stats, row};
use lakelatch_core::{ColumnStats, DataFile, Datum, FileStats, Schema};
use lakelatch_paimon::codec::manifest::{DataFileMeta, ManifestEntry};
use lakelatch_paimon::codec::schema::SchemaFile;

/// A column of each scalar type that Paimon and Delta have, and the values of [`values`].
pub(crate) const SCALARS: &str = "a BOOLEAN, b TINYINT, c SMALLINT, d INT, e BIGINT, f FLOAT, \
    g DOUBLE, h DECIMAL(9, 2), i DECIMAL(38, 10), j STRING, k STRING, l DATE, m TIMESTAMP(6), \
    n TIMESTAMP_LTZ(6)";
pub(crate) const NESTED: &str =
    "id BIGINT NOT NULL, `a b` ARRAY<BYTES NOT NULL>, m MAP<STRING, ROW<x DATE, y DECIMAL(5, 1)>>";
/// The types that only Paimon has.
pub(crate) const SIZED: &str = "o CHAR(2), p VARCHAR(9), q BINARY(2), r VARBINARY(9), s BYTES, \
    t TIME(3), u TIMESTAMP(0), v TIMESTAMP(9)";

pub(crate) fn values() -> Vec<Option<Datum>> {
    let moment = Datum::Timestamp { millis: 1_709_251_200_123, nanos: 456_000 };
    let values = [
        Datum::Boolean(true),
        Datum::TinyInt(-1),
        Datum::SmallInt(300),
        Datum::Int(70_000),
        Datum::BigInt(-5_000_000_000),
        Datum::Float(0.5),
        Datum::Double(-1e300),
        Datum::Decimal(-1234),
        Datum::Decimal(10_i128.pow(30)),
        Datum::String("é/=%".into()),
        Datum::String("longer than a slot".into()),
        Datum::Date(19_783),
        moment.clone(),
        moment,
    ];
    values.map(Some).into()
}

pub(crate) fn fields(columns: &str) -> Vec<Field> {
    parse_fields(columns).unwrap()
}

pub(crate) fn types_of(fields: &[Field]) -> Vec<DataType> {
    fields.iter().map(|field| field.data_type.clone()).collect()
}

pub(crate) fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

pub(crate) fn options(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub(crate) fn schema(columns: &str, partition_keys: &[&str], pairs: &[(&str, &str)]) -> SchemaFile {
    SchemaFile::new(fields(columns), names(partition_keys), options(pairs), 1).unwrap()
}

/// A file of a table that has the columns [`SCALARS`].
pub(crate) fn entry(partition: Vec<u8>) -> ManifestEntry {
    let bounds = row::encode(&values(), &types_of(&fields(SCALARS)));
    let null_counts = Some(vec![Some(1); values().len()]);
    let stats = Stats { min_values: bounds.clone(), max_values: bounds, null_counts };
    ManifestEntry::appended(
        partition,
        DataFileMeta::appended("data-1.parquet", 900, 3, stats, None, 0, 5),
    )
}

/// The same in the table model, in this partition.
pub(crate) fn data_file(schema: &Schema, partition: [Option<Datum>; 2]) -> DataFile {
    let columns = schema.fields().iter().zip(values()).map(|(field, value)| ColumnStats {
        field_id: field.id,
        min: value.clone(),
        max: value,
        null_count: Some(1),
    });
    let path = schema.partitioner().path(&partition, 0, "data-1.parquet").unwrap();
    DataFile {
        details: Arc::new(FileStats { columns: columns.collect(), ..FileStats::default() }),
        ..DataFile::new(path, 900, 3, schema.id(), partition.into())
    }
}
