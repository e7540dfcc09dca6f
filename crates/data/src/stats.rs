//! A data file's statistics for the table's metadata, drawn from its Parquet footer.
//!
//! Other engines skip files by them, so a bound holds for every value or is left out. Like Java,
//! this gives none for bytes, nested types and INT96; and none for floats among which is a NaN.

use arrow::array::{Array, ArrayRef};
use arrow::compute::{SortOptions, sort_limit};
use arrow::datatypes::TimeUnit;
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::{ColumnStats, Datum, Result, StatsMode};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;

use super::failed;

/// The statistics of those `fields` whose mode asks for any.
pub(super) fn column_stats(
    fields: &[Field],
    modes: &[StatsMode],
    null_counts: &[usize],
    footer: &ParquetMetaData,
) -> Vec<ColumnStats> {
    let (mut columns, mut leaf) = (Vec::new(), 0);
    for ((field, mode), null_count) in fields.iter().zip(modes).zip(null_counts) {
        columns.extend(stats_of(field, *mode, *null_count, || {
            column_bounds(footer, leaf, &field.data_type.kind)
        }));
        leaf += leaf_count(&field.data_type);
    }
    columns
}

/// The statistics of one column.
pub(super) fn stats_of(
    field: &Field,
    mode: StatsMode,
    null_count: usize,
    bounds: impl FnOnce() -> Option<(Datum, Datum)>,
) -> Option<ColumnStats> {
    let (min, max) = match mode {
        StatsMode::None => return None,
        StatsMode::Counts => None,
        StatsMode::Full => bounds(),
        StatsMode::Truncate(length) => bounds().and_then(|bounds| truncate(bounds, length)),
    }
    .unzip();
    Some(ColumnStats { field_id: field.id, min, max, null_count: Some(null_count as u64) })
}

/// The bounds of a column's values, for a file whose footer has none to rely on.
#[derive(Clone, Debug, Default)]
pub(super) struct Measured {
    bounds: Option<(Datum, Datum)>,
    is_unbounded: bool,
}

impl Measured {
    pub(super) fn add(&mut self, values: &ArrayRef, kind: &TypeKind) -> Result<()> {
        let is_plain = !values.data_type().is_nested() && !values.data_type().is_binary();
        if !is_plain
            || matches!(kind, TypeKind::Timestamp { precision: 7.., .. })
            || values.null_count() == values.len()
        {
            return Ok(());
        }
        let extreme = |descending, zero: f32| -> Result<_> {
            let first =
                sort_limit(values, Some(SortOptions { descending, nulls_first: false }), Some(1));
            Ok(match Datum::from_array(&first.map_err(failed)?, 0)? {
                Some(Datum::Float(value)) if value.is_nan() => None,
                Some(Datum::Double(value)) if value.is_nan() => None,
                Some(Datum::Float(0.0)) => Some(Datum::Float(zero)),
                Some(Datum::Double(0.0)) => Some(Datum::Double(zero.into())),
                other => other,
            })
        };
        match extreme(false, -0.0)?.zip(extreme(true, 0.0)?) {
            Some(more) => self.bounds = Some(united(self.bounds.take(), more)),
            None => self.is_unbounded = true,
        }
        Ok(())
    }

    pub(super) fn bounds(&self) -> Option<(Datum, Datum)> {
        self.bounds.clone().filter(|_| !self.is_unbounded)
    }
}

fn united(bounds: Option<(Datum, Datum)>, (min, max): (Datum, Datum)) -> (Datum, Datum) {
    match bounds {
        Some((lowest, highest)) => (lowest.min(min), highest.max(max)),
        None => (min, max),
    }
}

/// How many Parquet columns a type takes.
pub(super) fn leaf_count(data_type: &DataType) -> usize {
    match &data_type.kind {
        TypeKind::Array(element) => leaf_count(element),
        TypeKind::Map(key, value) => leaf_count(key) + leaf_count(value),
        TypeKind::Row(fields) => fields.iter().map(|field| leaf_count(&field.data_type)).sum(),
        _ => 1,
    }
}

pub(super) fn column_bounds(
    footer: &ParquetMetaData,
    leaf: usize,
    kind: &TypeKind,
) -> Option<(Datum, Datum)> {
    let mut bounds: Option<(Datum, Datum)> = None;
    for row_group in footer.row_groups() {
        let stats = row_group.columns().get(leaf)?.statistics()?;
        if stats.null_count_opt() == u64::try_from(row_group.num_rows()).ok() {
            continue;
        }
        bounds = Some(united(bounds, chunk_bounds(stats, kind)?));
    }
    bounds
}

fn chunk_bounds(stats: &Statistics, kind: &TypeKind) -> Option<(Datum, Datum)> {
    // Engines disagree on whether the two zeros are equal, so a bound of zero takes in both.
    Some((datum(stats.min_bytes_opt()?, kind, -0.0)?, datum(stats.max_bytes_opt()?, kind, 0.0)?))
}

/// Decodes a bound from Parquet's plain encoding.
fn datum(bytes: &[u8], kind: &TypeKind, zero: f32) -> Option<Datum> {
    let int = || bytes.try_into().ok().map(i32::from_le_bytes);
    let long = || bytes.try_into().ok().map(i64::from_le_bytes);
    Some(match kind {
        TypeKind::Boolean => Datum::Boolean(*bytes.first()? != 0),
        TypeKind::TinyInt => Datum::TinyInt(int()?.try_into().ok()?),
        TypeKind::SmallInt => Datum::SmallInt(int()?.try_into().ok()?),
        TypeKind::Int => Datum::Int(int()?),
        TypeKind::BigInt => Datum::BigInt(long()?),
        TypeKind::Float => {
            let value = f32::from_bits(int()?.cast_unsigned());
            Datum::Float(if value == 0.0 { zero } else { value })
        }
        TypeKind::Double => {
            let value = f64::from_bits(long()?.cast_unsigned());
            Datum::Double(if value == 0.0 { zero.into() } else { value })
        }
        TypeKind::Decimal { precision: ..=9, .. } => Datum::Decimal(int()?.into()),
        TypeKind::Decimal { precision: ..=18, .. } => Datum::Decimal(long()?.into()),
        TypeKind::Decimal { .. } => {
            let (first, rest) = bytes.split_first()?;
            let high = i128::from(first.cast_signed());
            Datum::Decimal(rest.iter().fold(high, |value, byte| value << 8 | i128::from(*byte)))
        }
        TypeKind::String | TypeKind::Char(_) | TypeKind::VarChar(_) => {
            Datum::String(str::from_utf8(bytes).ok()?.to_owned())
        }
        TypeKind::Date => Datum::Date(int()?),
        // Microseconds take 64 bits.
        TypeKind::Time(_) if bytes.len() == 8 => {
            Datum::Time((long().filter(|micros| micros % 1000 == 0)? / 1000).try_into().ok()?)
        }
        TypeKind::Time(_) => Datum::Time(int()?),
        TypeKind::Timestamp { precision: ..=3, .. } => {
            Datum::timestamp(long()?, TimeUnit::Millisecond)
        }
        TypeKind::Timestamp { precision: ..=6, .. } => {
            Datum::timestamp(long()?, TimeUnit::Microsecond)
        }
        TypeKind::Timestamp { .. } => Datum::timestamp(long()?, TimeUnit::Nanosecond),
        _ => return None,
    })
}

/// Cuts bounds on text to `length` characters, rounding the upper one up.
fn truncate(bounds: (Datum, Datum), length: usize) -> Option<(Datum, Datum)> {
    let (Datum::String(min), Datum::String(max)) = &bounds else { return Some(bounds) };
    let mut upper: String = max.chars().take(length).collect();
    if upper.len() < max.len() {
        let next = std::iter::from_fn(|| upper.pop()).find_map(|last| (last..=char::MAX).nth(1))?;
        upper.push(next);
    }
    Some((Datum::String(min.chars().take(length).collect()), Datum::String(upper)))
}
