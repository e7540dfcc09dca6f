//! Making the values of SQL fit a table's column, without changing one.
//!
//! The library's rules apply, with what SQL needs to spell a value at all: text may be a date or a
//! time, `0.1` may be a `FLOAT`, and a computed timestamp is in UTC, with or without a zone.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, make_array};
use arrow::datatypes::{DataType, Field, Float64Type, Metadata, TimeUnit};
use lakelatch::internal::{DECLARED_TYPE_KEY, cast_field};

use crate::error::{SqlResult, invalid};
use crate::spool::laid_out;

/// Where values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provenance {
    /// A column of the caller's, which may well be in local time.
    Given,
    Computed,
}

/// The metadata of `field` that is part of its type. DataFusion trips over the rest.
pub(crate) fn type_metadata(field: &Field) -> Metadata {
    let is_type = |key: &str| key.starts_with("ARROW:extension:") || key == DECLARED_TYPE_KEY;
    field.metadata().iter().filter(|(key, _)| is_type(key)).collect()
}

/// `values`, which came as the field `source`, in the type of `column`. Nulls are left for the
/// writer to refuse.
pub(crate) fn lossless_cast(
    values: &ArrayRef,
    source: &Field,
    column: &Field,
    origin: Provenance,
) -> SqlResult<ArrayRef> {
    let is_alike = type_metadata(source) == type_metadata(column);
    let values = match (values.data_type(), column.data_type()) {
        (given, wanted) if given == wanted && is_alike => return Ok(values.clone()),
        (given, wanted) if given.is_string() && wanted.is_temporal() => parsed(values, column)?,
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone))
            if origin == Provenance::Computed =>
        {
            let data_type = DataType::Timestamp(*unit, zone.clone());
            make_array(values.to_data().into_builder().data_type(data_type).build()?)
        }
        (DataType::Float64, DataType::Float32) => {
            let narrowed: Float64Array = values.as_primitive::<Float64Type>().unary(as_printed);
            Arc::new(narrowed)
        }
        (given, wanted) if given.is_floating() && (wanted.is_integer() || wanted.is_decimal()) => {
            check_not_rounded(values, column)?;
            values.clone()
        }
        _ => values.clone(),
    };
    Ok(cast_field(&values, source, &column.clone().with_nullable(true))?)
}

/// Refuses floats that an integer may have been rounded to. SQL makes a float of an integer that
/// stands beside one, as in `coalesce(n, 0.0)` or `VALUES (9007199254740993), (2.0)`.
fn check_not_rounded(floats: &ArrayRef, column: &Field) -> SqlResult<()> {
    let digits = match floats.data_type() {
        DataType::Float64 => f64::MANTISSA_DIGITS,
        _ => f32::MANTISSA_DIGITS,
    };
    let doubtful = (1_u64 << digits) as f64..=u64::MAX as f64;
    let doubles = laid_out(floats, &DataType::Float64)?;
    let mut doubles = doubles.as_primitive::<Float64Type>().iter().flatten();
    let Some(value) = doubles.find(|it| doubtful.contains(&it.abs())) else { return Ok(()) };
    Err(invalid(format_args!(
        "column {:?}: {value} is a float, and so large that it may have been rounded; keep floats \
         such as 2.0 away from such integers, or CAST it",
        column.name()
    )))
}

/// The `FLOAT` that prints as `value` does, if there is one.
fn as_printed(value: f64) -> f64 {
    let narrow = value as f32;
    let is_kept = f64::from(narrow) == value || narrow.to_string().parse() == Ok(value);
    if is_kept { narrow.into() } else { value }
}

/// Parses to the finest unit, so that digits which the column cannot hold are seen.
fn parsed(texts: &ArrayRef, column: &Field) -> SqlResult<ArrayRef> {
    let zone = match column.data_type() {
        DataType::Timestamp(_, zone) => zone.clone(),
        _ => None,
    };
    let instants = |unit| laid_out(texts, &DataType::Timestamp(unit, zone.clone()));
    let parsed = match column.data_type() {
        DataType::Time32(_) => laid_out(texts, &DataType::Time64(TimeUnit::Nanosecond)),
        // Nanoseconds end in the year 2262.
        _ => instants(TimeUnit::Nanosecond).or_else(|_| instants(TimeUnit::Microsecond)),
    };
    parsed.map_err(|error| invalid(format_args!("column {:?}: {}", column.name(), error.0)))
}

/// The position of `name` among `names`: spelled exactly, or else in one other letter case.
pub(crate) fn position<'a>(
    names: impl Iterator<Item = &'a String> + Clone,
    name: &str,
) -> Option<usize> {
    names.clone().position(|known| known == name).or_else(|| {
        let lower = name.to_lowercase();
        let mut alike = names.enumerate().filter(|(_, known)| known.to_lowercase() == lower);
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}

/// The position of the column `name` of `whose`, which has `schema`.
pub(crate) fn column_of(
    whose: &str,
    schema: &arrow::datatypes::Schema,
    name: &str,
) -> SqlResult<usize> {
    let names = schema.fields().iter().map(|field| field.name());
    position(names.clone(), name).ok_or_else(|| {
        let names: Vec<_> = names.collect();
        invalid(format_args!("the {whose} has no column {name:?}, only {names:?}"))
    })
}
