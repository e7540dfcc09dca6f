//! What `merge` and `sql` share: their limit and job, files as a source, and their reports.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use clap::Args;
use futures::stream::{self, BoxStream, StreamExt};
use lakelatch::change::cast_exactly;
use lakelatch::{Error, ErrorKind};
use lakelatch_sql::{Merged, Session};
use serde_json::json;
use tokio::sync::mpsc;

use crate::console;
use crate::failure::{Failure, Result, Status};
use crate::input::{self, InputOptions, Source, fold};
use crate::interrupt::Interrupt;
use crate::report::{Report, count};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
const BATCHES_AHEAD: usize = 2;

#[derive(Args)]
pub(super) struct Engine {
    /// Name the job, so that running it again changes nothing twice
    #[arg(long, value_name = "NAME")]
    pub(super) job: Option<String>,
    /// Memory for joins, sorts and the source; the rest spills to TMPDIR [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,
}

fn size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: usize = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        _ => 0,
    };
    let bytes = number.trim().parse().ok().and_then(|number| unit.checked_mul(number));
    bytes.filter(|_| unit > 0).ok_or("give a whole number and a unit, such as 512MiB or 4GB")
}

impl Engine {
    pub(super) fn session(&self) -> Result<Session> {
        let limited = |bytes| Session::new().with_memory_limit(bytes).map_err(Failure::usage);
        self.memory_limit.map_or_else(|| Ok(Session::new()), limited)
    }
}

/// Drops `work` at Ctrl-C, which removes what it has spilled.
pub(super) async fn interruptibly<T>(
    writes: bool,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let interrupt = Interrupt::catch()?;
    let signal = async {
        while interrupt.check().is_ok() {
            tokio::time::sleep(SIGNAL_INTERVAL).await;
        }
    };
    tokio::select! {
        // First, because busy work uses up the task's turn, and the timer would never be looked at.
        biased;
        () = signal => {
            if !writes {
                return Err(Failure::of(ErrorKind::Interrupted, "interrupted"));
            }
            let message = "interrupted. The write may have been committed: run a named job again to \
                           settle it, or else look at `lakelatch history`";
            Err(Failure { status: Status::Unknown, ..Failure::of(ErrorKind::Interrupted, message) })
        }
        outcome = work => outcome,
    }
}

pub(super) type Rows = BoxStream<'static, lakelatch::Result<RecordBatch>>;

/// The rows of a file or a folder of them. Columns that `table` has are read in its types.
pub(super) fn read(
    path: &Path,
    options: &InputOptions,
    table: &Schema,
) -> Result<(SchemaRef, Rows)> {
    let sources = input::sources(&[path.to_owned()], None)?;
    console::notes(&sources.notes);
    let (files, options) = (sources.files, options.clone());
    let found = input::infer_schema(&files, &options, &console::progress("Checking", &files))?;
    let fields = found.schema.fields().iter().enumerate().map(|(index, field)| {
        let known = match options.has_header() {
            true => find(table, field.name()).map(|at| table.field(at)),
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

fn find(schema: &Schema, name: &str) -> Option<usize> {
    let names = || schema.fields().iter().map(|field| field.name());
    names().position(|it| it == name).or_else(|| names().position(|it| fold(it) == fold(name)))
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
        let mut reader = input::read(file, options, schema.clone(), &progress).map_err(invalid)?;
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

/// Batches from Parquet have their file's own columns and types.
fn in_schema(rows: &RecordBatch, schema: &SchemaRef) -> lakelatch::Result<RecordBatch> {
    let column = |field: &FieldRef| match find(rows.schema_ref(), field.name()) {
        Some(at) if rows.column(at).data_type() == field.data_type() => Ok(rows.column(at).clone()),
        Some(at) => cast_exactly(rows.column(at), field),
        None => Ok(new_null_array(field.data_type(), rows.num_rows())),
    };
    let columns = schema.fields().iter().map(column).collect::<lakelatch::Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(invalid)
}

pub(super) const REPLAYED: &str = "The job was committed before, so nothing was done.";

pub(super) fn report(merged: &Merged) -> Report {
    let Merged { num_matched, num_updated, num_deleted, num_unchanged, num_inserted, .. } = *merged;
    let json = json!({
        "num_matched": num_matched,
        "num_updated": num_updated,
        "num_deleted": num_deleted,
        "num_unchanged": num_unchanged,
        "num_inserted": num_inserted,
        "snapshot_id": merged.snapshot_id,
        "replayed": merged.replayed,
    });
    let [matched, updated, deleted, inserted] =
        [num_matched, num_updated, num_deleted, num_inserted].map(|rows| count(rows, "row"));
    let line = match merged.snapshot_id {
        _ if merged.replayed => REPLAYED.to_owned(),
        None => format!("Matched {matched}, and changed nothing."),
        Some(id) => format!(
            "Matched {matched}. Updated {updated}, deleted {deleted} and inserted {inserted} in \
             snapshot {id}."
        ),
    };
    Report::new(json, [line])
}
