//! Spells the values of one array, as plain text or as JSON.

use std::io;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields};
use arrow::util::display::{ArrayFormatter, FormatOptions};

pub(super) struct Cells<'a> {
    nulls: Option<NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    /// Numbers and booleans, which JSON does not quote.
    Literal(ArrayFormatter<'a>),
    /// Text, binary as hexadecimal digits, dates and times.
    Text(ArrayFormatter<'a>),
    /// Instants, with their zone removed: Arrow can format named zones only with a zone database.
    Instant(ArrayRef),
    List(&'a OffsetBuffer<i32>, Box<Cells<'a>>),
    Map(&'a OffsetBuffer<i32>, Box<[Cells<'a>; 2]>),
    Struct(Vec<(&'a str, Cells<'a>)>),
}

fn formatter(array: &dyn Array) -> io::Result<ArrayFormatter<'_>> {
    const OPTIONS: FormatOptions<'static> = FormatOptions::new().with_display_error(false);
    ArrayFormatter::try_new(array, &OPTIONS).map_err(io::Error::other)
}

fn members<'a>(fields: &'a Fields, arrays: &'a [ArrayRef]) -> io::Result<Shape<'a>> {
    let members = fields
        .iter()
        .zip(arrays)
        .map(|(field, array)| Ok((field.name().as_str(), Cells::new(array)?)));
    Ok(Shape::Struct(members.collect::<io::Result<_>>()?))
}

fn span(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

impl<'a> Cells<'a> {
    /// Each column of a batch.
    pub(super) fn columns(batch: &'a RecordBatch) -> io::Result<Vec<Self>> {
        batch.columns().iter().map(|array| Self::new(array)).collect()
    }

    /// The rows of a batch, as objects.
    pub(super) fn rows(batch: &'a RecordBatch) -> io::Result<Self> {
        Ok(Self { nulls: None, shape: members(batch.schema_ref().fields(), batch.columns())? })
    }

    fn new(array: &'a dyn Array) -> io::Result<Self> {
        let shape = match array.data_type() {
            DataType::Timestamp(unit, Some(_)) => Shape::Instant(
                cast(array, &DataType::Int64)
                    .and_then(|numbers| cast(&numbers, &DataType::Timestamp(*unit, None)))
                    .map_err(io::Error::other)?,
            ),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Shape::List(list.offsets(), Box::new(Self::new(list.values())?))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Shape::Map(
                    map.offsets(),
                    Box::new([Self::new(map.keys())?, Self::new(map.values())?]),
                )
            }
            DataType::Struct(fields) => members(fields, array.as_struct().columns())?,
            other if other.is_numeric() || *other == DataType::Boolean => {
                Shape::Literal(formatter(array)?)
            }
            _ => Shape::Text(formatter(array)?),
        };
        Ok(Self { nulls: array.logical_nulls(), shape })
    }

    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub(super) fn is_literal(&self) -> bool {
        matches!(self.shape, Shape::Literal(_))
    }

    /// Appends a value that is not null: a scalar as it is, a nested one as JSON.
    pub(super) fn plain(&self, row: usize, out: &mut String) -> io::Result<()> {
        match &self.shape {
            Shape::Literal(values) | Shape::Text(values) => {
                values.value(row).write(out).map_err(io::Error::other)
            }
            Shape::Instant(array) => {
                formatter(array)?.value(row).write(out).map_err(io::Error::other)?;
                out.push('Z');
                Ok(())
            }
            _ => self.json(row, out),
        }
    }

    pub(super) fn json(&self, row: usize, out: &mut String) -> io::Result<()> {
        match &self.shape {
            _ if self.is_null(row) => out.push_str("null"),
            Shape::Literal(_) | Shape::Text(_) | Shape::Instant(_) => {
                let start = out.len();
                self.plain(row, out)?;
                // JSON has no literals for these three.
                if !self.is_literal() || matches!(&out[start..], "NaN" | "inf" | "-inf") {
                    let text = out.split_off(start);
                    json_string(&text, out)?;
                }
            }
            Shape::List(offsets, items) => {
                enclose(out, ['[', ']'], span(offsets, row), |item, out| items.json(item, out))?;
            }
            Shape::Map(offsets, entries) => {
                let [keys, values] = &**entries;
                enclose(out, ['{', '}'], span(offsets, row), |entry, out| {
                    let mut key = String::new();
                    keys.plain(entry, &mut key)?;
                    json_string(&key, out)?;
                    out.push(':');
                    values.json(entry, out)
                })?;
            }
            Shape::Struct(members) => enclose(out, ['{', '}'], members, |(name, cells), out| {
                json_string(name, out)?;
                out.push(':');
                cells.json(row, out)
            })?,
        }
        Ok(())
    }
}

fn enclose<T>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(T, &mut String) -> io::Result<()>,
) -> io::Result<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

/// Escapes more than JSON demands, because JSON is printed on terminals too.
fn json_string(text: &str, out: &mut String) -> io::Result<()> {
    out.push_str(&super::escape_json(&serde_json::to_string(text)?));
    Ok(())
}
