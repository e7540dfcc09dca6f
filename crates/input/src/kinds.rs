//! The narrowest type that holds some values. Joining kinds does not depend on their order.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};

use crate::InputOptions;
use crate::names::fold;
use crate::numbers::Number;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Kind {
    #[default]
    Null,
    /// Such as `None` or `"-"`: text in a column of text, and null in any other.
    Blank,
    Boolean,
    Number(Digits),
    Time,
    Moment(Moments),
    List(Box<Kind>),
    Struct(Vec<(String, Kind)>),
    /// A Parquet type that text is never taken for.
    Other(DataType),
    Text,
}

/// What a set of numbers asks of its type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Digits {
    whole: i64,
    scale: i64,
    /// The same two, without the zeros at either end.
    least: (i64, i64),
    fits_bigint: bool,
    fits_double: bool,
    /// Known only under [`InputOptions::tests_floats`].
    fits_float: bool,
    /// The bits of the narrowest integer that holds them, or more than 64 if none does.
    bits: u8,
}

/// What a set of dates and timestamps asks of its type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moments {
    pub(crate) has_time: bool,
    pub(crate) is_midnight: bool,
    pub(crate) zoned: bool,
    pub(crate) fits_microseconds: bool,
    pub(crate) fits_nanoseconds: bool,
}

impl Digits {
    /// Any float, which no decimal can hold.
    pub(crate) const FLOAT: Self = Self {
        whole: 400,
        scale: 400,
        least: (400, 400),
        fits_bigint: false,
        fits_double: true,
        fits_float: true,
        bits: u8::MAX,
    };

    pub(crate) fn of(number: &Number<'_>, options: &InputOptions) -> Self {
        let exponent = i64::from(number.exponent.unwrap_or(0));
        let (whole, scale) = (number.whole.len() as i64, number.fraction.len() as i64);
        let integer = scale == 0 && number.exponent.is_none();
        let fits_bigint = || number.scaled(0).is_some_and(|value| i64::try_from(value).is_ok());
        let bits = |value: i128| (129 - value.max(!value).leading_zeros()) as u8;
        let is_zero = |digit: &&u8| **digit == b'0';
        let digits = || number.whole.iter().chain(number.fraction);
        let leading = digits().take_while(is_zero).count() as i64;
        let trailing = digits().rev().take_while(is_zero).count() as i64;
        Self {
            least: match leading == whole + scale {
                true => (0, 0),
                false => {
                    ((whole - leading + exponent).max(0), (scale - trailing - exponent).max(0))
                }
            },
            bits: match whole {
                _ if exponent == 0 && number.fraction.iter().any(|digit| *digit != b'0') => u8::MAX,
                ..=2 if exponent == 0 => 8,
                4 if exponent == 0 => 16,
                6..=9 if exponent == 0 => 32,
                11..=18 if exponent == 0 => 64,
                _ => number.scaled(0).map_or(u8::MAX, bits),
            },
            whole: (whole + exponent).max(0),
            scale: (scale - exponent).max(0),
            fits_bigint: integer && (whole <= 18 || fits_bigint()),
            // A whole number too long for BIGINT is an identifier, and stays exact.
            fits_double: (exponent == 0 && whole + scale <= 15)
                || (!(integer && whole > 18) && number.double().is_some()),
            fits_float: options.tests_floats && number.single().is_some(),
        }
    }

    /// What a column of the type `own` must become for these numbers, as far as it can.
    pub(crate) fn widen(self, own: &DataType) -> DataType {
        let bits = own.primitive_width().unwrap_or(0) * 8;
        match *own {
            _ if own.is_integer() && usize::from(self.bits) <= bits => own.clone(),
            _ if own.is_integer() && self.bits <= 64 => DataType::Int64,
            DataType::Int8 | DataType::Int16 | DataType::Int32 if self.fits_double => {
                DataType::Float64
            }
            DataType::Float32 if self.fits_double && !self.fits_float => DataType::Float64,
            DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => {
                self.decimal(20, 0).unwrap_or(own.clone())
            }
            DataType::Decimal128(precision, scale) => {
                let (whole, scale) = (i64::from(precision) - i64::from(scale), scale.into());
                self.decimal(whole, scale).unwrap_or(own.clone())
            }
            _ => own.clone(),
        }
    }

    /// The decimal that holds these numbers, and has at least so many digits on either side.
    fn decimal(self, whole: i64, scale: i64) -> Option<DataType> {
        let scale = scale.max(self.least.1);
        let precision = u8::try_from(whole.max(self.least.0) + scale).ok()?;
        (precision <= DECIMAL128_MAX_PRECISION)
            .then_some(DataType::Decimal128(precision, scale as i8))
    }

    fn data_type(self) -> DataType {
        if self.fits_bigint {
            DataType::Int64
        } else if self.fits_double {
            DataType::Float64
        } else if self.whole + self.scale <= i64::from(DECIMAL128_MAX_PRECISION) {
            // The full precision leaves room for larger values in later loads.
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, self.scale as i8)
        } else {
            DataType::Utf8
        }
    }
}

impl Kind {
    /// Widens this kind to hold `other` too.
    pub(crate) fn join(&mut self, other: Kind) {
        match (&mut *self, other) {
            (_, Self::Null) => {}
            (Self::Null | Self::Blank, other) => *self = other,
            (_, Self::Blank) => {}
            (Self::Number(ours), Self::Number(theirs)) => {
                ours.whole = ours.whole.max(theirs.whole);
                ours.scale = ours.scale.max(theirs.scale);
                ours.least = (ours.least.0.max(theirs.least.0), ours.least.1.max(theirs.least.1));
                ours.bits = ours.bits.max(theirs.bits);
                ours.fits_bigint &= theirs.fits_bigint;
                ours.fits_double &= theirs.fits_double;
                ours.fits_float &= theirs.fits_float;
            }
            (Self::Moment(ours), Self::Moment(theirs)) if ours.zoned == theirs.zoned => {
                ours.has_time |= theirs.has_time;
                ours.is_midnight &= theirs.is_midnight;
                ours.fits_microseconds &= theirs.fits_microseconds;
                ours.fits_nanoseconds &= theirs.fits_nanoseconds;
            }
            (Self::List(ours), Self::List(theirs)) => ours.join(*theirs),
            (Self::Struct(ours), Self::Struct(theirs)) => {
                let mut positions: HashMap<_, _> = ours
                    .iter()
                    .enumerate()
                    .rev()
                    .map(|(at, (known, _))| (fold(known), at))
                    .collect();
                for (name, kind) in theirs {
                    let position = *positions.entry(fold(&name)).or_insert(ours.len());
                    match ours.get_mut(position) {
                        Some((known, ours)) => {
                            prefer_spelling(known, &name);
                            ours.join(kind);
                        }
                        None => ours.push((name, kind)),
                    }
                }
            }
            (ours, theirs) if *ours == theirs => {}
            _ => *self = Self::Text,
        }
    }

    pub(crate) fn data_type(&self, assume_zone: bool) -> DataType {
        let field = |name: &str, kind: &Kind| Field::new(name, kind.data_type(assume_zone), true);
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Number(digits) => digits.data_type(),
            Self::Time => DataType::Time32(TimeUnit::Millisecond),
            Self::Moment(moments) if !moments.has_time => DataType::Date32,
            Self::Moment(moments) => {
                let zone = (moments.zoned || assume_zone).then(|| "UTC".into());
                match (moments.fits_microseconds, moments.fits_nanoseconds) {
                    (true, _) => DataType::Timestamp(TimeUnit::Microsecond, zone),
                    (false, true) => DataType::Timestamp(TimeUnit::Nanosecond, zone),
                    (false, false) => DataType::Utf8,
                }
            }
            Self::List(item) => DataType::List(Arc::new(field("element", item))),
            Self::Struct(members) if !members.is_empty() => {
                DataType::Struct(members.iter().map(|(name, kind)| field(name, kind)).collect())
            }
            Self::Other(data_type) => data_type.clone(),
            Self::Null | Self::Blank | Self::Text | Self::Struct(_) => DataType::Utf8,
        }
    }

    /// The kind of a Parquet column, for when files disagree on its type.
    pub(crate) fn of(data_type: &DataType) -> Self {
        let moment = |has_time: bool, zoned, fits_microseconds| {
            Self::Moment(Moments {
                has_time,
                is_midnight: !has_time,
                zoned,
                fits_microseconds,
                fits_nanoseconds: true,
            })
        };
        let exact = |whole, scale, fits_bigint, fits_double| {
            Self::Number(Digits {
                whole,
                scale,
                least: (whole, scale),
                fits_bigint,
                fits_double,
                fits_float: false,
                bits: u8::MAX,
            })
        };
        match data_type {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Boolean,
            DataType::UInt64 => exact(20, 0, false, false),
            integer if integer.is_integer() => exact(19, 0, true, true),
            float if float.is_floating() => Self::Number(Digits::FLOAT),
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale) => {
                exact(i64::from(*precision) - i64::from(*scale), i64::from(*scale), false, false)
            }
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text,
            DataType::LargeBinary | DataType::BinaryView => Self::Other(DataType::Binary),
            DataType::Date32 | DataType::Date64 => moment(false, false, true),
            DataType::Time32(_) => Self::Time,
            DataType::Timestamp(unit, zone) => {
                moment(true, zone.is_some(), *unit != TimeUnit::Nanosecond)
            }
            DataType::Dictionary(_, values) => Self::of(values),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Self::List(Box::new(Self::of(item.data_type())))
            }
            DataType::Struct(fields) => Self::Struct(
                fields
                    .iter()
                    .map(|field| (field.name().clone(), Self::of(field.data_type())))
                    .collect(),
            ),
            other => Self::Other(other.clone()),
        }
    }
}

/// Of two spellings of a name keeps the same one in either order: lower case, if there is one.
pub(crate) fn prefer_spelling(known: &mut String, other: &str) {
    if other > known.as_str() {
        other.clone_into(known);
    }
}
