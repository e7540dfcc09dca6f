//! One scalar value, and its way to and from Arrow.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, PrimitiveArray, StringArray,
    new_null_array,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType as Arrow, Date32Type, Decimal128Type, Float32Type, Float64Type,
    Int8Type, Int16Type, Int32Type, Int64Type, Time32MillisecondType, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};

use crate::types::{DataType, TypeKind};
use crate::{CodecResult, invalid};

/// How many nanoseconds a millisecond has.
pub const NANOS_PER_MILLI: u32 = 1_000_000;

/// A scalar value that is not null.
///
/// Values of one type are ordered as in Java: text and bytes by unsigned bytes, `-0.0` below
/// `0.0`, and every NaN equal to every other and above infinity.
#[derive(Clone, Debug)]
pub enum Datum {
    /// A `BOOLEAN`.
    Boolean(bool),
    /// A `TINYINT`.
    TinyInt(i8),
    /// A `SMALLINT`.
    SmallInt(i16),
    /// An `INT`.
    Int(i32),
    /// A `BIGINT`.
    BigInt(i64),
    /// A `FLOAT`.
    Float(f32),
    /// A `DOUBLE`.
    Double(f64),
    /// A `DECIMAL`, unscaled: the type says where the point is.
    Decimal(i128),
    /// A `STRING`, `CHAR` or `VARCHAR`.
    String(String),
    /// A `BYTES`, `BINARY` or `VARBINARY`.
    Bytes(Vec<u8>),
    /// A `DATE`, in days since 1970.
    Date(i32),
    /// A `TIME`, in milliseconds since midnight.
    Time(i32),
    /// A `TIMESTAMP`, with or without a zone.
    Timestamp {
        /// Milliseconds since 1970, rounded down.
        millis: i64,
        /// Nanoseconds within that millisecond.
        nanos: u32,
    },
}

impl Datum {
    /// The timestamp that lies `count` units after the start of 1970.
    pub fn timestamp(count: i64, unit: TimeUnit) -> Self {
        let per_milli = match unit {
            TimeUnit::Second => {
                return Self::Timestamp { millis: count.saturating_mul(1000), nanos: 0 };
            }
            TimeUnit::Millisecond => 1,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => NANOS_PER_MILLI,
        };
        let within = count.rem_euclid(per_milli.into()) as u32;
        let nanos = within * (NANOS_PER_MILLI / per_milli);
        Self::Timestamp { millis: count.div_euclid(per_milli.into()), nanos }
    }

    /// The value at `index` of an array of a canonical scalar type, or `None` for a null.
    pub fn from_array(array: &dyn Array, index: usize) -> CodecResult<Option<Self>> {
        fn at<T: ArrowPrimitiveType>(array: &dyn Array, index: usize) -> T::Native {
            array.as_primitive::<T>().value(index)
        }
        if index >= array.len() {
            return Err(invalid!("there is no row {index} among {}", array.len()));
        }
        if array.is_null(index) {
            return Ok(None);
        }
        Ok(Some(match array.data_type() {
            Arrow::Boolean => Self::Boolean(array.as_boolean().value(index)),
            Arrow::Int8 => Self::TinyInt(at::<Int8Type>(array, index)),
            Arrow::Int16 => Self::SmallInt(at::<Int16Type>(array, index)),
            Arrow::Int32 => Self::Int(at::<Int32Type>(array, index)),
            Arrow::Int64 => Self::BigInt(at::<Int64Type>(array, index)),
            Arrow::Float32 => Self::Float(at::<Float32Type>(array, index)),
            Arrow::Float64 => Self::Double(at::<Float64Type>(array, index)),
            Arrow::Decimal128(..) => Self::Decimal(at::<Decimal128Type>(array, index)),
            Arrow::Utf8 => Self::String(array.as_string::<i32>().value(index).to_owned()),
            Arrow::Binary => Self::Bytes(array.as_binary::<i32>().value(index).to_vec()),
            Arrow::Date32 => Self::Date(at::<Date32Type>(array, index)),
            Arrow::Time32(TimeUnit::Millisecond) => {
                Self::Time(at::<Time32MillisecondType>(array, index))
            }
            Arrow::Timestamp(unit @ TimeUnit::Millisecond, _) => {
                Self::timestamp(at::<TimestampMillisecondType>(array, index), *unit)
            }
            Arrow::Timestamp(unit @ TimeUnit::Microsecond, _) => {
                Self::timestamp(at::<TimestampMicrosecondType>(array, index), *unit)
            }
            Arrow::Timestamp(unit @ TimeUnit::Nanosecond, _) => {
                Self::timestamp(at::<TimestampNanosecondType>(array, index), *unit)
            }
            other => return Err(invalid!("Arrow's {other} is not a canonical scalar type")),
        }))
    }

    /// An array of `length` copies of a value or of null, in the type's canonical Arrow type.
    pub fn to_array(
        value: Option<&Self>,
        data_type: &DataType,
        length: usize,
    ) -> CodecResult<ArrayRef> {
        fn fill<T: ArrowPrimitiveType>(value: T::Native, arrow: Arrow, length: usize) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::from_value(value, length).with_data_type(arrow))
        }
        let arrow = data_type.to_arrow();
        let Some(value) = value else { return Ok(new_null_array(&arrow, length)) };
        let misfit = || invalid!("{length} copies of the value do not fit an array of {data_type}");
        let fits_offsets = |bytes: usize| bytes.saturating_mul(length) <= i32::MAX as usize;
        if !value.fits(data_type) {
            return Err(misfit());
        }
        Ok(match *value {
            Self::Boolean(value) => Arc::new(BooleanArray::from(vec![value; length])),
            Self::TinyInt(value) => fill::<Int8Type>(value, arrow, length),
            Self::SmallInt(value) => fill::<Int16Type>(value, arrow, length),
            Self::Int(value) => fill::<Int32Type>(value, arrow, length),
            Self::BigInt(value) => fill::<Int64Type>(value, arrow, length),
            Self::Float(value) => fill::<Float32Type>(value, arrow, length),
            Self::Double(value) => fill::<Float64Type>(value, arrow, length),
            Self::Decimal(value) => fill::<Decimal128Type>(value, arrow, length),
            Self::String(ref text) if fits_offsets(text.len()) => {
                Arc::new(StringArray::from_iter_values(repeat_n(text, length)))
            }
            Self::Bytes(ref bytes) if fits_offsets(bytes.len()) => {
                Arc::new(BinaryArray::from_iter_values(repeat_n(bytes, length)))
            }
            Self::String(_) | Self::Bytes(_) => return Err(misfit()),
            Self::Date(value) => fill::<Date32Type>(value, arrow, length),
            Self::Time(value) => fill::<Time32MillisecondType>(value, arrow, length),
            Self::Timestamp { millis, nanos } => {
                let nanos = i128::from(millis) * i128::from(NANOS_PER_MILLI) + i128::from(nanos);
                let count = |unit: i128| i64::try_from(nanos / unit).map_err(|_| misfit());
                match arrow {
                    Arrow::Timestamp(TimeUnit::Nanosecond, _) => {
                        fill::<TimestampNanosecondType>(count(1)?, arrow, length)
                    }
                    Arrow::Timestamp(TimeUnit::Microsecond, _) => {
                        fill::<TimestampMicrosecondType>(count(1000)?, arrow, length)
                    }
                    _ => fill::<TimestampMillisecondType>(millis, arrow, length),
                }
            }
        })
    }

    /// Whether this is a value of the type, with no more digits than the type stores.
    pub fn fits(&self, data_type: &DataType) -> bool {
        match (self, &data_type.kind) {
            (Self::Decimal(unscaled), TypeKind::Decimal { precision, .. }) => {
                unscaled.unsigned_abs() < 10_u128.saturating_pow((*precision).into())
            }
            (Self::Timestamp { nanos, .. }, TypeKind::Timestamp { precision, .. }) => {
                let step = match precision {
                    0..=3 => NANOS_PER_MILLI,
                    4..=6 => 1000,
                    _ => 1,
                };
                *nanos < NANOS_PER_MILLI && nanos.is_multiple_of(step)
            }
            (Self::Boolean(_), TypeKind::Boolean)
            | (Self::TinyInt(_), TypeKind::TinyInt)
            | (Self::SmallInt(_), TypeKind::SmallInt)
            | (Self::Int(_), TypeKind::Int)
            | (Self::BigInt(_), TypeKind::BigInt)
            | (Self::Float(_), TypeKind::Float)
            | (Self::Double(_), TypeKind::Double)
            | (Self::String(_), TypeKind::String | TypeKind::Char(_) | TypeKind::VarChar(_))
            | (Self::Bytes(_), TypeKind::Bytes | TypeKind::Binary(_) | TypeKind::VarBinary(_))
            | (Self::Date(_), TypeKind::Date)
            | (Self::Time(_), TypeKind::Time(_)) => true,
            _ => false,
        }
    }

    /// The variant's rank, then a number or bytes that sort as the value does.
    fn key(&self) -> (u8, i128, &[u8]) {
        match self {
            Self::Boolean(value) => (0, (*value).into(), &[]),
            Self::TinyInt(value) => (1, (*value).into(), &[]),
            Self::SmallInt(value) => (2, (*value).into(), &[]),
            Self::Int(value) => (3, (*value).into(), &[]),
            Self::BigInt(value) => (4, (*value).into(), &[]),
            Self::Float(value) => (5, float_key((*value).into()), &[]),
            Self::Double(value) => (6, float_key(*value), &[]),
            Self::Decimal(value) => (7, *value, &[]),
            Self::String(text) => (8, 0, text.as_bytes()),
            Self::Bytes(bytes) => (9, 0, bytes),
            Self::Date(value) => (10, (*value).into(), &[]),
            Self::Time(value) => (11, (*value).into(), &[]),
            Self::Timestamp { millis, nanos } => {
                (12, (i128::from(*millis) << 32) + i128::from(*nanos), &[])
            }
        }
    }
}

fn float_key(value: f64) -> i128 {
    let magnitude = i128::from(value.abs().to_bits());
    match (value.is_nan(), value.is_sign_negative()) {
        (true, _) => i128::MAX,
        (false, true) => -magnitude - 1,
        (false, false) => magnitude,
    }
}

impl Ord for Datum {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
