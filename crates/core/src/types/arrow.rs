//! Column types to and from Arrow's.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Fields, TimeUnit};

use super::{
    DECLARED_TYPE_KEY, DataType, DeclaredType, Field, TypeKind, check_depth, number_fields,
};
use crate::{CodecResult, quote, unsupported};

impl DataType {
    /// The one Arrow type in which values of this type are stored.
    pub fn to_arrow(&self) -> Arrow {
        let child = |name: &str, of: &Self| ArrowField::new(name, of.to_arrow(), of.nullable);
        match &self.kind {
            TypeKind::Boolean => Arrow::Boolean,
            TypeKind::TinyInt => Arrow::Int8,
            TypeKind::SmallInt => Arrow::Int16,
            TypeKind::Int => Arrow::Int32,
            TypeKind::BigInt => Arrow::Int64,
            TypeKind::Float => Arrow::Float32,
            TypeKind::Double => Arrow::Float64,
            TypeKind::Decimal { precision, scale } => {
                Arrow::Decimal128(*precision, scale.cast_signed())
            }
            TypeKind::String | TypeKind::Char(_) | TypeKind::VarChar(_) => Arrow::Utf8,
            TypeKind::Bytes | TypeKind::Binary(_) | TypeKind::VarBinary(_) => Arrow::Binary,
            TypeKind::Date => Arrow::Date32,
            TypeKind::Time(_) => Arrow::Time32(TimeUnit::Millisecond),
            TypeKind::Timestamp { precision, zoned } => {
                let unit = match precision {
                    0..=3 => TimeUnit::Millisecond,
                    4..=6 => TimeUnit::Microsecond,
                    _ => TimeUnit::Nanosecond,
                };
                Arrow::Timestamp(unit, zoned.then(|| "UTC".into()))
            }
            TypeKind::Array(element) => Arrow::List(Arc::new(child("element", element))),
            TypeKind::Map(key, value) => {
                // Neither Arrow nor Parquet has null keys, whatever the schema says.
                let pair = vec![child("key", key).with_nullable(false), child("value", value)];
                Arrow::Map(Arc::new(ArrowField::new_struct("key_value", pair, false)), false)
            }
            TypeKind::Row(fields) => Arrow::Struct(fields.iter().map(Field::to_arrow).collect()),
        }
    }

    /// The type that holds the values of an Arrow type. Fields inside it are numbered from 0.
    ///
    /// `Time64` becomes `TIME(3)`, the finest there is, and `Date64` becomes `DATE`: whoever
    /// converts the values must refuse those that would lose digits.
    pub fn from_arrow(arrow: &Arrow, nullable: bool) -> CodecResult<Self> {
        let mut data_type = convert(arrow, nullable, 0)?;
        data_type.number_fields(&mut 0);
        Ok(data_type)
    }
}

impl Field {
    /// The Arrow field in its stored type. Its only metadata is the declared type, if it has one.
    pub fn to_arrow(&self) -> ArrowField {
        let field = ArrowField::new(&self.name, self.data_type.to_arrow(), self.data_type.nullable);
        match &self.declared {
            Some(declared) => field.with_metadata([(DECLARED_TYPE_KEY, declared.text())]),
            None => field,
        }
    }
}

/// The columns for Arrow fields, numbered from 0. See [`DataType::from_arrow`].
pub fn fields_from_arrow(fields: &Fields) -> CodecResult<Vec<Field>> {
    let column = |field: &Arc<ArrowField>| {
        convert_field(field, 0)
            .and_then(|it| Ok(Field { declared: DeclaredType::of(field, &it.data_type)?, ..it }))
            .map_err(|error| error.within(format_args!("column {}", quote(field.name()))))
    };
    let mut fields = fields.iter().map(column).collect::<CodecResult<Vec<_>>>()?;
    number_fields(&mut fields, &mut 0);
    Ok(fields)
}

fn convert_field(field: &ArrowField, depth: usize) -> CodecResult<Field> {
    Ok(Field::new(0, field.name(), convert(field.data_type(), field.is_nullable(), depth)?))
}

fn convert(mut arrow: &Arrow, nullable: bool, depth: usize) -> CodecResult<DataType> {
    check_depth(depth)?;
    loop {
        arrow = match arrow {
            Arrow::Dictionary(_, values) => values,
            Arrow::RunEndEncoded(_, values) => values.data_type(),
            _ => break,
        };
    }
    let child = |field: &ArrowField| {
        convert(field.data_type(), field.is_nullable(), depth + 1).map(Box::new)
    };
    let kind = match arrow {
        Arrow::Null => return Ok(DataType::nullable(TypeKind::String)),
        Arrow::List(element)
        | Arrow::LargeList(element)
        | Arrow::ListView(element)
        | Arrow::LargeListView(element)
        | Arrow::FixedSizeList(element, _) => TypeKind::Array(child(element)?),
        Arrow::Map(entries, _) => match entries.data_type() {
            Arrow::Struct(pair) if pair.len() == 2 => {
                TypeKind::Map(child(&pair[0])?, child(&pair[1])?)
            }
            _ => return Err(unsupported!("an Arrow map whose entries are not pairs")),
        },
        Arrow::Struct(fields) => TypeKind::Row(
            fields
                .iter()
                .map(|field| convert_field(field, depth + 1))
                .collect::<CodecResult<_>>()?,
        ),
        other => scalar(other).ok_or_else(|| {
            let name = quote(&other.to_string());
            unsupported!("a table has no type for Arrow's {name}; cast it to a number or to text")
        })?,
    };
    Ok(DataType { kind, nullable })
}

fn scalar(arrow: &Arrow) -> Option<TypeKind> {
    Some(match arrow {
        Arrow::Boolean => TypeKind::Boolean,
        Arrow::Int8 => TypeKind::TinyInt,
        Arrow::Int16 | Arrow::UInt8 => TypeKind::SmallInt,
        Arrow::Int32 | Arrow::UInt16 => TypeKind::Int,
        Arrow::Int64 | Arrow::UInt32 => TypeKind::BigInt,
        Arrow::UInt64 => TypeKind::Decimal { precision: 20, scale: 0 },
        Arrow::Float16 | Arrow::Float32 => TypeKind::Float,
        Arrow::Float64 => TypeKind::Double,
        Arrow::Decimal32(precision, scale)
        | Arrow::Decimal64(precision, scale)
        | Arrow::Decimal128(precision, scale)
        | Arrow::Decimal256(precision, scale) => {
            // Arrow's scale may be negative or above the precision; a table's may not.
            let whole = (i16::from(*precision) - i16::from(*scale)).max(0);
            let scale = u8::try_from(*scale).unwrap_or(0);
            let precision = u8::try_from(whole + i16::from(scale)).ok()?;
            (1..=38).contains(&precision).then_some(TypeKind::Decimal { precision, scale })?
        }
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => TypeKind::String,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
            TypeKind::Bytes
        }
        Arrow::Date32 | Arrow::Date64 => TypeKind::Date,
        Arrow::Time32(unit) | Arrow::Time64(unit) => TypeKind::Time(digits(*unit).min(3)),
        Arrow::Timestamp(unit, zone) => {
            TypeKind::Timestamp { precision: digits(*unit), zoned: zone.is_some() }
        }
        _ => return None,
    })
}

fn digits(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}
