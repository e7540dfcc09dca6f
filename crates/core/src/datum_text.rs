//! Scalar values as text, spelled as Java prints them.

use std::fmt::{Display, LowerExp};

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use crate::types::TypeKind;
use crate::{Datum, NANOS_PER_MILLI};

/// Returns `None` for a date or a time beyond the calendar.
pub fn format(value: &Datum, kind: &TypeKind) -> Option<String> {
    Some(match value {
        Datum::Boolean(value) => value.to_string(),
        Datum::TinyInt(value) => value.to_string(),
        Datum::SmallInt(value) => value.to_string(),
        Datum::Int(value) => value.to_string(),
        Datum::BigInt(value) => value.to_string(),
        Datum::Float(value) => format_float(*value),
        Datum::Double(value) => format_float(*value),
        Datum::Decimal(unscaled) => {
            let TypeKind::Decimal { precision, scale } = *kind else { return None };
            Decimal128Type::format_decimal(*unscaled, precision, scale.cast_signed())
        }
        Datum::String(text) => text.clone(),
        Datum::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Datum::Date(days) => NaiveDate::from_epoch_days(*days)?.to_string(),
        Datum::Time(millis) => {
            let millis = u32::try_from(*millis).ok()?;
            let nanos = millis % 1000 * NANOS_PER_MILLI;
            format_time(NaiveTime::from_num_seconds_from_midnight_opt(millis / 1000, nanos)?)
        }
        Datum::Timestamp { millis, nanos } => {
            let moment = DateTime::from_timestamp_millis(*millis)?.naive_utc();
            let time = moment.time().with_nanosecond(moment.nanosecond() + nanos)?;
            format!("{}T{}", moment.date(), format_time(time))
        }
    })
}

/// Leaves out zero seconds, and gives a fraction 3, 6 or 9 digits.
fn format_time(time: NaiveTime) -> String {
    match (time.second(), time.nanosecond()) {
        (0, 0) => format!("{:02}:{:02}", time.hour(), time.minute()),
        _ => time.to_string(),
    }
}

fn format_float<T: Copy + Display + LowerExp + Into<f64>>(value: T) -> String {
    let with_point =
        |digits: &str| format!("{digits}{}", if digits.contains('.') { "" } else { ".0" });
    let magnitude = value.into().abs();
    if magnitude == 0.0 || (1e-3..1e7).contains(&magnitude) {
        return with_point(&value.to_string());
    }
    let scientific = format!("{value:e}");
    match scientific.split_once('e') {
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
        None => scientific.replace("inf", "Infinity"),
    }
}

/// Whether text shown bare could be taken for something else.
pub(crate) fn needs_quotes(text: &str) -> bool {
    text.is_empty()
        || text == "null"
        || text.trim() != text
        || text.contains(|character: char| character.is_control() || "/\"".contains(character))
}

/// Returns `None` unless the text is exactly a value of the type.
pub fn parse(text: &str, kind: &TypeKind) -> Option<Datum> {
    let trimmed = text.trim();
    Some(match kind {
        TypeKind::Boolean => Datum::Boolean(trimmed.to_ascii_lowercase().parse().ok()?),
        TypeKind::TinyInt => Datum::TinyInt(trimmed.parse().ok()?),
        TypeKind::SmallInt => Datum::SmallInt(trimmed.parse().ok()?),
        TypeKind::Int => Datum::Int(trimmed.parse().ok()?),
        TypeKind::BigInt => Datum::BigInt(trimmed.parse().ok()?),
        TypeKind::Float => Datum::Float(trimmed.parse().ok()?),
        TypeKind::Double => Datum::Double(trimmed.parse().ok()?),
        TypeKind::Decimal { scale, .. } => Datum::Decimal(parse_decimal(trimmed, *scale)?),
        TypeKind::String | TypeKind::Char(_) | TypeKind::VarChar(_) => Datum::String(text.into()),
        TypeKind::Bytes | TypeKind::Binary(_) | TypeKind::VarBinary(_) => Datum::Bytes(text.into()),
        TypeKind::Date => Datum::Date(trimmed.parse::<NaiveDate>().ok()?.to_epoch_days()),
        TypeKind::Time(_) => {
            let time: NaiveTime = trimmed.parse().ok()?;
            let millis =
                time.num_seconds_from_midnight() * 1000 + time.nanosecond() / NANOS_PER_MILLI;
            let exact = time.nanosecond().is_multiple_of(NANOS_PER_MILLI);
            exact.then_some(Datum::Time(millis.cast_signed()))?
        }
        TypeKind::Timestamp { zoned, .. } => {
            let moment = parse_timestamp(trimmed, *zoned)?.and_utc();
            let nanos = moment.nanosecond() % NANOS_PER_MILLI;
            Datum::Timestamp { millis: moment.timestamp_millis(), nanos }
        }
        TypeKind::Array(_) | TypeKind::Map(..) | TypeKind::Row(_) => return None,
    })
}

/// Java spells small values and zeros with an exponent, such as `1E-8` and `0E-18`.
fn parse_decimal(text: &str, scale: u8) -> Option<i128> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let has_digits = number.contains(|character: char| character.is_ascii_digit());
    if !has_digits || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let zero = if whole.ends_with(|character: char| character.is_ascii_digit()) { "" } else { "0" };
    let digits: i128 = format!("{whole}{zero}{fraction}").parse().ok()?;
    let shift = i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale)
        - i64::try_from(fraction.len()).ok()?;
    if digits == 0 {
        return Some(0);
    }
    let factor = 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    if shift < 0 {
        (digits % factor == 0).then(|| digits / factor)
    } else {
        digits.checked_mul(factor)
    }
}

/// Text without an offset is in UTC; only a zoned type takes one with an offset.
fn parse_timestamp(text: &str, zoned: bool) -> Option<NaiveDateTime> {
    let with_offset = || {
        let without_seconds = || DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M%#z");
        let hours_only = |_| DateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f%#z");
        let moment = text.parse::<DateTime<FixedOffset>>().or_else(hours_only);
        Some(moment.or_else(|_| without_seconds()).ok()?.naive_utc())
    };
    parse_local_time(text).or_else(|| with_offset().filter(|_| zoned))
}

/// A date with an optional time, unless the text has an offset or is anything else.
pub fn parse_local_time(text: &str) -> Option<NaiveDateTime> {
    let text = text.trim();
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    Some(NaiveDateTime::new(date.parse().ok()?, time.parse().ok()?))
}

/// A value to show in a message.
pub(crate) fn example(kind: &TypeKind) -> &'static str {
    match kind {
        TypeKind::Boolean => "true",
        TypeKind::Date => "2024-01-31",
        TypeKind::Time(_) => "12:30:00",
        TypeKind::Timestamp { .. } => "2024-01-31T12:30:00",
        _ => "0",
    }
}
