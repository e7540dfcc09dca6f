//! `INSERT`, as a job of one task.
//!
//! Only its query is planned, because DataFusion's own `INSERT` casts with loss.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::{Insert, ObjectName, Statement, TableObject};
use futures::TryStreamExt;
use lakelatch::ErrorKind::{Conflict, ContentChanged, Coordinator, Storage};
use lakelatch::internal::{
    always_recorded, begin_one_off, columns_for_replay, has_committed, is_closed, storage_batch,
};
use lakelatch::{Job, Prepared, Receipt, Writer, WriterOptions};

use crate::error::{SqlResult, invalid, unsupported};
use crate::lossless_cast::{Provenance, column_of, lossless_cast};
use crate::provider::Provider;
use crate::query::{Query, Running};
use crate::replayable::{Batches, batch_of};
use crate::session::Session;

const TASK_KEY: &str = "insert";

/// What an `INSERT` did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inserted {
    /// The rows that this call added.
    pub num_inserted: u64,
    /// The snapshot that this call made, if it made one.
    pub snapshot_id: Option<u64>,
    /// Whether an earlier run of the job had committed it.
    pub replayed: bool,
}

pub(crate) async fn insert(
    session: &Session,
    statement: Insert,
    text: &str,
    job: Option<&str>,
) -> SqlResult<Inserted> {
    let (target, names, query) = take_apart(statement)?;
    let (table, query) = (session.target(target)?.0, Query::new(session, query).await?);
    let inputs = query.inputs(Some(table)).await?;
    let own = if inputs.has_target() { Some(Provider::pin(table, None).await?) } else { None };
    let running = match query.run(&inputs, own.clone()).await {
        // The columns of the target that it read may have been renamed since.
        Err(_) if inputs.has_target() && has_committed(table, job).await? => {
            let job = table.begin(job.unwrap_or_default()).await?;
            replay_by(&job, &inputs.content(text).await?).await?;
            return Ok(Inserted { num_inserted: 0, snapshot_id: None, replayed: true });
        }
        running => running?,
    };
    // Before the job begins, so that a wrong statement does not bind its name.
    if columns(&table.schema(), &names, &running.schema).is_err()
        && !has_committed(table, job).await?
    {
        table.refresh().await?;
        columns(&table.schema(), &names, &running.schema)?;
    }
    let mut job = match job {
        Some(name) => table.begin(name).await?,
        None => begin_one_off(table).await?,
    };
    let has_receipt = job.name().is_some() && job.receipt(TASK_KEY).await?.is_some();
    let options = match WriterOptions::new() {
        options if job.name().is_none() => options.without_digest(),
        options if running.is_repeatable && !inputs.has_target() => options,
        options => options.digest(inputs.content(text).await?),
    };
    let options = if has_receipt { options.replay_only() } else { options };
    let mut committed =
        job.commit(&prepare(&job, &options, &names, running, has_receipt).await?).await;
    if is_closed(&job) {
        // That expiry may also have taken the snapshots that the query read.
        job.finish().await.ok();
        job = table.begin_anonymous().await?;
        let inputs = query.inputs(Some(table)).await?;
        let own = if inputs.has_target() { Some(Provider::pin(table, None).await?) } else { None };
        let task = prepare(&job, &options, &names, query.run(&inputs, own).await?, false).await?;
        committed = job.commit(&task).await;
    }
    // Lakelatch 0.1.0 kept the text alone, or the rows if it did not recognise the target.
    let is_changed = |committed: &lakelatch::Result<_>| {
        committed.as_ref().is_err_and(|error| error.kind() == ContentChanged)
    };
    if has_receipt && is_changed(&committed) {
        committed = replay_by(&job, text.as_bytes()).await;
        if is_changed(&committed) && inputs.has_target() {
            let (by_rows, running) = (WriterOptions::new().replay_only(), query.run(&inputs, own));
            let task = prepare(&job, &by_rows, &names, running.await?, has_receipt).await?;
            committed = job.commit(&task).await;
        }
    }
    let receipt = committed?;
    match job.finish().await {
        // These say nothing against the commit, and a caller who took it as failed might repeat it.
        Err(error) if matches!(error.kind(), Storage | Coordinator | Conflict) => {
            tracing::warn!(%error, "could not tidy up afterwards");
        }
        finished => drop(finished?),
    }
    let replayed = receipt.as_ref().map_or(has_receipt, |receipt| receipt.replayed);
    let own = receipt.filter(|_| !replayed);
    Ok(Inserted {
        num_inserted: own.as_ref().map_or(0, |receipt| receipt.rows),
        snapshot_id: own.map(|receipt| receipt.snapshot_id),
        replayed,
    })
}

/// Replays a statement whose receipt has the digest of `content`.
async fn replay_by(job: &Job, content: &[u8]) -> lakelatch::Result<Option<Receipt>> {
    let writer = job.writer_with(TASK_KEY, &WriterOptions::new().digest(content).replay_only())?;
    job.commit(&always_recorded(writer.finish().await?)).await
}

/// The columns that a replay's rows went to, in a table that may have changed since.
async fn former_columns(job: &Job, names: &[String], query: &Schema) -> SqlResult<SchemaRef> {
    let former = match job.receipt(TASK_KEY).await? {
        Some(receipt) => columns_for_replay(job, &receipt).await?,
        None => Vec::new(),
    };
    let fitting = former.iter().find_map(|table| {
        // Columns that were added since come last.
        let count = if names.is_empty() { query.fields().len() } else { table.fields().len() };
        columns(&table.project(&Vec::from_iter(0..count)).ok()?, names, query).ok()
    });
    fitting.map_or_else(|| columns(&job.table().schema(), names, query), Ok)
}

/// The target, its columns and the query of a plain `INSERT`.
fn take_apart(statement: Insert) -> SqlResult<(ObjectName, Vec<String>, Statement)> {
    let extras = [
        ("OVERWRITE", statement.overwrite),
        ("OR, REPLACE or IGNORE", statement.or.is_some() || statement.replace_into),
        ("OR, REPLACE or IGNORE", statement.ignore),
        ("ON CONFLICT", statement.on.is_some() || statement.insert_alias.is_some()),
        ("RETURNING", statement.returning.is_some() || statement.output.is_some()),
        ("PARTITION", statement.partitioned.is_some() || !statement.after_columns.is_empty()),
        ("SETTINGS or FORMAT", statement.settings.is_some() || statement.format_clause.is_some()),
        ("several tables", !statement.multi_table_into_clauses.is_empty()),
        ("several tables", statement.multi_table_insert_type.is_some()),
    ];
    let advice = "write INSERT INTO table [(columns)] and a query or VALUES, or use MERGE INTO";
    if let Some((extra, _)) = extras.iter().find(|(_, is_there)| *is_there) {
        return Err(unsupported(format_args!("INSERT with {extra} is not supported; {advice}")));
    }
    let (TableObject::TableName(target), Some(query)) = (statement.table, statement.source) else {
        return Err(unsupported(format_args!("this form of INSERT is not supported; {advice}")));
    };
    let name = |column: &ObjectName| match &column.0[..] {
        [part] if let Some(name) = part.as_ident() => Ok(name.value.clone()),
        _ => Err(invalid(format_args!("{:?} is not a column's name", column.to_string()))),
    };
    let names = statement.columns.iter().map(name).collect::<SqlResult<_>>()?;
    Ok((target, names, Statement::Query(query)))
}

/// The table's columns that the query's go to, in the query's order.
pub(crate) fn columns(table: &Schema, names: &[String], query: &Schema) -> SqlResult<SchemaRef> {
    let positions = match names {
        [] => (0..table.fields().len()).collect(),
        _ => names.iter().map(|it| column_of("table", table, it)).collect::<SqlResult<Vec<_>>>()?,
    };
    let (wanted, given) = (positions.len(), query.fields().len());
    if wanted != given {
        return Err(invalid(format_args!(
            "INSERT has {given} values for {wanted} columns; name the columns that they are for"
        )));
    }
    let fields = positions.into_iter().map(|at| table.field(at).clone().with_nullable(true));
    Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}

/// Writes the query's rows. A named statement is done even if there are none.
async fn prepare(
    job: &Job,
    options: &WriterOptions,
    names: &[String],
    running: Running,
    has_receipt: bool,
) -> SqlResult<Prepared> {
    let schema = match has_receipt {
        true => former_columns(job, names, &running.schema).await?,
        false => columns(&job.table().schema(), names, &running.schema)?,
    };
    let mut writer = job.writer_with(TASK_KEY, options)?;
    if let Err(error) = write(&mut writer, &schema, running.batches, has_receipt).await {
        writer.abort().await;
        return Err(error);
    }
    let task = writer.finish().await?;
    Ok(if job.name().is_some() { always_recorded(task) } else { task })
}

async fn write(
    writer: &mut Writer,
    schema: &SchemaRef,
    mut batches: Batches,
    has_receipt: bool,
) -> SqlResult<()> {
    while let Some(batch) = batches.try_next().await? {
        let rows = match fitted(&batch, schema) {
            Err(_) if has_receipt => fitted(&storage_batch(&batch)?, schema),
            rows => rows,
        };
        writer.write(&rows?).await?;
    }
    Ok(())
}

pub(crate) fn fitted(batch: &RecordBatch, schema: &SchemaRef) -> SqlResult<RecordBatch> {
    let columns = batch.columns().iter().zip(batch.schema_ref().fields()).zip(schema.fields());
    let columns = columns
        .map(|((values, own), column)| lossless_cast(values, own, column, Provenance::Computed));
    batch_of(schema, columns.collect::<SqlResult<_>>()?, batch.num_rows())
}
