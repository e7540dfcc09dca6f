//! Partition transforms: functions from a column's value to a partition's.

mod apply;
mod text;

pub use self::text::split_list;
pub(crate) use self::text::{parse_call, spell_call};
use crate::types::{DataType, TypeKind};
use crate::{CodecResult, Datum, invalid};

/// How a partition value follows from a column's value. A null always gives a null.
///
/// Times with a zone are taken in UTC, and all counts round down, so they are negative before 1970.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Transform {
    /// The value itself.
    Identity,
    /// An `INT` below this count: the value's 32-bit Murmur3 without its sign bit, modulo the count.
    Bucket(u32),
    /// A number rounded down to a multiple of this width, or so many characters or bytes.
    Truncate(u32),
    /// An `INT`: the years since 1970.
    Year,
    /// An `INT`: the months since January 1970.
    Month,
    /// A `DATE`.
    Day,
    /// An `INT`: the hours since 1970.
    Hour,
    /// Always null, in the column's type.
    Void,
}

impl Transform {
    /// Its name, without a count or a width.
    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Bucket(_) => "bucket",
            Self::Truncate(_) => "truncate",
            Self::Year => "year",
            Self::Month => "month",
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Void => "void",
        }
    }

    /// The type of its values, or the refusal if it does not take values of the `source` type.
    pub fn result_type(self, source: &DataType) -> CodecResult<DataType> {
        use TypeKind::{BigInt, Boolean, Date, Double, Float, Int, Timestamp};
        let (name, given) = (self.name(), &source.kind);
        if let Self::Bucket(size) | Self::Truncate(size) = self
            && !(1..=i32::MAX.cast_unsigned()).contains(&size)
        {
            return Err(invalid!("{name} needs a number from 1 to {}, not {size}", i32::MAX));
        }
        let kind = match (self, given) {
            _ if source.is_nested() => None,
            (Self::Identity, _) => Some(given.clone()),
            (Self::Void, _) => return Ok(DataType::nullable(given.clone())),
            (_, Boolean | Float | Double) => None,
            (Self::Bucket(_), _) => Some(Int),
            (Self::Truncate(_), Int | BigInt | TypeKind::Decimal { .. }) => Some(given.clone()),
            (Self::Truncate(_), TypeKind::String | TypeKind::Char(_) | TypeKind::VarChar(_)) => {
                Some(TypeKind::String)
            }
            (Self::Truncate(_), TypeKind::Bytes | TypeKind::Binary(_) | TypeKind::VarBinary(_)) => {
                Some(TypeKind::Bytes)
            }
            (Self::Truncate(_), TypeKind::TinyInt | TypeKind::SmallInt) => Some(Int),
            (Self::Year | Self::Month, Date | Timestamp { .. }) => Some(Int),
            (Self::Day, Date | Timestamp { .. }) => Some(Date),
            (Self::Hour, Timestamp { .. }) => Some(Int),
            _ => None,
        };
        let kind = kind.ok_or_else(|| {
            invalid!("{name} does not take a column of the type {given}; {}", self.advice())
        })?;
        Ok(DataType { kind, nullable: source.nullable })
    }

    /// The partition value for one `value` of the `source` type.
    pub fn apply_to(self, value: Option<&Datum>, source: &DataType) -> CodecResult<Option<Datum>> {
        Datum::from_array(&self.apply(&Datum::to_array(value, source, 1)?)?, 0)
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Identity | Self::Void => "choose a scalar column",
            Self::Bucket(_) => "choose integers, decimals, text, bytes, dates or times",
            Self::Truncate(_) => "choose integers, decimals, text or bytes",
            Self::Year | Self::Month | Self::Day => "choose dates or timestamps",
            Self::Hour => "choose timestamps",
        }
    }
}
