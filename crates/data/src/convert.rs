//! Conversions between Arrow's scalar types that keep every value, or name the first they cannot.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Decimal128Array, PrimitiveArray,
    make_array, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use lakelatch_core::Result;

pub(super) const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// Why an array does not fit a type.
#[derive(Debug)]
pub(super) struct CastError {
    /// The first value at fault, or none if the array's type is.
    pub(super) index: Option<usize>,
    pub(super) cause: String,
}

pub(super) type CastResult<T> = Result<T, CastError>;

impl CastError {
    pub(super) fn of_type(cause: impl Into<String>) -> Self {
        Self { index: None, cause: cause.into() }
    }

    pub(super) fn of_arrow_type(given: &DataType) -> Self {
        Self::of_type(format!("it was given the Arrow type {:?}", given.to_string()))
    }

    pub(super) fn at(index: usize, cause: impl Into<String>) -> Self {
        Self { index: Some(index), cause: cause.into() }
    }

    /// Blames one value, and shows it.
    pub(super) fn of_value(array: &dyn Array, index: usize, complaint: &str) -> Self {
        const SHOWN_MAX: usize = 60;
        let value = array.slice(index, 1);
        // Arrow cannot print a named zone without a zone database, and the ticks are in UTC anyway.
        let value = match value.data_type() {
            DataType::Timestamp(unit, Some(_)) => {
                relabel(&value, &DataType::Timestamp(*unit, None))
            }
            _ => Ok(value),
        };
        let text = value.ok().and_then(|value| array_value_to_string(&value, 0).ok());
        let shown: String = text.unwrap_or_default().chars().take(SHOWN_MAX).collect();
        Self::at(index, format!("the value {shown:?} {complaint}"))
    }
}

impl From<ArrowError> for CastError {
    fn from(error: ArrowError) -> Self {
        Self::of_type(format!("{:?}", error.to_string()))
    }
}

/// Converts a plain scalar array to a canonical type. Time zones are only relabelled, and the
/// precision of a decimal is left for the caller to check.
pub(super) fn exactly(array: &ArrayRef, target: &DataType) -> CastResult<ArrayRef> {
    let source = array.data_type();
    if source == target {
        return Ok(array.clone());
    }
    // Data frames give a column without values whatever type they like.
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(target, array.len()));
    }
    let is_bytes = |data_type: &DataType| data_type.is_string() || data_type.is_binary();
    let is_time = |data_type| matches!(data_type, &DataType::Time32(_) | &DataType::Time64(_));
    if source.is_integer() && target.is_integer() {
        cast_all(array, target, "is out of range")
    } else if source.is_numeric() && target.is_floating() {
        to_float(array, target)
    } else if source.is_numeric() && target.is_numeric() {
        to_fixed_point(array, target)
    } else if is_bytes(source) && is_bytes(target) {
        cast_all(array, target, "is not UTF-8 text")
    } else if let (Some(from), Some(to)) = (tick_nanos(source), tick_nanos(target))
        && is_time(source) == is_time(target)
    {
        to_ticks(array, target, from, to)
    } else {
        Err(CastError::of_arrow_type(source))
    }
}

/// The length of one tick of a date, time or timestamp type, in nanoseconds.
pub(super) fn tick_nanos(data_type: &DataType) -> Option<i64> {
    match data_type {
        DataType::Date32 => Some(NANOS_PER_DAY),
        DataType::Date64 => Some(1_000_000),
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Timestamp(unit, _) => {
            Some(match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            })
        }
        _ => None,
    }
}

/// The ticks of a date, time or timestamp array.
pub(super) fn ticks(array: &ArrayRef) -> CastResult<PrimitiveArray<Int64Type>> {
    Ok(if array.data_type().primitive_width() == Some(4) {
        relabel(array, &DataType::Int32)?.as_primitive::<Int32Type>().unary(i64::from)
    } else {
        relabel(array, &DataType::Int64)?.as_primitive().clone()
    })
}

/// `array` with nulls wherever the struct that holds it has one, so that what Arrow leaves there
/// is not taken for a value.
pub(super) fn masked(array: &ArrayRef, parent: Option<&NullBuffer>) -> CastResult<ArrayRef> {
    match parent.filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => Ok(nullif(array, &BooleanArray::new(!nulls.inner(), None))?),
        None => Ok(array.clone()),
    }
}

/// The same bytes under another type of the same layout.
pub(super) fn relabel(array: &dyn Array, data_type: &DataType) -> CastResult<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(data_type.clone()).build()?))
}

/// The digits and the scale of an integer or decimal array.
pub(super) fn digits(array: &ArrayRef) -> CastResult<(Decimal128Array, i32)> {
    let scale = match array.data_type() {
        DataType::Decimal128(_, scale) => {
            return Ok((array.as_primitive().clone(), (*scale).into()));
        }
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal256(_, scale) => *scale,
        _ => 0,
    };
    let wide = cast_all(array, &DataType::Decimal128(38, scale), "has more than 38 digits")?;
    Ok((wide.as_primitive().clone(), scale.into()))
}

/// The digits and the scale of the shortest decimal that reads back as `value`.
pub(super) fn float_digits(value: f64) -> Option<(i128, i32)> {
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e')?;
    let decimals = mantissa.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let scale = i32::try_from(decimals).ok()? - exponent.parse::<i32>().ok()?;
    Some((mantissa.replace('.', "").parse().ok()?, scale))
}

/// The float nearest to a decimal.
pub(super) fn nearest_float<F: std::str::FromStr>(digits: i128, scale: i32) -> Option<F> {
    format!("{digits}e{}", -scale).parse().ok()
}

/// Changes the scale of a decimal, if no digit is lost.
pub(super) fn rescale(digits: i128, from: i32, to: i32) -> Option<i128> {
    if digits == 0 || from == to {
        return Some(digits);
    }
    let factor = 10_i128.checked_pow(from.abs_diff(to))?;
    if to > from {
        digits.checked_mul(factor)
    } else {
        (digits % factor == 0).then(|| digits / factor)
    }
}

/// Fails on the first value that is not null and `is_bad`.
pub(super) fn refuse_if(
    array: &ArrayRef,
    complaint: &str,
    is_bad: impl Fn(usize) -> bool,
) -> CastResult<()> {
    match (0..array.len()).find(|&index| is_bad(index) && array.is_valid(index)) {
        Some(index) => Err(CastError::of_value(array, index, complaint)),
        None => Ok(()),
    }
}

const INEXACT: &str = "cannot be stored exactly";

/// Fails on the first value of `before` that became null in `after`.
fn kept(before: &ArrayRef, after: ArrayRef, complaint: &str) -> CastResult<ArrayRef> {
    if after.null_count() > before.null_count()
        && let Some(index) = (0..after.len()).find(|&at| after.is_null(at) && before.is_valid(at))
    {
        return Err(CastError::of_value(before, index, complaint));
    }
    Ok(after)
}

pub(super) fn cast_all(
    array: &ArrayRef,
    target: &DataType,
    complaint: &str,
) -> CastResult<ArrayRef> {
    let cast = match array.data_type() {
        DataType::FixedSizeBinary(_) => cast(&cast(array, &DataType::Binary)?, target)?,
        _ => cast(array, target)?,
    };
    kept(array, cast, complaint)
}

/// Maps the values that are not null; `convert` makes a null of those it cannot keep.
pub(super) fn map<I: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    values: &PrimitiveArray<I>,
    convert: impl Fn(I::Native) -> Option<O::Native>,
) -> ArrayRef {
    Arc::new(values.unary_opt::<_, O>(convert))
}

fn to_float(array: &ArrayRef, target: &DataType) -> CastResult<ArrayRef> {
    let mut wide = if array.data_type().is_floating() {
        cast(array, &DataType::Float64)?
    } else {
        let (values, scale) = digits(array)?;
        map::<_, Float64Type>(&values, |value| {
            if scale == 0 {
                return Some(value as f64).filter(|float| *float as i128 == value);
            }
            // 19.99 has no exact float, but it is kept if the nearest one prints as 19.99.
            let float = nearest_float(value, scale)?;
            let (back, back_scale) = float_digits(float)?;
            (rescale(back, back_scale, scale)? == value).then_some(float)
        })
    };
    if target == &DataType::Float32 {
        wide = map::<Float64Type, Float64Type>(wide.as_primitive(), |value| {
            (value.is_nan() || f64::from(value as f32) == value).then_some(value)
        });
    }
    kept(array, cast(&wide, target)?, INEXACT)
}

fn to_fixed_point(array: &ArrayRef, target: &DataType) -> CastResult<ArrayRef> {
    let scale = if let DataType::Decimal128(_, scale) = target { i32::from(*scale) } else { 0 };
    let scaled = if array.data_type().is_floating() {
        let floats = cast(array, &DataType::Float64)?;
        map::<Float64Type, Decimal128Type>(floats.as_primitive(), |value| {
            let is_whole = value.fract() == 0.0 && value.abs() < 1e38;
            let (digits, from) = if is_whole { (value as i128, 0) } else { float_digits(value)? };
            rescale(digits, from, scale)
        })
    } else {
        let (values, from) = digits(array)?;
        map::<_, Decimal128Type>(&values, |value| rescale(value, from, scale))
    };
    let scaled = kept(array, scaled, INEXACT)?;
    if target.is_integer() {
        let wide =
            map::<Decimal128Type, Int64Type>(scaled.as_primitive(), |value| value.try_into().ok());
        kept(array, cast(&wide, target)?, "is out of range")
    } else {
        relabel(&scaled, target)
    }
}

fn to_ticks(array: &ArrayRef, target: &DataType, from: i64, to: i64) -> CastResult<ArrayRef> {
    let values = ticks(array)?;
    let mut scaled = if from == to {
        Arc::new(values)
    } else if from > to {
        let factor = from / to;
        kept(
            array,
            map::<_, Int64Type>(&values, |value| value.checked_mul(factor)),
            "is out of range",
        )?
    } else {
        let factor = to / from;
        let divide = |value| (value % factor == 0).then(|| value / factor);
        kept(array, map::<_, Int64Type>(&values, divide), "is more precise than the type")?
    };
    if target.primitive_width() == Some(4) {
        scaled = kept(array, cast(&scaled, &DataType::Int32)?, "is out of range")?;
    }
    relabel(&scaled, target)
}
