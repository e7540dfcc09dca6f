//! Dates before 15 October 1582 in files that Spark wrote in its legacy mode.
//!
//! Parquet counts days in the Gregorian calendar throughout. Spark 2, and later versions on request,
//! count earlier ones in the Julian calendar, and say so in the footer. Read as they are, the usual
//! placeholder 0001-01-01 would be 0000-12-30.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, make_array};
use arrow::datatypes::{DataType, Date32Type, Int64Type};
use parquet::file::metadata::KeyValue;

use super::convert::{CastError, CastResult, NANOS_PER_DAY, relabel, tick_nanos, ticks};
use super::int96::{self, JULIAN_DAY_OF_1970};

/// 15 October 1582, the first day on which both calendars agree.
const GREGORIAN_START: i64 = -141_427;
/// Before 1900 Spark also used other offsets for a time zone than its present ones.
const YEAR_1900: i64 = -25_567;
const UTC_NAMES: [&str; 6] = ["UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00"];

/// Which values of a file are in the legacy calendar.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Calendar {
    has_legacy_dates: bool,
    has_legacy_int96: bool,
    /// Whether the footer names a time zone other than UTC.
    is_local: bool,
}

impl Calendar {
    pub(super) fn of(footer: &[KeyValue]) -> Self {
        let find = |key: &str| {
            let pair =
                footer.iter().find(|it| it.key.strip_prefix("org.apache.spark.") == Some(key));
            pair.map(|pair| pair.value.as_deref().unwrap_or_default())
        };
        let Some(version) = find("version") else { return Self::default() };
        let mut numbers = version.split('.').map(|it| it.parse().unwrap_or(u32::MAX));
        let version = (numbers.next().unwrap_or(u32::MAX), numbers.next().unwrap_or(0));
        Self {
            has_legacy_dates: version < (3, 0) || find("legacyDateTime").is_some(),
            has_legacy_int96: version < (3, 1) || find("legacyINT96").is_some(),
            is_local: find("timeZone").is_some_and(|zone| !UTC_NAMES.contains(&zone)),
        }
    }

    /// A column as the Parquet decoder gives it, with the dates that its writer meant.
    pub(super) fn rebase(self, array: &ArrayRef) -> CastResult<ArrayRef> {
        match array.data_type() {
            _ if !self.has_legacy_dates && !self.has_legacy_int96 => Ok(array.clone()),
            DataType::Date32 if self.has_legacy_dates => {
                let rebase = |day: i32| day.saturating_add(shift(day.into()) as i32);
                Ok(Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(rebase)))
            }
            zoned @ DataType::Timestamp(_, Some(_)) if self.has_legacy_dates => {
                let day = NANOS_PER_DAY / tick_nanos(zoned).unwrap_or(1);
                let rebased = ticks(array)?.try_unary::<_, Int64Type, CastError>(|tick| {
                    Ok(tick.saturating_add(self.shift_of_instant(tick.div_euclid(day))? * day))
                });
                relabel(&rebased?, zoned)
            }
            DataType::FixedSizeBinary(int96::SIZE) if self.has_legacy_int96 => {
                self.rebase_int96(array.as_fixed_size_binary())
            }
            nested if nested.is_nested() => {
                let data = array.to_data();
                let children = data.child_data().iter().map(|child| make_array(child.clone()));
                let children = children.map(|child| Ok(self.rebase(&child)?.to_data()));
                let children = children.collect::<CastResult<_>>()?;
                Ok(make_array(data.into_builder().child_data(children).build()?))
            }
            _ => Ok(array.clone()),
        }
    }

    fn rebase_int96(self, array: &FixedSizeBinaryArray) -> CastResult<ArrayRef> {
        let mut bytes = array.value_data().to_vec();
        let values = bytes.chunks_exact_mut(int96::SIZE as usize).take(array.len()).enumerate();
        for (_, value) in values.filter(|(at, _)| array.is_valid(*at)) {
            // Some writers count back from the next midnight.
            let nanos = value.first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes));
            let Some(stored) = value.last_chunk_mut() else { continue };
            let day = i32::from_le_bytes(*stored);
            let since_1970 = i64::from(day) + nanos.div_euclid(NANOS_PER_DAY) - JULIAN_DAY_OF_1970;
            let shift = self.shift_of_instant(since_1970)?;
            *stored = day.saturating_add(shift as i32).to_le_bytes();
        }
        let nulls = array.nulls().cloned();
        Ok(Arc::new(FixedSizeBinaryArray::try_new(int96::SIZE, bytes.into(), nulls)?))
    }

    fn shift_of_instant(self, day: i64) -> CastResult<i64> {
        if self.is_local && day < YEAR_1900 {
            return Err(CastError::of_type(
                "it holds a time before 1900 in Spark's legacy calendar and a local time zone; \
                 rewrite the file with Spark's rebase modes set to CORRECTED",
            ));
        }
        Ok(shift(day))
    }
}

/// How many days later the Gregorian calendar has the date that the Julian one gives to `day`.
fn shift(day: i64) -> i64 {
    /// 1 March of the year 0 in the Julian calendar. Counted from March, a leap day ends its year.
    const MARCH_OF_YEAR_0: i64 = -719_470;
    if day >= GREGORIAN_START {
        return 0;
    }
    let year = (4 * (day - MARCH_OF_YEAR_0) + 3).div_euclid(4 * 365 + 1);
    2 - year.div_euclid(100) + year.div_euclid(400)
}
