//! Iceberg's scalar types, and their values as manifests hold them.
//!
//! A value is a [`Scalar`] in a partition, and bytes in a bound. Either may have been written
//! before its column was promoted to a wider type.

use std::cmp::Ordering;
use std::fmt;

use arrow::datatypes::TimeUnit;
pub use lakelatch_avro::Scalar;
use lakelatch_core::types::TypeKind;
use lakelatch_core::{Datum, NANOS_PER_MILLI};

const MICROS_PER_MILLI: i64 = 1000;

/// A type that has no parts.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Primitive {
    /// `boolean`.
    Boolean,
    /// `int`.
    Int,
    /// `long`.
    Long,
    /// `float`.
    Float,
    /// `double`.
    Double,
    /// `decimal(p, s)`.
    Decimal {
        /// All digits.
        precision: u8,
        /// Digits after the point.
        scale: u8,
    },
    /// `date`.
    Date,
    /// `time`, in microseconds.
    Time,
    /// `timestamp`, `timestamptz`, and the same with `_ns`.
    Timestamp {
        /// Whether it is an instant.
        zoned: bool,
        /// Whether it counts nanoseconds, and not microseconds.
        has_nanos: bool,
    },
    /// `string`.
    String,
    /// `uuid`.
    Uuid,
    /// `fixed[n]`.
    Fixed(u32),
    /// `binary`.
    Binary,
}

const NAMED: [(&str, Primitive); 14] = [
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("date", Primitive::Date),
    ("time", Primitive::Time),
    ("timestamp", Primitive::Timestamp { zoned: false, has_nanos: false }),
    ("timestamptz", Primitive::Timestamp { zoned: true, has_nanos: false }),
    ("timestamp_ns", Primitive::Timestamp { zoned: false, has_nanos: true }),
    ("timestamptz_ns", Primitive::Timestamp { zoned: true, has_nanos: true }),
    ("string", Primitive::String),
    ("uuid", Primitive::Uuid),
    ("binary", Primitive::Binary),
];

impl Primitive {
    /// The type with this name in a schema.
    pub fn parse(name: &str) -> Option<Self> {
        if let Some(digits) = name.strip_prefix("decimal(") {
            let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            let is_valid = (1..=38).contains(&precision) && scale <= precision;
            return is_valid.then_some(Self::Decimal { precision, scale });
        }
        if let Some(length) = name.strip_prefix("fixed[") {
            let length: i32 = length.strip_suffix(']')?.trim().parse().ok()?;
            return (length > 0).then_some(Self::Fixed(length.cast_unsigned()));
        }
        NAMED.into_iter().find(|(named, _)| *named == name).map(|(_, primitive)| primitive)
    }

    /// The narrowest type that holds the values of `kind`. None keeps a limit on a length.
    pub fn of(kind: &TypeKind) -> Option<Self> {
        Some(match *kind {
            TypeKind::Boolean => Self::Boolean,
            TypeKind::TinyInt | TypeKind::SmallInt | TypeKind::Int => Self::Int,
            TypeKind::BigInt => Self::Long,
            TypeKind::Float => Self::Float,
            TypeKind::Double => Self::Double,
            TypeKind::Decimal { precision, scale } => Self::Decimal { precision, scale },
            TypeKind::Date => Self::Date,
            TypeKind::Time(_) => Self::Time,
            TypeKind::Timestamp { precision, zoned } => {
                Self::Timestamp { zoned, has_nanos: precision > 6 }
            }
            TypeKind::String => Self::String,
            TypeKind::Bytes => Self::Binary,
            _ => return None,
        })
    }

    /// The type in Lakelatch's model.
    pub fn kind(self) -> TypeKind {
        match self {
            Self::Boolean => TypeKind::Boolean,
            Self::Int => TypeKind::Int,
            Self::Long => TypeKind::BigInt,
            Self::Float => TypeKind::Float,
            Self::Double => TypeKind::Double,
            Self::Decimal { precision, scale } => TypeKind::Decimal { precision, scale },
            Self::Date => TypeKind::Date,
            Self::Time => TypeKind::Time(3),
            Self::Timestamp { zoned, has_nanos } => {
                TypeKind::Timestamp { precision: if has_nanos { 9 } else { 6 }, zoned }
            }
            Self::String => TypeKind::String,
            Self::Uuid | Self::Fixed(_) | Self::Binary => TypeKind::Bytes,
        }
    }

    /// Whether a column may keep this type or change to `wider`, in a table of this format version.
    pub fn promotes_to(self, wider: Self, format_version: u8) -> bool {
        match (self, wider) {
            (Self::Int, Self::Long) | (Self::Float, Self::Double) => true,
            (Self::Decimal { precision, scale }, Self::Decimal { precision: to, scale: same }) => {
                precision <= to && scale == same
            }
            (Self::Date, Self::Timestamp { zoned: false, .. }) => format_version > 2,
            _ => self == wider,
        }
    }

    /// How many bytes Avro has for a value, if it holds the type as a `fixed`.
    pub fn fixed_size(self) -> Option<usize> {
        match self {
            Self::Decimal { precision, .. } => {
                let highest = 10_u128.saturating_pow(precision.into()) - 1;
                Some(((u128::BITS - highest.leading_zeros()) as usize / 8 + 1).min(16))
            }
            Self::Uuid => Some(16),
            Self::Fixed(length) => Some(length as usize),
            _ => None,
        }
    }

    /// The stored form of a value, unless it is not of this type.
    pub fn scalar_of(self, value: &Datum) -> Option<Scalar> {
        let scalar = match (value, self) {
            (Datum::Boolean(value), _) => Scalar::Boolean(*value),
            (Datum::Int(value), Self::Int | Self::Long) | (Datum::Date(value), Self::Date) => {
                Scalar::Number((*value).into())
            }
            (Datum::BigInt(value), Self::Long) => Scalar::Number(*value),
            (Datum::Float(value), _) => Scalar::Float(*value),
            (Datum::Double(value), _) => Scalar::Double(*value),
            (Datum::Decimal(value), Self::Decimal { .. }) => {
                Scalar::Bytes(value.to_be_bytes().into())
            }
            (Datum::Time(millis), Self::Time) => {
                Scalar::Number(i64::from(*millis) * MICROS_PER_MILLI)
            }
            (Datum::Timestamp { millis, nanos }, Self::Timestamp { has_nanos, .. }) => {
                let nanos = i128::from(*millis) * i128::from(NANOS_PER_MILLI) + i128::from(*nanos);
                let unit = if has_nanos { 1 } else { 1000 };
                Scalar::Number((nanos % unit == 0).then(|| (nanos / unit).try_into().ok())??)
            }
            (Datum::String(text), Self::String) => Scalar::Bytes(text.clone().into()),
            (Datum::Bytes(bytes), Self::Uuid | Self::Fixed(_) | Self::Binary) => {
                Scalar::Bytes(bytes.clone())
            }
            _ => return None,
        };
        self.promoted(&scalar)
    }

    /// A stored value as this very type stores it, unless it is of none that is promoted to this.
    pub fn promoted(self, value: &Scalar) -> Option<Scalar> {
        let fits = match (self, value) {
            (Self::Double, Scalar::Float(value)) => return Some(Scalar::Double((*value).into())),
            (Self::Decimal { .. }, Scalar::Bytes(bytes)) => {
                let value = unscaled(bytes)?;
                let bytes = &value.to_be_bytes()[16 - self.fixed_size()?..];
                return (unscaled(bytes)? == value).then(|| Scalar::Bytes(bytes.into()));
            }
            (Self::Int | Self::Date, Scalar::Number(value)) => i32::try_from(*value).is_ok(),
            (Self::Uuid | Self::Fixed(_), Scalar::Bytes(it)) => Some(it.len()) == self.fixed_size(),
            (Self::Boolean, Scalar::Boolean(_))
            | (Self::Long | Self::Time | Self::Timestamp { .. }, Scalar::Number(_))
            | (Self::Float, Scalar::Float(_))
            | (Self::Double, Scalar::Double(_))
            | (Self::String | Self::Binary, Scalar::Bytes(_)) => true,
            _ => false,
        };
        fits.then(|| value.clone())
    }

    /// A stored value in Lakelatch's model, unless that cannot hold it exactly.
    pub fn datum_of(self, value: &Scalar) -> Option<Datum> {
        Some(match (self, self.promoted(value)?) {
            (_, Scalar::Boolean(value)) => Datum::Boolean(value),
            (_, Scalar::Float(value)) => Datum::Float(value),
            (_, Scalar::Double(value)) => Datum::Double(value),
            (Self::Int, Scalar::Number(value)) => Datum::Int(value.try_into().ok()?),
            (Self::Date, Scalar::Number(days)) => Datum::Date(days.try_into().ok()?),
            (Self::Time, Scalar::Number(micros)) => {
                let millis = (micros % MICROS_PER_MILLI == 0).then_some(micros / MICROS_PER_MILLI);
                Datum::Time(millis?.try_into().ok()?)
            }
            (Self::Timestamp { has_nanos, .. }, Scalar::Number(count)) => {
                let unit = if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                Datum::timestamp(count, unit)
            }
            (_, Scalar::Number(value)) => Datum::BigInt(value),
            (Self::Decimal { .. }, Scalar::Bytes(bytes)) => Datum::Decimal(unscaled(&bytes)?),
            (Self::String, Scalar::Bytes(bytes)) => Datum::String(bytes.try_into().ok()?),
            (_, Scalar::Bytes(bytes)) => Datum::Bytes(bytes),
        })
    }

    /// The bytes of a bound, for a [promoted](Self::promoted) value.
    pub fn bound_of(self, value: &Scalar) -> Vec<u8> {
        match (self, value) {
            (_, Scalar::Boolean(value)) => vec![(*value).into()],
            (Self::Int | Self::Date, Scalar::Number(value)) => value.to_le_bytes()[..4].into(),
            (_, Scalar::Number(value)) => value.to_le_bytes().into(),
            (_, Scalar::Float(value)) => value.to_le_bytes().into(),
            (_, Scalar::Double(value)) => value.to_le_bytes().into(),
            (Self::Decimal { .. }, Scalar::Bytes(bytes)) => {
                let mut shortest = &bytes[..];
                while let [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] = shortest {
                    shortest = &shortest[1..];
                }
                shortest.into()
            }
            (_, Scalar::Bytes(bytes)) => bytes.clone(),
        }
    }

    /// The value that the bytes of a bound stand for, if they are those of a value of this type.
    pub fn parse_bound(self, bytes: &[u8]) -> Option<Scalar> {
        Some(match (self, bytes.len()) {
            (Self::Boolean, 1) => Scalar::Boolean(bytes[0] != 0),
            (Self::Int | Self::Date | Self::Long, 4) => {
                Scalar::Number(i32::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (Self::Long | Self::Time | Self::Timestamp { .. }, 8) => {
                Scalar::Number(i64::from_le_bytes(bytes.try_into().ok()?))
            }
            (Self::Float | Self::Double, 4) => {
                Scalar::Float(f32::from_le_bytes(bytes.try_into().ok()?))
            }
            (Self::Double, 8) => Scalar::Double(f64::from_le_bytes(bytes.try_into().ok()?)),
            (
                Self::Decimal { .. } | Self::String | Self::Uuid | Self::Fixed(_) | Self::Binary,
                _,
            ) => Scalar::Bytes(bytes.into()),
            _ => return None,
        })
    }

    /// The order of two [promoted](Self::promoted) values.
    pub fn compare(self, one: &Scalar, other: &Scalar) -> Ordering {
        match (one, other) {
            (Scalar::Boolean(one), Scalar::Boolean(other)) => one.cmp(other),
            (Scalar::Number(one), Scalar::Number(other)) => one.cmp(other),
            (Scalar::Float(one), Scalar::Float(other)) => one.total_cmp(other),
            (Scalar::Double(one), Scalar::Double(other)) => one.total_cmp(other),
            (Scalar::Bytes(one), Scalar::Bytes(other)) => match self {
                Self::Decimal { .. } => unscaled(one).cmp(&unscaled(other)),
                _ => one.cmp(other),
            },
            _ => Ordering::Equal,
        }
    }
}

/// Spells it as a schema does.
impl fmt::Display for Primitive {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(out, "decimal({precision}, {scale})"),
            Self::Fixed(length) => write!(out, "fixed[{length}]"),
            _ => NAMED.iter().filter(|it| it.1 == *self).try_for_each(|it| out.write_str(it.0)),
        }
    }
}

/// Whether a value is not a number, and so is in no bound.
pub fn is_nan(value: &Scalar) -> bool {
    matches!(value, Scalar::Float(it) if it.is_nan())
        || matches!(value, Scalar::Double(it) if it.is_nan())
}

/// The number with these big-endian bytes, in two's complement.
fn unscaled(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 16];
    wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}
