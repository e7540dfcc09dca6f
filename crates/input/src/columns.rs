//! Builds Arrow arrays of the table's types from CSV cells and JSON values.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float32Builder,
    Float64Builder, Int64Builder, ListArray, MapArray, NullBufferBuilder, StringBuilder,
    StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit, ToByteSlice};
use arrow::util::bit_util::get_bit;

use crate::error::{InputError, Result, quote};
use crate::json::{self, Json, Members};
use crate::names::Names;
use crate::records::{Cell, trim};
use crate::values::{self, Parser};
use crate::{NESTING_MAX, dates, numbers};

pub(crate) struct Column {
    field: FieldRef,
    values: Values,
    /// How many values a null takes: one, and in a struct those of its members.
    width: usize,
    /// Whether a word such as NA was taken as null though the column holds text.
    pub(crate) nulled_text: bool,
}

enum Values {
    Boolean(BooleanBuilder),
    /// Integers, dates, times and timestamps; checked on entry and narrowed at the end.
    Integer(Int64Builder),
    Single(Float32Builder),
    Double(Float64Builder),
    Decimal {
        builder: Decimal128Builder,
        scale: i8,
        limit: u128,
    },
    Text(StringBuilder),
    Binary(BinaryBuilder),
    /// A list, or a map as a list of entries.
    List {
        items: Box<Column>,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
    },
    Struct {
        members: Group,
        nulls: NullBufferBuilder,
    },
}

impl Values {
    /// The bytes of one scalar.
    fn bytes_at(&self, at: usize) -> Option<&[u8]> {
        let span = |offsets: &[i32]| offsets[at] as usize..offsets[at + 1] as usize;
        Some(match self {
            Self::Boolean(it) if get_bit(it.values_slice(), at) => &[1],
            Self::Boolean(_) => &[0],
            Self::Integer(it) => it.values_slice()[at].to_byte_slice(),
            Self::Single(it) => it.values_slice()[at].to_byte_slice(),
            Self::Double(it) => it.values_slice()[at].to_byte_slice(),
            Self::Decimal { builder, .. } => builder.values_slice()[at].to_byte_slice(),
            Self::Text(it) => &it.values_slice()[span(it.offsets_slice())],
            Self::Binary(it) => &it.values_slice()[span(it.offsets_slice())],
            Self::List { .. } | Self::Struct { .. } => return None,
        })
    }
}

/// The columns of a row or of a struct.
pub(crate) struct Group {
    pub(crate) columns: Vec<Column>,
    pub(crate) names: Names,
    /// Which columns the last object had.
    pub(crate) present: Vec<bool>,
}

impl Group {
    pub(crate) fn new(fields: &Fields, depth: usize) -> Result<Self> {
        let column = |field: &FieldRef| {
            Column::new(field, depth).map_err(|error| error.in_column(field.name()))
        };
        let columns = fields.iter().map(column).collect::<Result<_>>()?;
        Ok(Self { columns, names: Names::new(fields), present: vec![false; fields.len()] })
    }

    pub(crate) fn push_object(
        &mut self,
        members: Members<'_>,
        parser: &mut Parser,
        is_row: bool,
    ) -> Result<()> {
        self.present.fill(false);
        let mut likely = 0;
        for (name, value) in members {
            let position = match self.names.claim_at(likely, &name, &mut self.present) {
                Err(error)
                    if parser.options.evolves
                        && error.unknown_column().is_some()
                        && value == "null" =>
                {
                    continue;
                }
                position => position?,
            };
            likely = position + 1;
            if is_row {
                parser.column = position;
            }
            self.columns[position]
                .push_json(value, parser)
                .map_err(|error| error.in_column(&name))?;
        }
        for (column, _) in self.columns.iter_mut().zip(&self.present).filter(|(_, here)| !**here) {
            column.push_null().map_err(|error| error.in_column(column.field.name()))?;
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.columns.iter_mut().map(Column::finish).collect()
    }
}

impl Column {
    fn new(field: &FieldRef, depth: usize) -> Result<Self> {
        use DataType::*;
        if depth > NESTING_MAX {
            return Err(InputError::new(format!(
                "the type is nested more than {NESTING_MAX} deep"
            )));
        }
        let nulls = NullBufferBuilder::new(0);
        let values = match field.data_type() {
            Boolean => Values::Boolean(BooleanBuilder::with_capacity(0)),
            Int8
            | Int16
            | Int32
            | Int64
            | Date32
            | Time32(TimeUnit::Millisecond)
            | Timestamp(..) => Values::Integer(Int64Builder::with_capacity(0)),
            Float32 => Values::Single(Float32Builder::with_capacity(0)),
            Float64 => Values::Double(Float64Builder::with_capacity(0)),
            Decimal128(precision, scale) => Values::Decimal {
                builder: Decimal128Builder::with_capacity(0)
                    .with_precision_and_scale(*precision, *scale)?,
                scale: *scale,
                limit: 10_u128.pow(u32::from(*precision)),
            },
            Utf8 => Values::Text(StringBuilder::with_capacity(0, 0)),
            Binary => Values::Binary(BinaryBuilder::with_capacity(0, 0)),
            List(item) | Map(item, _) => {
                // A map's entries are a level to Arrow, but not to its user.
                let depth = depth + usize::from(matches!(field.data_type(), List(_)));
                Values::List {
                    items: Box::new(Self::new(item, depth)?),
                    lengths: Vec::new(),
                    nulls,
                }
            }
            Struct(fields) => Values::Struct { members: Group::new(fields, depth + 1)?, nulls },
            other => {
                return Err(InputError::new(format!(
                    "{other} cannot be read from text; use Parquet"
                )));
            }
        };
        let width = match &values {
            Values::Struct { members, .. } => members.columns.iter().map(|it| it.width).sum(),
            _ => 0,
        };
        Ok(Self { field: field.clone(), values, width: 1 + width, nulled_text: false })
    }

    pub(crate) fn push_cell(&mut self, cell: Cell<'_>, parser: &mut Parser) -> Result<()> {
        let trimmed = trim(cell.text);
        match &mut self.values {
            Values::Text(builder) => {
                let text =
                    if cell.quoted || parser.options.keeps_spaces() { cell.text } else { trimmed };
                if cell.quoted || !parser.options.is_null_in_text(text) {
                    builder.append_value(text);
                    return Ok(());
                }
                self.nulled_text |= !text.is_empty() && parser.options.guesses_nulls();
                self.push_null()
            }
            Values::Binary(_) if cell.quoted && trimmed.is_empty() => {
                self.push_scalar("", false, parser)
            }
            _ if parser.options.is_null_in_values(trimmed) => self.push_null(),
            Values::List { .. } | Values::Struct { .. } => {
                // JSON in a string is unwrapped once. Strings within strings would recurse.
                if trimmed.starts_with('"') {
                    return Err(self.misfit(trimmed));
                }
                self.push_json(json::value(trimmed)?, parser)
            }
            _ => self.push_scalar(trimmed, false, parser),
        }
    }

    fn push_json(&mut self, raw: &str, parser: &mut Parser) -> Result<()> {
        let is_map = matches!(self.field.data_type(), DataType::Map(..));
        match (Json::of(raw)?, &mut self.values) {
            (Json::Null, _) => return self.push_null(),
            (Json::String(text), _) => return self.push_string(&text, parser),
            (_, Values::Text(builder)) => builder.append_value(raw),
            (Json::Literal(text), _) => return self.push_scalar(text, true, parser),
            (Json::Object(object), Values::Struct { members, nulls }) => {
                members.push_object(object, parser, false)?;
                nulls.append_non_null();
            }
            (Json::Object(object), Values::List { items, lengths, nulls }) if is_map => {
                parser.count_values(object.len().saturating_mul(items.width))?;
                for (key, value) in &object {
                    items.push_entry(
                        |column, parser| column.push_string(key, parser),
                        value,
                        parser,
                    )?;
                }
                items.check_keys(object.len(), raw)?;
                lengths.push(object.len());
                nulls.append_non_null();
            }
            (Json::Array(array), Values::List { items, lengths, nulls }) => {
                parser.count_values(array.len().saturating_mul(items.width))?;
                for item in &array {
                    match Json::of(item) {
                        Ok(Json::Array(pair)) if is_map && pair.len() == 2 => {
                            items.push_entry(
                                |column, parser| column.push_json(pair[0], parser),
                                pair[1],
                                parser,
                            )?;
                        }
                        _ => items.push_json(item, parser)?,
                    }
                }
                if is_map {
                    items.check_keys(array.len(), raw)?;
                }
                lengths.push(array.len());
                nulls.append_non_null();
            }
            _ => return Err(self.misfit(raw)),
        }
        Ok(())
    }

    fn push_string(&mut self, text: &str, parser: &mut Parser) -> Result<()> {
        self.push_cell(Cell { text, quoted: true }, parser)
    }

    fn push_entry(
        &mut self,
        push_key: impl FnOnce(&mut Column, &mut Parser) -> Result<()>,
        value: &str,
        parser: &mut Parser,
    ) -> Result<()> {
        if let Values::Struct { members, nulls } = &mut self.values
            && let [keys, values] = &mut members.columns[..]
        {
            nulls.append_non_null();
            push_key(keys, parser)?;
            return values.push_json(value, parser);
        }
        Err(self.misfit(value))
    }

    /// Fails if two of the last `count` entries have one key, however they spell it.
    fn check_keys(&self, count: usize, map: &str) -> Result<()> {
        let Values::Struct { members, nulls } = &self.values else { return Ok(()) };
        let mut keys = (nulls.len() - count..nulls.len())
            .filter_map(|at| members.columns[0].values.bytes_at(at));
        let mut seen = HashSet::new();
        match keys.all(|key| seen.insert(key)) {
            true => Ok(()),
            false => Err(InputError::new(format!("the map {} has a key twice", quote(map)))),
        }
    }

    fn push_scalar(&mut self, text: &str, literal: bool, parser: &mut Parser) -> Result<()> {
        let pushed = match &mut self.values {
            Values::Boolean(builder) => {
                values::boolean(text).map(|value| builder.append_value(value))
            }
            Values::Integer(builder) => integer(self.field.data_type(), text, literal, parser)?
                .map(|value| builder.append_value(value)),
            Values::Single(builder) => {
                (parser.number(text, literal)?.and_then(|number| number.single()))
                    .or_else(|| numbers::non_finite(text).map(|value| value as f32))
                    .map(|value| builder.append_value(value))
            }
            Values::Double(builder) => {
                (parser.number(text, literal)?.and_then(|number| number.double()))
                    .or_else(|| numbers::non_finite(text))
                    .map(|value| builder.append_value(value))
            }
            Values::Decimal { builder, scale, limit } => {
                (parser.number(text, literal)?.and_then(|number| number.scaled(*scale)))
                    .filter(|value| value.unsigned_abs() < *limit)
                    .map(|value| builder.append_value(value))
            }
            Values::Binary(builder) if !literal => {
                values::hexadecimal(text).map(|value| builder.append_value(value))
            }
            _ => None,
        };
        pushed.ok_or_else(|| self.misfit(text))
    }

    pub(crate) fn push_null(&mut self) -> Result<()> {
        if !self.field.is_nullable() {
            return Err(InputError::new(
                "the value is empty or spells null, which the table does not allow here; if it is \
                 text, quote it or pass --null ''",
            ));
        }
        self.pad();
        Ok(())
    }

    /// Appends a null unchecked, as the members of a null struct need.
    fn pad(&mut self) {
        match &mut self.values {
            Values::Boolean(builder) => builder.append_null(),
            Values::Integer(builder) => builder.append_null(),
            Values::Single(builder) => builder.append_null(),
            Values::Double(builder) => builder.append_null(),
            Values::Decimal { builder, .. } => builder.append_null(),
            Values::Text(builder) => builder.append_null(),
            Values::Binary(builder) => builder.append_null(),
            Values::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            Values::Struct { members, nulls } => {
                members.columns.iter_mut().for_each(Self::pad);
                nulls.append_null();
            }
        }
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let data_type = self.field.data_type();
        Ok(match &mut self.values {
            Values::Boolean(builder) => Arc::new(builder.finish()),
            Values::Integer(builder)
                if matches!(data_type, DataType::Date32 | DataType::Time32(_)) =>
            {
                cast(&cast(&builder.finish(), &DataType::Int32)?, data_type)?
            }
            Values::Integer(builder) => cast(&builder.finish(), data_type)?,
            Values::Single(builder) => Arc::new(builder.finish()),
            Values::Double(builder) => Arc::new(builder.finish()),
            Values::Decimal { builder, .. } => Arc::new(builder.finish()),
            Values::Text(builder) => Arc::new(builder.finish()),
            Values::Binary(builder) => Arc::new(builder.finish()),
            Values::List { items, lengths, nulls } => {
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                let (field, values, nulls) = (items.field.clone(), items.finish()?, nulls.finish());
                match (data_type, values.as_struct_opt()) {
                    (DataType::Map(_, sorted), Some(entries)) => Arc::new(MapArray::try_new(
                        field,
                        offsets,
                        entries.clone(),
                        nulls,
                        *sorted,
                    )?),
                    _ => Arc::new(ListArray::try_new(field, offsets, values, nulls)?),
                }
            }
            Values::Struct { members, nulls } => {
                let fields = members.columns.iter().map(|column| column.field.clone()).collect();
                let length = nulls.len();
                Arc::new(StructArray::try_new_with_length(
                    fields,
                    members.finish()?,
                    nulls.finish(),
                    length,
                )?)
            }
        })
    }

    #[cold]
    fn misfit(&self, text: &str) -> InputError {
        let number = "; see --decimal and --null for other spellings";
        let date = "; see --date-order and --date-format for other spellings";
        let expected = match self.field.data_type() {
            DataType::Boolean => "true or false".into(),
            DataType::Float32 => format!("a number that FLOAT holds without losing digits{number}"),
            DataType::Float64 => {
                format!("a number that DOUBLE holds without losing digits{number}")
            }
            DataType::Decimal128(precision, scale) => {
                format!("a number that DECIMAL({precision}, {scale}) holds exactly{number}")
            }
            DataType::Binary => "binary data in hexadecimal digits".into(),
            DataType::Date32 => format!("a date such as 2024-01-31{date}"),
            DataType::Time32(_) => "a time such as 13:45:00, in whole milliseconds".into(),
            DataType::Timestamp(unit, _) => format!(
                "a timestamp such as 2024-01-31 13:45:00 that fits in whole {}s{date}",
                format!("{unit:?}").to_lowercase()
            ),
            DataType::List(_) => "a JSON array".into(),
            DataType::Struct(_) | DataType::Map(..) => "a JSON object".into(),
            integer => format!(
                "a whole number within {} bits{number}",
                integer.primitive_width().unwrap_or(8) * 8
            ),
        };
        InputError::new(format!("{} is not {expected}", quote(text)))
    }
}

/// A value of one of the types that are stored as integers.
fn integer(
    data_type: &DataType,
    text: &str,
    literal: bool,
    parser: &mut Parser,
) -> Result<Option<i64>> {
    let fits: fn(&i64) -> bool = match data_type {
        DataType::Date32 => {
            let moment = parser.moment(text)?;
            let day = moment
                .filter(|moment| moment.time.unwrap_or(0) == 0 && moment.offset.unwrap_or(0) == 0);
            return Ok(day.map(|moment| moment.days.into()));
        }
        DataType::Time32(_) => return Ok(dates::time_milliseconds(text)),
        DataType::Timestamp(unit, zone) => return timestamp(text, *unit, zone.is_some(), parser),
        DataType::Int8 => |value| i8::try_from(*value).is_ok(),
        DataType::Int16 => |value| i16::try_from(*value).is_ok(),
        DataType::Int32 => |value| i32::try_from(*value).is_ok(),
        _ => |_| true,
    };
    let value = match text.parse() {
        Ok(value) => Some(value),
        Err(_) => {
            parser.number(text, literal)?.and_then(|number| number.scaled(0)?.try_into().ok())
        }
    };
    Ok(value.filter(fits))
}

fn timestamp(text: &str, unit: TimeUnit, zoned: bool, parser: &mut Parser) -> Result<Option<i64>> {
    let Some(moment) = parser.moment(text)? else { return Ok(None) };
    let fault = match (zoned, moment.offset, parser.options.utc_offset) {
        (true, Some(offset), _) | (true, None, Some(offset)) => {
            return Ok(moment.since_epoch(unit, offset));
        }
        (false, None, _) => return Ok(moment.since_epoch(unit, 0)),
        (true, None, None) => {
            "names no zone, but the column holds instants; pass --utc-offset UTC or such as +01:00"
        }
        (false, Some(_), _) => {
            "names a zone, which the column cannot keep; remove it, or use a column with a time zone"
        }
    };
    Err(InputError::new(format!("{} {fault}", quote(text))))
}
