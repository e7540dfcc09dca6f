//! Transforms and their values as text, in Spark's spelling.

use chrono::NaiveDate;

use super::Transform;
use crate::types::DataType;
use crate::{CodecResult, Datum, datum_text, invalid, quote};

/// Splits `day(ts), bucket(16, id)` at the commas that are outside the brackets of a transform.
/// Nothing is trimmed.
pub fn split_list(text: &str) -> Vec<&str> {
    let (mut items, mut rest) = (Vec::new(), text);
    loop {
        let is_call = rest.split_once('(').is_some_and(|(name, _)| named(name, 1).is_some());
        let mut is_quoted = false;
        let closes = |character| {
            is_quoted ^= character == '`';
            !is_quoted && character == ')'
        };
        let start = if is_call { rest.find(closes).unwrap_or(0) } else { 0 };
        let Some(length) = rest[start..].find(',') else {
            items.push(rest);
            return items;
        };
        items.push(&rest[..start + length]);
        rest = &rest[start + length + 1..];
    }
}

fn named(name: &str, size: u32) -> Option<Transform> {
    Some(match name.trim().to_ascii_lowercase().as_str() {
        "identity" => Transform::Identity,
        "bucket" => Transform::Bucket(size),
        "truncate" => Transform::Truncate(size),
        "year" | "years" => Transform::Year,
        "month" | "months" => Transform::Month,
        "day" | "days" | "date" => Transform::Day,
        "hour" | "hours" | "date_hour" => Transform::Hour,
        "void" => Transform::Void,
        _ => return None,
    })
}

/// The transform that `text` calls, and the path of its column. There is none if it calls none.
pub(crate) fn parse_call(text: &str) -> Option<CodecResult<(Transform, &str)>> {
    let (name, arguments) = text.trim().strip_suffix(')')?.split_once('(')?;
    let transform = named(name, 1)?;
    if !matches!(transform, Transform::Bucket(_) | Transform::Truncate(_)) {
        return Some(Ok((transform, arguments.trim())));
    }
    // Spark takes the number before the column or after it.
    let orders = [arguments.split_once(','), arguments.rsplit_once(',').map(|it| (it.1, it.0))];
    let sized = orders
        .into_iter()
        .flatten()
        .find_map(|(size, path)| Some((named(name, size.trim().parse().ok()?)?, path.trim())));
    Some(sized.ok_or_else(|| {
        invalid!("{} needs a number and a column, as in {}(16, id)", quote(text), transform.name())
    }))
}

/// The transform of the column at `path`, as [`parse_call`] reads it.
pub(crate) fn spell_call(transform: Transform, path: &str) -> String {
    match transform {
        Transform::Identity => path.into(),
        Transform::Bucket(size) | Transform::Truncate(size) => {
            format!("{}({size}, {path})", transform.name())
        }
        _ => format!("{}({path})", transform.name()),
    }
}

impl Transform {
    /// One of its values, of the `result` type, for people and for the names of folders: `2024` for
    /// a year, `2024-03` for a month, `2024-03-01` for a day and `2024-03-01-13` for an hour.
    ///
    /// Returns `None` for a time beyond the calendar.
    pub fn format_value(self, value: &Datum, result: &DataType) -> Option<String> {
        Some(match (self, value) {
            (Self::Year, Datum::Int(years)) => format!("{:04}", 1970 + i64::from(*years)),
            (Self::Month, Datum::Int(months)) => {
                format!("{:04}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1)
            }
            (Self::Hour, Datum::Int(hours)) => {
                let day = NaiveDate::from_epoch_days(hours.div_euclid(24))?;
                format!("{day}-{:02}", hours.rem_euclid(24))
            }
            _ => datum_text::format(value, &result.kind)?,
        })
    }

    /// Reads what [`format_value`](Self::format_value) gives, if some row could have that value.
    pub(crate) fn parse_value(self, text: &str, result: &DataType) -> Option<Datum> {
        let plain = || datum_text::parse(text, &result.kind).filter(|datum| datum.fits(result));
        let last_number = |below: u8| {
            let (start, last) = text.trim().rsplit_once('-')?;
            Some((start, i32::from(last.parse::<u8>().ok().filter(|it| *it < below)?)))
        };
        let years = |text: &str| Some(i32::from(text.parse::<i16>().ok()?) - 1970);
        match self {
            Self::Identity | Self::Day => plain(),
            Self::Void => None,
            Self::Bucket(count) => Some(Datum::Int(
                text.trim().parse::<u32>().ok().filter(|it| *it < count)?.try_into().ok()?,
            )),
            Self::Truncate(_) => plain().filter(|value| {
                self.apply_to(Some(value), result).is_ok_and(|cut| cut.as_ref() == Some(value))
            }),
            // Fewer digits are more likely the count since 1970 that other tools show.
            Self::Year => years(text.trim()).filter(|_| text.trim().len() >= 4).map(Datum::Int),
            Self::Month => {
                let (year, month) = last_number(13).filter(|it| it.1 > 0)?;
                Some(Datum::Int(years(year)? * 12 + month - 1))
            }
            Self::Hour => {
                let (day, hour) = last_number(24)?;
                let day = day.parse::<NaiveDate>().ok()?.to_epoch_days();
                Some(Datum::Int(day.checked_mul(24)?.checked_add(hour)?))
            }
        }
    }

    /// What its values look like, for a message.
    pub(crate) fn describe_values(self, result: &DataType) -> String {
        let kind = &result.kind;
        match self {
            Self::Identity | Self::Day => format!("a {kind} such as {}", datum_text::example(kind)),
            Self::Bucket(count) => format!("a number from 0 to {}", count.saturating_sub(1)),
            Self::Truncate(width) => format!("a {kind} that is already truncated to {width}"),
            Self::Year => "a year such as 2024".into(),
            Self::Month => "a month such as 2024-01".into(),
            Self::Hour => "an hour such as 2024-01-31-13".into(),
            Self::Void => "null".into(),
        }
    }
}
