//! Transforms of whole arrays.

use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType as Arrow, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit,
};

use super::Transform;
use crate::{CodecError, CodecResult, invalid};

const MICROS_PER_HOUR: i64 = 3_600_000_000;
const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

impl Transform {
    /// The partition value of each of `values`. Both arrays have canonical Arrow types.
    pub fn apply(self, values: &ArrayRef) -> CodecResult<ArrayRef> {
        let given = values.data_type();
        let is_instant = matches!(given, Arrow::Date32 | Arrow::Timestamp(..));
        Ok(match self {
            Self::Identity => values.clone(),
            Self::Void => new_null_array(given, values.len()),
            Self::Bucket(count @ 1..) => Arc::new(self.buckets(values, count)?),
            Self::Truncate(width @ 1..) => self.truncated(values, width)?,
            Self::Year if is_instant => {
                Arc::new(narrowed(&days(values)?, |day| month_of(day).div_euclid(12))?)
            }
            Self::Month if is_instant => Arc::new(narrowed(&days(values)?, month_of)?),
            Self::Day if is_instant => {
                Arc::new(narrowed(&days(values)?, |day| day)?.reinterpret_cast::<Date32Type>())
            }
            Self::Hour if matches!(given, Arrow::Timestamp(..)) => {
                Arc::new(narrowed(&periods(values, MICROS_PER_HOUR)?, |hour| hour)?)
            }
            _ => return Err(self.misfit(given)),
        })
    }

    fn buckets(self, values: &ArrayRef, count: u32) -> CodecResult<Int32Array> {
        let bucket = |bytes: &[u8]| {
            ((murmur3::murmur3_32_of_slice(bytes, 0) & (u32::MAX >> 1)) % count).cast_signed()
        };
        let of_longs = |longs: Int64Array| longs.unary(|value| bucket(&value.to_le_bytes()));
        Ok(match values.data_type() {
            Arrow::Int8 | Arrow::Int16 | Arrow::Int32 | Arrow::Int64 | Arrow::Date32 => {
                of_longs(longs(values)?)
            }
            // Whatever their precision, times are hashed as microseconds.
            Arrow::Time32(_) | Arrow::Timestamp(..) => of_longs(periods(values, 1)?),
            Arrow::Decimal128(..) => values.as_primitive::<Decimal128Type>().unary(|unscaled| {
                let sign_bits = unscaled.leading_zeros().max(unscaled.leading_ones()) as usize;
                bucket(&unscaled.to_be_bytes()[(sign_bits - 1) / 8..])
            }),
            Arrow::Utf8 => {
                Int32Array::from_unary(values.as_string::<i32>(), |text| bucket(text.as_bytes()))
            }
            Arrow::Binary => Int32Array::from_unary(values.as_binary::<i32>(), bucket),
            other => return Err(self.misfit(other)),
        })
    }

    /// As in Java, a number wraps if its multiple lies below the lowest of its type.
    fn truncated(self, values: &ArrayRef, width: u32) -> CodecResult<ArrayRef> {
        let (length, step) = (width as usize, i64::from(width));
        Ok(match values.data_type() {
            Arrow::Int8 | Arrow::Int16 | Arrow::Int32 => Arc::new(
                longs(values)?.unary::<_, Int32Type>(|it| (it - it.rem_euclid(step)) as i32),
            ),
            Arrow::Int64 => Arc::new(
                longs(values)?.unary::<_, Int64Type>(|it| it.wrapping_sub(it.rem_euclid(step))),
            ),
            decimal @ Arrow::Decimal128(..) => {
                let floor = |it: i128| it.wrapping_sub(it.rem_euclid(step.into()));
                let floored = values.as_primitive::<Decimal128Type>().unary(floor);
                Arc::new(arrow::array::Decimal128Array::with_data_type(floored, decimal.clone()))
            }
            Arrow::Utf8 => {
                let texts = values.as_string::<i32>().iter();
                Arc::new(StringArray::from_iter(texts.map(|text| {
                    let text = text?;
                    Some(text.char_indices().nth(length).map_or(text, |(end, _)| &text[..end]))
                })))
            }
            Arrow::Binary => {
                let all = values.as_binary::<i32>().iter();
                Arc::new(BinaryArray::from_iter(
                    all.map(|bytes| bytes.map(|bytes| &bytes[..length.min(bytes.len())])),
                ))
            }
            other => return Err(self.misfit(other)),
        })
    }

    fn misfit(self, given: &Arrow) -> CodecError {
        invalid!("{self:?} does not take values of Arrow's {given}; {}", self.advice())
    }
}

/// Integers, or the ticks of dates and times.
fn longs(values: &ArrayRef) -> CodecResult<Int64Array> {
    let longs = cast(values, &Arrow::Int64).map_err(|cause| invalid!("{cause}"))?;
    Ok(longs.as_primitive().clone())
}

fn days(values: &ArrayRef) -> CodecResult<Int64Array> {
    match values.data_type() {
        Arrow::Date32 => longs(values),
        _ => periods(values, MICROS_PER_DAY),
    }
}

/// How many whole periods of so many microseconds lie before each time.
fn periods(values: &ArrayRef, micros: i64) -> CodecResult<Int64Array> {
    let tick_nanos = match values.data_type() {
        Arrow::Timestamp(TimeUnit::Nanosecond, _) => 1,
        Arrow::Timestamp(TimeUnit::Microsecond, _) => 1000,
        Arrow::Timestamp(TimeUnit::Millisecond, _) | Arrow::Time32(TimeUnit::Millisecond) => {
            1_000_000
        }
        other => return Err(invalid!("Arrow's {other} is not a canonical type of time")),
    };
    let (ticks, period_nanos) = (longs(values)?, micros * 1000);
    if period_nanos >= tick_nanos {
        let per_period = period_nanos / tick_nanos;
        return Ok(ticks.unary(|tick| tick.div_euclid(per_period)));
    }
    ticks.try_unary(|tick| tick.checked_mul(tick_nanos / period_nanos).ok_or_else(too_distant))
}

fn narrowed(counts: &Int64Array, map: impl Fn(i64) -> i64) -> CodecResult<Int32Array> {
    counts.try_unary(|count| map(count).try_into().map_err(|_| too_distant()))
}

fn too_distant() -> CodecError {
    invalid!("a time is too far from 1970 to have a partition; correct the input")
}

/// The month of a day, both counted from 1970. Calendar libraries end before a `DATE` does.
fn month_of(day: i64) -> i64 {
    const DAYS_PER_ERA: i64 = 146_097;
    // Eras of 400 years are counted from 1 March of the year 0, so that a leap day ends its year.
    let day = day + 719_468;
    let (era, day) = (day.div_euclid(DAYS_PER_ERA), day.rem_euclid(DAYS_PER_ERA));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day_of_year = day - (365 * year + year / 4 - year / 100);
    (era * 400 + year - 1970) * 12 + (5 * day_of_year + 2) / 153 + 2
}
