//! `INSERT`, as a job of one task.
//!
//! Only its query is planned, because DataFusion's own `INSERT` casts with loss.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::{Insert, ObjectName, Statement, TableObject};
use futures::TryStreamExt;
use lakelatch::ErrorKind::{Conflict, Coordinator, Storage};
use lakelatch::{Writer, WriterOptions};

use crate::fault::{Fallible, invalid, unsupported};
use crate::feed::{Batches, batch_of};
use crate::fit::{Origin, column_of, fit};
use crate::query::Query;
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
) -> Fallible<Inserted> {
    let (target, names, query) = take_apart(statement)?;
    let (table, query) = (session.target(target)?.0, Query::new(session, query)?);
    let running = query.run(None).await?;
    // Before the job begins, so that a wrong statement does not bind its name.
    columns(&table.schema(), &names, &running.schema)?;
    let job = match job {
        Some(name) => table.begin(name).await?,
        None => table.begin_anonymous().await?,
    };
    let has_receipt = job.name().is_some() && job.receipt(TASK_KEY).await?.is_some();
    let options = match WriterOptions::new() {
        options if job.name().is_none() => options.without_digest(),
        options if running.is_repeatable && !query.reads(table) => options,
        // A retry gives other rows, so only the statement tells what the task is.
        options => options.digest(text),
    };
    let options = if has_receipt { options.replay_only() } else { options };
    let schema = columns(&table.schema(), &names, &running.schema)?;
    let mut writer = job.writer_with(TASK_KEY, &options)?;
    if let Err(fault) = write(&mut writer, &schema, running.batches).await {
        writer.abort().await;
        return Err(fault);
    }
    let receipt = job.commit(&writer.finish().await?).await?;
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

/// The target, its columns and the query of a plain `INSERT`.
fn take_apart(statement: Insert) -> Fallible<(ObjectName, Vec<String>, Statement)> {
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
    let names = statement.columns.iter().map(name).collect::<Fallible<_>>()?;
    Ok((target, names, Statement::Query(query)))
}

/// The table's columns that the query's go to, in the query's order.
fn columns(table: &Schema, names: &[String], query: &Schema) -> Fallible<SchemaRef> {
    let positions = match names {
        [] => (0..table.fields().len()).collect(),
        _ => names.iter().map(|it| column_of("table", table, it)).collect::<Fallible<Vec<_>>>()?,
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

async fn write(writer: &mut Writer, schema: &SchemaRef, mut batches: Batches) -> Fallible<()> {
    while let Some(batch) = batches.try_next().await? {
        writer.write(&fitted(&batch, schema)?).await?;
    }
    Ok(())
}

fn fitted(batch: &RecordBatch, schema: &SchemaRef) -> Fallible<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(values, column)| fit(values, column, Origin::Computed));
    batch_of(schema, columns.collect::<Fallible<_>>()?, batch.num_rows())
}
