//! Dates, times and timestamps in their usual spellings.

use arrow::datatypes::TimeUnit;
use chrono::format::{Item, Numeric, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, Month, NaiveDate};

use crate::options::DateOrder;

const SECOND: i64 = 1_000_000_000;

/// A date, perhaps with a time of day and an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Moment {
    pub(crate) days: i32,
    /// Nanoseconds since midnight.
    pub(crate) time: Option<i64>,
    /// Seconds east of UTC.
    pub(crate) offset: Option<i32>,
    /// The spelling depends on the order of day and month.
    pub(crate) ordered: bool,
}

impl Moment {
    /// The time since 1970 at `offset`, if `unit` holds it exactly.
    pub(crate) fn since_epoch(&self, unit: TimeUnit, offset: i32) -> Option<i64> {
        let (midnight, time) =
            (i64::from(self.days) * 86_400 - i64::from(offset), self.time.unwrap_or(0));
        let step = match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        let steps = i128::from(midnight) * i128::from(SECOND / step) + i128::from(time / step);
        i64::try_from(steps).ok().filter(|_| time % step == 0)
    }
}

pub(crate) fn parse(text: &str, order: DateOrder, pattern: Option<&str>) -> Option<Moment> {
    let matched = pattern.and_then(|pattern| NaiveDate::parse_and_remainder(text, pattern).ok());
    // To chrono, `%Y` takes the 24 of 31/01/24 as the year 24.
    let custom = matched.filter(|(date, rest)| {
        let year = date.year();
        year >= 1000 || text[..text.len() - rest.len()].contains(&format!("{:04}", year.abs()))
    });
    custom.and_then(|(date, rest)| Scanner(rest).moment(date, false)).or_else(|| {
        let order = pattern.and_then(|pattern| order_by(pattern, text)).unwrap_or(order);
        let mut scanner = Scanner(text);
        let (date, ordered) = scanner.date(order)?;
        let moment = scanner.moment(date, ordered)?;
        let is_reversed = matched.is_none() && pattern.is_some_and(|it| matches_swapped(text, it));
        (!is_reversed).then_some(moment)
    })
}

/// The order of `pattern`, if it starts with day and month, and parts them as `text` does.
fn order_by(pattern: &str, text: &str) -> Option<DateOrder> {
    let mut items = StrftimeItems::new(pattern);
    let (Item::Numeric(first, _), Item::Literal(separator)) = (items.next()?, items.next()?) else {
        return None;
    };
    let order = match first {
        Numeric::Day => DateOrder::DayFirst,
        Numeric::Month => DateOrder::MonthFirst,
        _ => return None,
    };
    text.trim_start_matches(|it: char| it.is_ascii_digit()).starts_with(separator).then_some(order)
}

/// Whether `text` has the shape of `pattern` once day and month change places.
fn matches_swapped(text: &str, pattern: &str) -> bool {
    let items = StrftimeItems::new(pattern).map(|item| match item {
        Item::Numeric(Numeric::Day, pad) => Item::Numeric(Numeric::Month, pad),
        Item::Numeric(Numeric::Month, pad) => Item::Numeric(Numeric::Day, pad),
        item => item,
    });
    parse_and_remainder(&mut Parsed::new(), text, items).is_ok()
}

/// A time of day, in milliseconds since midnight.
pub(crate) fn time_milliseconds(text: &str) -> Option<i64> {
    let mut scanner = Scanner(text);
    let time = scanner.time()?;
    (scanner.0.is_empty() && time % 1_000_000 == 0).then_some(time / 1_000_000)
}

pub(crate) fn offset_seconds(text: &str) -> Option<i32> {
    let mut scanner = Scanner(text);
    if (scanner.word("Z") || scanner.word("UTC") || scanner.word("GMT")) && scanner.0.is_empty() {
        return Some(0);
    }
    let sign = if scanner.one_of(b"+-")? == b'-' { -1 } else { 1 };
    let (hours, minutes) = match scanner.number()? {
        (both, 4) => (both / 100, both % 100),
        (hours, 1 | 2) if scanner.word(":") => (hours, scanner.two_digits()?),
        (hours, 1 | 2) => (hours, 0),
        _ => return None,
    };
    (scanner.0.is_empty() && hours < 24 && minutes < 60)
        .then(|| sign * (hours * 3600 + minutes * 60) as i32)
}

struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    fn moment(mut self, date: NaiveDate, ordered: bool) -> Option<Moment> {
        let mut moment = Moment { days: date.to_epoch_days(), time: None, offset: None, ordered };
        if !self.0.is_empty() {
            self.one_of(b"Tt ,")?;
            self.spaces();
            moment.time = Some(self.time()?);
            self.spaces();
        }
        if !self.0.is_empty() {
            moment.offset = Some(offset_seconds(self.0)?);
        }
        Some(moment)
    }

    fn date(&mut self, order: DateOrder) -> Option<(NaiveDate, bool)> {
        let date =
            |year, month, day, ordered| Some((NaiveDate::from_ymd_opt(year, month, day)?, ordered));
        if let Some(month) = self.month_name() {
            self.punctuation();
            let (day, _) = self.number()?;
            self.punctuation();
            return date(self.year()?, month, day, false);
        }
        let sign = self.one_of(b"+-");
        let (first, length) = self.number()?;
        let separator = self.one_of(b"-/. ")?;
        if length == 4 || (sign.is_some() && length > 4) {
            let year = if sign == Some(b'-') { -(first as i32) } else { first as i32 };
            let month = self.month_name().or_else(|| self.short_number())?;
            self.one_of(&[separator]).filter(|separator| *separator != b' ')?;
            return date(year, month, self.short_number()?, false);
        }
        if sign.is_some() || length > 2 {
            return None;
        }
        self.spaces();
        if let Some(month) = self.month_name() {
            self.punctuation();
            return date(self.year()?, month, first, false);
        }
        let second = self.short_number()?;
        self.one_of(&[separator]).filter(|separator| *separator != b' ')?;
        match order {
            DateOrder::DayFirst => date(self.year()?, second, first, true),
            DateOrder::MonthFirst => date(self.year()?, first, second, true),
        }
    }

    fn time(&mut self) -> Option<i64> {
        let mut hours = self.short_number()?;
        self.one_of(b":")?;
        let minutes = self.two_digits()?;
        let (mut seconds, mut nanoseconds) = (0, 0);
        if self.word(":") {
            seconds = self.two_digits()?;
            if self.one_of(b".,").is_some() {
                let (fraction, length) = self.number()?;
                nanoseconds = fraction * 10_u32.pow(9 - length as u32);
            }
        }
        self.spaces();
        let afternoon = self.word("PM");
        if afternoon || self.word("AM") {
            hours = (1..=12).contains(&hours).then_some(hours % 12 + 12 * u32::from(afternoon))?;
        }
        (hours < 24 && minutes < 60 && seconds < 60).then(|| {
            i64::from(hours * 3600 + minutes * 60 + seconds) * SECOND + i64::from(nanoseconds)
        })
    }

    /// Up to nine digits, and how many there were.
    #[inline(always)]
    fn number(&mut self) -> Option<(u32, usize)> {
        let length = self.0.bytes().take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        let value = || digits.bytes().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
        (1..=9).contains(&length).then(|| (value(), length))
    }

    fn short_number(&mut self) -> Option<u32> {
        self.number().filter(|(_, length)| *length <= 2).map(|(value, _)| value)
    }

    fn two_digits(&mut self) -> Option<u32> {
        self.number().filter(|(_, length)| *length == 2).map(|(value, _)| value)
    }

    /// A year in full: two digits leave the century open.
    fn year(&mut self) -> Option<i32> {
        self.number().filter(|(_, length)| *length == 4).map(|(value, _)| value as i32)
    }

    fn month_name(&mut self) -> Option<u32> {
        let length = self.0.bytes().take_while(u8::is_ascii_alphabetic).count();
        let (name, rest) = (length >= 3).then(|| self.0.split_at(length))?;
        let month: Month =
            if name.eq_ignore_ascii_case("sept") { "sep" } else { name }.parse().ok()?;
        self.0 = rest;
        Some(month.number_from_month())
    }

    #[inline(always)]
    fn one_of(&mut self, allowed: &[u8]) -> Option<u8> {
        let first = self.0.bytes().next().filter(|first| allowed.contains(first))?;
        self.0 = &self.0[1..];
        Some(first)
    }

    #[inline(always)]
    fn word(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        let found = split.filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn spaces(&mut self) {
        self.0 = self.0.trim_start();
    }

    fn punctuation(&mut self) {
        self.0 = self.0.trim_start_matches([' ', ',', '.', '-', '/']);
    }
}
