//! **Not part of the stable interface.** Anything here may change or go in any release.
//!
//! It serves Lakelatch's own crates and tests, which depend on this exact version.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use lakelatch_catalog::{Catalog, Memory};
use lakelatch_core::Rule;
use lakelatch_format::TableStore;
use lakelatch_protocol::{Limits, Query, Request, Response};

use crate::runtime::environment::Environment;
use crate::table::TableBuilder;
use crate::table::catalogued::GivenCatalog;
use crate::table::formats::CATALOGUED;
use crate::{Definition, Depth, Filter, Job, Prepared, Receipt, Result, Table};

pub use lakelatch_core::schema_change::split_column;
pub use lakelatch_core::split_partition_keys;
pub use lakelatch_core::types::DECLARED_TYPE_KEY;
pub use lakelatch_data::{
    Restorer, cast_field, is_stored_as_is, on_own_thread, storage_batch, text_batch, text_schema,
};
pub use lakelatch_protocol::Digest;

pub use crate::maintenance::Findings;
pub use crate::merge::{
    ADDRESS, AddressedGroup, AttemptTicket, Base, DELETE, Edits, KeyTest, MergeAttempt,
    MergeTransaction, Reads, SourceDigest, SourceKeys, Update,
};
pub use crate::read::filter::{Condition, Coverage, Predicate};
pub use crate::read::statistics::{Bounds, Statistics};
pub use crate::runtime::metrics::Progress;
pub use crate::runtime::rules::{Compiler, Expression, lend_compiler};
pub use crate::table::address::{local_folder, usual_address};
pub use crate::table::detect::{format_of_folder, table_of_file};
pub use crate::table::formats::ALL as ALL_FORMATS;
pub use crate::table::identity::is_same_table;
pub use crate::table::stores::Stores;
pub use crate::write::evolve::admit;
pub use crate::write::key_claims::{KeyClaim, KeyClaims};

/// The table `name` in a catalog of the caller's own.
pub fn in_catalog(builder: TableBuilder, catalog: Catalog, name: &str) -> TableBuilder {
    builder.in_catalog(GivenCatalog::Connected(catalog), name)
}

/// Creates a table in an absolute `folder`, with a catalog in memory if its format needs one.
pub async fn create_trial(folder: &Path, definition: &Definition) -> Result<Table> {
    let mut builder = Table::builder(folder).fsync(false);
    if definition.format == Some(CATALOGUED) {
        let catalog = Catalog::Pointers(Arc::new(Memory::new(folder.to_string_lossy())));
        builder = in_catalog(builder, catalog, "trial.table");
    }
    builder.create(definition).await
}

/// The format that a new table in a catalog has.
pub const CATALOGUED_FORMAT: crate::TableFormat = CATALOGUED;

/// The key of a merge's one task.
pub const MERGE_KEY: &str = crate::merge::KEY;

/// Whether a user's `keys` describe the table's partitioning, however they spell its transforms.
pub fn is_partitioned_by(table: &Table, keys: &[String]) -> bool {
    table.driver().table.partitioner.spec().is_described_by(keys)
}

/// The columns from which the table's partition values come, be it through a transform.
pub fn partition_sources(table: &Table) -> Vec<String> {
    let parts = table.driver().table.partitioner.spec().fields().iter();
    parts.map(|part| part.path[0].clone()).collect()
}

/// Columns as [`Definition::parse`] reads them.
pub fn parse_columns(text: &str) -> Result<Schema> {
    let fields = lakelatch_core::types::parse_fields(text)?;
    Ok(Schema::new(Vec::from_iter(fields.iter().map(|field| field.to_declared_arrow()))))
}

/// Whether the table computes `column` for the rows that lack it.
pub fn is_generated(table: &Table, column: &str) -> bool {
    let generates =
        |rule: &Rule| matches!(rule, Rule::Generated { column: own, .. } if own == column);
    table.driver().table.schemas.current().capabilities().rules.iter().any(generates)
}

/// The receipts of `job` that the table still holds. Unlike [`Job::receipts`] it does not fail if
/// others may have been lost, so a task without one may be committed all the same.
pub async fn remaining_receipts(job: &Job) -> Result<Vec<Receipt>> {
    job.inspect(Query::Jobs(vec![job.run().job])).await
}

/// A condition as a scan takes it.
pub fn filter_of(condition: impl Condition + 'static) -> Filter {
    Filter(Arc::new(condition))
}

/// Whether the job `name` has committed anything. Asking does not begin it.
pub async fn has_committed(table: &Table, name: Option<&str>) -> Result<bool> {
    let Some(name) = name else { return Ok(false) };
    Ok(table.job_info(name).await?.is_some_and(|job| !job.receipts.is_empty()))
}

/// The columns that a task with this `receipt` may have been written with, the most likely first.
pub async fn columns_for_replay(job: &Job, receipt: &Receipt) -> Result<Vec<SchemaRef>> {
    let schemas = job.schemas_for_replay(receipt.snapshot_id).await?;
    Ok(schemas.iter().map(|schema| schema.to_declared_arrow()).collect())
}

/// Whether the table has had other columns or options.
pub fn was_altered(table: &Table) -> bool {
    !table.driver().table.schemas.current().alterations().is_empty()
}

/// Begins an anonymous job for one task, whose receipt an expiry drops. The task's key is not kept.
pub async fn begin_one_off(table: &Table) -> Result<Job> {
    Ok(table.begin_anonymous().await?.one_off())
}

/// Whether an expiry has closed a one-off job whose task is not in the table. It may be written
/// again under another job.
pub fn is_closed(job: &Job) -> bool {
    job.failure()
        .is_some_and(|it| it.allows_restart() && it.error == lakelatch_protocol::Error::Closed)
}

/// Like [`Table::check`], with its warnings.
pub async fn findings(table: &Table, depth: Depth) -> Result<Findings> {
    table.findings(depth).await
}

/// How far the handle's compactions, checks and expiries have come.
pub fn progress(table: &Table) -> Progress {
    table.driver().counters.progress()
}

/// The same task, which gets a receipt even if it has no rows. A retry is then a replay.
pub fn always_recorded(task: Prepared) -> Prepared {
    task.always_recorded()
}

/// Replaces a handle's randomness, its clock and the protocol's limits, for tests.
pub fn simulate(
    builder: TableBuilder,
    seed: u64,
    now_ms: impl Fn() -> i64 + Send + Sync + 'static,
    limits: Limits,
) -> TableBuilder {
    builder.within(Environment::simulated(seed, Arc::new(now_ms)), limits)
}

/// Carries out one of the protocol's requests as the driver does, for tests.
pub async fn answer(table: &Table, request: Request) -> Response {
    table.driver().answer(request).await
}

/// The format's side of a table, for tests.
pub fn store_of(table: &Table) -> &TableStore {
    &table.driver().table
}
