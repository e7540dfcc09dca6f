//! Files as the source of a merge or a statement.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::stream::{self, BoxStream, StreamExt};
use lakelatch::internal::{cast_field, storage_batch, text_schema};
use lakelatch::{Error, ErrorKind};
use tokio::sync::mpsc;

use super::find_column;
use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{self, InputOptions, Source};

const BATCHES_AHEAD: usize = 2;

pub(super) type InputRows = BoxStream<'static, lakelatch::Result<RecordBatch>>;

/// What becomes of the extension types of Parquet files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extensions {
    Kept,
    /// For a replay: see [`storage_batch`].
    Dropped,
}

/// The rows of `files`. Columns that `table` has are read in its types.
pub(super) fn read(
    files: Vec<Source>,
    options: &InputOptions,
    table: &Schema,
    extensions: Extensions,
) -> Result<(SchemaRef, InputRows)> {
    let seen = as_seen_by(table, &files);
    let knows = |at, name: &str| match is_unnamed(at, name, options) {
        true => at < table.fields().len(),
        false => find_column(table, name).is_some(),
    };
    let found =
        input::infer_others(&seen, options, &console::progress("Checking", &files), &knows)?;
    let schema = match in_types_of(table, &found.schema, &seen, options) {
        none if none.is_empty() => Arc::new(table.clone()),
        fields => Arc::new(Schema::new(fields)),
    };
    Ok((schema.clone(), rows(files, options.clone(), schema, extensions)))
}

/// The rows of `files`, in the types that they need, or else that are `given`.
pub(super) fn read_alone(
    files: Vec<Source>,
    options: &InputOptions,
    given: &Schema,
) -> Result<(SchemaRef, InputRows)> {
    let knows = |_, name: &str| find_column(given, name).is_some();
    let found =
        input::infer_others(&files, options, &console::progress("Checking", &files), &knows)?;
    console::notes(found.notes);
    let mut fields = found.schema.fields().to_vec();
    for field in given.fields() {
        match find_column(&found.schema, field.name()) {
            Some(at) => fields[at] = field.clone(),
            None if found.is_sparse || found.schema.fields().is_empty() => {
                fields.push(field.clone())
            }
            None => {
                let names = Vec::from_iter(found.schema.fields().iter().map(|it| it.name()));
                return Err(Failure::invalid(format_args!(
                    "--file-schema names the column {:?}, and {:?} has only {names:?}; use those names",
                    field.name(),
                    files[0].path
                )));
            }
        }
    }
    let schema = Arc::new(Schema::new(fields));
    Ok((schema.clone(), rows(files, options.clone(), schema, Extensions::Kept)))
}

fn rows(
    files: Vec<Source>,
    options: InputOptions,
    schema: SchemaRef,
    extensions: Extensions,
) -> InputRows {
    let (sender, mut receiver) = mpsc::channel(BATCHES_AHEAD);
    let parser =
        tokio::task::spawn_blocking(move || parse(&files, &options, &schema, extensions, &sender));
    // A parser that died must not look like the end of the rows.
    let end = stream::once(parser).filter_map(async |parsed| {
        let died = |cause| Err(Error::new(ErrorKind::Interrupted, cause));
        parsed.unwrap_or_else(died).err().map(Err)
    });
    stream::poll_fn(move |task| receiver.poll_recv(task)).map(Ok).chain(end).boxed()
}

/// The files with only those folders that give the source a column: the ones that `table` has.
fn as_seen_by(table: &Schema, files: &[Source]) -> Vec<Source> {
    let mut files = files.to_vec();
    for file in &mut files {
        file.folders.retain(|folder| find_column(table, &folder.column).is_some());
        file.folders.iter_mut().for_each(|folder| folder.is_input = true);
    }
    files
}

/// The columns `found` in `files`, each as `table` has it, if it does.
fn in_types_of(
    table: &Schema,
    found: &Schema,
    files: &[Source],
    options: &InputOptions,
) -> Vec<Field> {
    let columns = found.fields().iter().enumerate();
    let unnamed = columns.take_while(|(at, field)| is_unnamed(*at, field.name(), options)).count();
    let folders = files.iter().flat_map(|file| &file.folders);
    let supplied: Vec<_> = folders.filter_map(|it| find_column(table, &it.column)).collect();
    let mut positions = input::by_position(unnamed, table.fields().len(), &supplied);
    let mut fields: Vec<Field> = Vec::new();
    for (index, field) in found.fields().iter().enumerate() {
        let at = if index < unnamed { positions.next() } else { find_column(table, field.name()) };
        let field = at.map_or(&**field, |at| table.field(at));
        // A file without a header may also hold the column of its folder.
        if unnamed == 0 || !fields.iter().any(|known| known.name() == field.name()) {
            fields.push(field.clone().with_nullable(true));
        }
    }
    fields
}

fn is_unnamed(at: usize, name: &str, options: &InputOptions) -> bool {
    !options.has_header() && name == input::positional_name(at)
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

fn parse(
    files: &[Source],
    options: &InputOptions,
    schema: &SchemaRef,
    extensions: Extensions,
    batches: &mpsc::Sender<RecordBatch>,
) -> lakelatch::Result<()> {
    let (progress, mut notes) = (console::progress("Reading", files), Vec::new());
    for file in files {
        let mut reader =
            input::read(file, options, text_schema(schema), &progress).map_err(invalid)?;
        for batch in &mut reader {
            let mut rows = batch.map_err(invalid)?.rows;
            if extensions == Extensions::Dropped {
                rows = storage_batch(&rows)?;
            }
            let rows = in_schema(&rows, schema)
                .map_err(|error| invalid(format_args!("{:?}, {error}", file.path)))?;
            if batches.blocking_send(rows).is_err() {
                return Ok(());
            }
        }
        notes.extend(reader.notes());
    }
    drop(progress);
    console::notes(notes);
    Ok(())
}

fn type_of(field: &Field) -> (&DataType, Option<&str>, &str) {
    let parameters = field.extension_type_metadata().unwrap_or_default();
    (field.data_type(), field.extension_type_name(), parameters)
}

/// Batches from Parquet have their file's own columns and types.
fn in_schema(rows: &RecordBatch, schema: &SchemaRef) -> lakelatch::Result<RecordBatch> {
    let column = |field: &FieldRef| match find_column(rows.schema_ref(), field.name()) {
        Some(at) if type_of(rows.schema_ref().field(at)) == type_of(field) => {
            Ok(rows.column(at).clone())
        }
        Some(at) => cast_field(rows.column(at), rows.schema_ref().field(at), field),
        None => Ok(new_null_array(field.data_type(), rows.num_rows())),
    };
    let columns = schema.fields().iter().map(column).collect::<lakelatch::Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(invalid)
}
