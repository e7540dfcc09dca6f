//! The columns that a table must gain or widen to take some files.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use lakelatch_core::KIND_COLUMN;

use crate::error::{InputError, Result};
use crate::infer::all_columns;
use crate::kinds::Kind;
use crate::names::{Names, fold};
use crate::options::Format;
use crate::{InputOptions, OnRead, Source, positional_name};

/// What some files ask of a table.
#[derive(Debug)]
pub struct Growth {
    /// The columns that are new, or too narrow for the values in text, in the types that they need.
    pub needed: Schema,
    /// The table's columns that Parquet files have, in the types of those.
    pub declared: Schema,
}

/// Reads all of `sources`. Text has no types, so a column is widened only for a value that needs it.
pub fn growth(
    sources: &[Source],
    options: &InputOptions,
    table: &Schema,
    progress: &OnRead,
) -> Result<Growth> {
    let (names, mut needed, mut declared) = (Names::new(table.fields()), Vec::new(), Vec::new());
    let assumes_zone = options.utc_offset.is_some();
    let has_floats = table.flattened_fields().iter().any(|it| *it.data_type() == DataType::Float32);
    let options = &InputOptions { tests_floats: has_floats, ..options.clone() };
    let (columns, formats) = all_columns(sources, options, progress)?;
    if options.no_header && formats.contains(&Format::Csv) {
        check_positional(table, sources)?;
    }
    for mut column in columns {
        match names.find(&column.name).map(|at| table.field(at)) {
            Ok(own) => {
                let grown = grown(own.data_type(), &column.text_kind, assumes_zone);
                if grown != *own.data_type() {
                    column.open.take().map_or(Ok(()), Err)?;
                    needed.push(Field::new(own.name(), grown, true));
                }
                if !column.declared.is_empty() {
                    declared.push(column.without_text().field(options)?);
                }
            }
            Err(_)
                if fold(&column.name) == KIND_COLUMN
                    || column.name.starts_with("__index_level_") => {}
            Err(_) if column.kind == Kind::Null && column.declared.is_empty() => {}
            Err(_) => {
                drop_untyped(&mut column.kind);
                needed.push(column.field(options)?);
            }
        }
    }
    Ok(Growth { needed: Schema::new(needed), declared: Schema::new(declared) })
}

/// Fails unless the table's columns have the names that a file without a header gives its own.
fn check_positional(table: &Schema, sources: &[Source]) -> Result<()> {
    let folders = || sources.iter().flat_map(|source| &source.folders);
    let is_folder = |name: &str| folders().any(|folder| fold(&folder.column) == fold(name));
    let mut positions = table.fields().iter().filter(|field| !is_folder(field.name())).enumerate();
    if positions.all(|(at, field)| *field.name() == positional_name(at)) {
        return Ok(());
    }
    Err(InputError::new(
        "--evolve finds the table's columns by name, and with --no-header the files give none; \
         add a header, or change the columns with `lakelatch alter` and leave out --evolve",
    ))
}

/// Leaves out the members that are always null, unless an object has no others.
fn drop_untyped(kind: &mut Kind) {
    match kind {
        Kind::List(item) => drop_untyped(item),
        Kind::Struct(members) if members.iter().any(|(_, kind)| *kind != Kind::Null) => {
            members.retain(|(_, kind)| *kind != Kind::Null);
            members.iter_mut().for_each(|(_, kind)| drop_untyped(kind));
        }
        _ => {}
    }
}

/// `own`, with room for values of this `kind` wherever it can have that.
fn grown(own: &DataType, kind: &Kind, assumes_zone: bool) -> DataType {
    let retyped = |field: &Field, kind| {
        field.clone().with_data_type(grown(field.data_type(), kind, assumes_zone))
    };
    match (own, kind) {
        (_, Kind::Number(digits)) => digits.widen(own),
        (DataType::Date32, Kind::Moment(moments))
            if !moments.is_midnight && !moments.zoned && moments.fits_microseconds =>
        {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        (DataType::List(item), Kind::List(kind)) => DataType::List(Arc::new(retyped(item, kind))),
        (DataType::Struct(own), Kind::Struct(members)) => {
            let (names, mut fields) = (Names::new(own), own.to_vec());
            for (name, kind) in members.iter().filter(|(_, kind)| *kind != Kind::Null) {
                match names.find(name) {
                    Ok(at) => fields[at] = retyped(&own[at], kind).into(),
                    Err(_) => {
                        fields.push(Field::new(name, kind.data_type(assumes_zone), true).into())
                    }
                }
            }
            DataType::Struct(fields.into())
        }
        _ => own.clone(),
    }
}
