//! Files as the source of a merge or a statement.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::stream::{self, BoxStream, StreamExt};
use lakelatch::internal::{cast_field, text_schema};
use lakelatch::{Error, ErrorKind};
use tokio::sync::mpsc;

use super::{files, find_column};
use crate::console;
use crate::failure::Result;
use crate::input::{self, InputOptions, Source};

const BATCHES_AHEAD: usize = 2;

type Rows = BoxStream<'static, lakelatch::Result<RecordBatch>>;

/// The rows of a file or a folder of them, without those of the tables in `written`. Columns that
/// `table` has are read in its types.
pub(super) fn read(
    path: &Path,
    options: &InputOptions,
    table: &Schema,
    written: &[PathBuf],
) -> Result<(SchemaRef, Rows)> {
    let (files, options) = (files::find(&[path.to_owned()], None, written)?, options.clone());
    let found = input::infer_schema(&files, &options, &console::progress("Checking", &files))?;
    let fields = found.schema.fields().iter().enumerate().map(|(index, field)| {
        let known = match options.has_header() {
            true => find_column(table, field.name()).map(|at| table.field(at)),
            false => table.fields().get(index).map(AsRef::as_ref),
        };
        known.unwrap_or(field).clone().with_nullable(true)
    });
    let schema = match fields.collect::<Vec<Field>>() {
        none if none.is_empty() => Arc::new(table.clone()),
        fields => Arc::new(Schema::new(fields)),
    };
    if table.fields().is_empty() {
        console::notes(found.notes);
    }
    let ((sender, mut receiver), own) = (mpsc::channel(BATCHES_AHEAD), schema.clone());
    let parser = tokio::task::spawn_blocking(move || parse(&files, &options, &own, &sender));
    // A parser that died must not look like the end of the rows.
    let end = stream::once(parser).filter_map(async |parsed| {
        let died = |cause| Err(Error::new(ErrorKind::Interrupted, cause));
        parsed.unwrap_or_else(died).err().map(Err)
    });
    Ok((schema, stream::poll_fn(move |task| receiver.poll_recv(task)).map(Ok).chain(end).boxed()))
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

fn parse(
    files: &[Source],
    options: &InputOptions,
    schema: &SchemaRef,
    batches: &mpsc::Sender<RecordBatch>,
) -> lakelatch::Result<()> {
    let (progress, mut notes) = (console::progress("Reading", files), Vec::new());
    for file in files {
        let mut reader =
            input::read(file, options, text_schema(schema), &progress).map_err(invalid)?;
        for batch in &mut reader {
            let rows = in_schema(&batch.map_err(invalid)?.rows, schema)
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
