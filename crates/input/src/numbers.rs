//! Numbers as people spell them, converted exactly or not at all.

use std::fmt::LowerExp;
use std::io::Write;
use std::str::FromStr;

use crate::options::DecimalMark;

/// A finite number in decimal notation.
#[derive(Clone, Copy)]
pub(crate) struct Number<'a> {
    /// The whole number, in the form that Rust parses.
    plain: &'a str,
    negative: bool,
    pub(crate) whole: &'a [u8],
    pub(crate) fraction: &'a [u8],
    pub(crate) exponent: Option<i32>,
}

/// Reads `text` with the given decimal mark. `scratch` holds it if it has to be respelled.
pub(crate) fn parse<'a>(
    text: &'a str,
    mark: DecimalMark,
    scratch: &'a mut String,
) -> Option<Number<'a>> {
    if (mark == DecimalMark::Point || !text.contains('.'))
        && let Some(number) = Number::plain(text)
    {
        return Some(number);
    }
    respell(text, mark, scratch)?;
    Number::plain(scratch)
}

/// Whether the decimal mark matters to the meaning of `text`.
pub(crate) fn has_mark(text: &str) -> bool {
    text.bytes().any(|byte| byte == b'.' || byte == b',')
}

/// NaN and the infinities.
pub(crate) fn non_finite(text: &str) -> Option<f64> {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    let known = ["nan", "inf", "infinity"].iter().any(|name| name.eq_ignore_ascii_case(word));
    known.then(|| text.parse().ok()).flatten()
}

/// Drops thousands separators, and turns the signs of typography and accounting into a minus.
fn respell(text: &str, mark: DecimalMark, plain: &mut String) -> Option<()> {
    let (decimal, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let negative = (text.strip_prefix(['-', '\u{2212}']))
        .or_else(|| text.strip_suffix('-'))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let digits = negative.or(text.strip_prefix('+')).unwrap_or(text);
    if !digits.starts_with(|first: char| first.is_ascii_digit() || first == decimal) {
        return None;
    }
    plain.clear();
    plain.extend(negative.map(|_| '-'));
    let (whole, fraction) = match digits.split_once(decimal) {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (digits, None),
    };
    let separators = [thousands, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
    match whole.chars().find(|character| separators.contains(character)) {
        Some(separator) => {
            let last = whole.matches(separator).count();
            for (index, group) in whole.split(separator).enumerate() {
                let fits = match group.len() {
                    1..=3 if index == 0 => !group.starts_with('0'),
                    // Indian grouping: 12,34,567.
                    2 => index < last && separator == ',',
                    length => length == 3,
                };
                if !fits || !group.bytes().all(|byte| byte.is_ascii_digit()) {
                    return None;
                }
                plain.push_str(group);
            }
        }
        None if whole.contains('.') => return None,
        None => plain.push_str(whole),
    }
    if let Some(fraction) = fraction {
        plain.push('.');
        plain.push_str(fraction);
    }
    Some(())
}

fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(bytes.len()))
}

impl<'a> Number<'a> {
    fn plain(plain: &'a str) -> Option<Self> {
        let unsigned = plain.strip_prefix(['-', '+']).unwrap_or(plain);
        let (whole, rest) = split_digits(unsigned.as_bytes());
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => {
                Some(split_digits(rest)).filter(|(digits, _)| !digits.is_empty())?
            }
            _ => (&rest[..0], rest),
        };
        let exponent = match rest {
            [] => None,
            [b'e' | b'E', rest @ ..] => {
                Some(str::from_utf8(rest).ok()?.parse::<i16>().ok()?.into())
            }
            _ => return None,
        };
        let negative = plain.starts_with('-');
        let number = Self { plain, negative, whole, fraction, exponent };
        (whole.len() + fraction.len() > 0).then_some(number)
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + Clone {
        self.whole.iter().chain(self.fraction).copied()
    }

    /// The digits without zeros at either end.
    fn significant(&self) -> impl Iterator<Item = u8> + Clone {
        let trailing = self.digits().rev().take_while(|digit| *digit == b'0').count();
        let length = self.whole.len() + self.fraction.len() - trailing;
        self.digits().take(length).skip_while(|digit| *digit == b'0')
    }

    /// The number times ten to the `scale`, if that is a whole number of at most 38 digits.
    pub(crate) fn scaled(&self, scale: i8) -> Option<i128> {
        let shift =
            i64::from(scale) + i64::from(self.exponent.unwrap_or(0)) - self.fraction.len() as i64;
        let dropped = usize::try_from(-shift).unwrap_or(0);
        let kept = (self.whole.len() + self.fraction.len()).saturating_sub(dropped);
        if self.digits().skip(kept).any(|digit| digit != b'0') {
            return None;
        }
        let mut value = self.digits().take(kept).try_fold(0_i128, |value, digit| {
            value.checked_mul(10)?.checked_add(i128::from(digit - b'0'))
        })?;
        if value != 0 && shift > 0 {
            value = value.checked_mul(10_i128.checked_pow(u32::try_from(shift).ok()?)?)?;
        }
        Some(if self.negative { -value } else { value })
    }

    pub(crate) fn double(&self) -> Option<f64> {
        self.float(f64::DIGITS)
    }

    pub(crate) fn single(&self) -> Option<f32> {
        self.float(f32::DIGITS)
    }

    /// The nearest float, if printing it gives the same digits back.
    fn float<F: FromStr + LowerExp + Into<f64> + Copy>(&self, safe_digits: u32) -> Option<F> {
        let value: F = self.plain.parse().ok()?;
        if self.exponent.is_none() && self.whole.len() + self.fraction.len() <= safe_digits as usize
        {
            return Some(value);
        }
        let Some(precision) = self.significant().count().checked_sub(1) else { return Some(value) };
        let prints_back = |arguments: std::fmt::Arguments<'_>| {
            let mut buffer = [0; 96];
            (&mut buffer[..]).write_fmt(arguments).is_ok()
                && str::from_utf8(&buffer)
                    .ok()
                    .and_then(|printed| Number::plain(printed.trim_end_matches('\0')))
                    .is_some_and(|printed| printed.significant().eq(self.significant()))
        };
        // Programs print either the shortest digits or a fixed number of them, as %.17g does.
        (prints_back(format_args!("{value:e}"))
            || prints_back(format_args!("{value:.precision$e}")))
        .then_some(value)
    }
}
