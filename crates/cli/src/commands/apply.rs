//! Applying files to a table in one merge, which a named job replays even if the columns have changed.

use arrow::datatypes::SchemaRef;
use lakelatch::Table;
use lakelatch::internal::{MERGE_KEY, columns_for_replay};

use super::source::{self, Extensions, InputRows};
use crate::failure::{Failure, Result};
use crate::input::{InputOptions, Source};
use crate::interrupt::interruptibly;

/// Gives the rows of `files` to `merge`, which must be that of the `job`.
pub(super) async fn apply<T>(
    table: &Table,
    job: Option<&str>,
    files: &[Source],
    options: &InputOptions,
    merge: impl AsyncFn(SchemaRef, InputRows) -> Result<T>,
) -> Result<T> {
    let attempt = async |columns: &SchemaRef, extensions| {
        let (schema, rows) = source::read(files.to_vec(), options, columns, extensions)?;
        interruptibly(true, merge(schema, rows)).await
    };
    let is_refused = |outcome: &Result<T>| outcome.as_ref().is_err_and(Failure::is_of_input);
    let current = table.schema();
    let first = attempt(&current, Extensions::Kept).await;
    let Some(job) = job.filter(|_| is_refused(&first)) else { return first };
    // The job's merge is done, so each further attempt can only replay it or be refused.
    for columns in former_columns(table, job).await.unwrap_or_default() {
        for extensions in [Extensions::Kept, Extensions::Dropped] {
            if columns != current || extensions == Extensions::Dropped {
                let outcome = attempt(&columns, extensions).await;
                if !is_refused(&outcome) {
                    return outcome;
                }
            }
        }
    }
    first
}

/// The columns that the table may have had for the merge of the job `name`. None unless that is done.
async fn former_columns(table: &Table, name: &str) -> lakelatch::Result<Vec<SchemaRef>> {
    let mut receipts = table.job_info(name).await?.into_iter().flat_map(|job| job.receipts);
    let Some(receipt) = receipts.find(|receipt| receipt.key == MERGE_KEY) else {
        return Ok(Vec::new());
    };
    let mut all = columns_for_replay(&table.begin(name).await?, &receipt).await?;
    // Not every widening is on record, but a snapshot keeps its columns until it expires.
    if let Ok(rows) = table.scan().snapshot(receipt.snapshot_id).rows().await
        && !all.contains(&rows.schema())
    {
        all.insert(0, rows.schema());
    }
    Ok(all)
}
