//! A table as DataFusion reads it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use lakelatch::internal::{Base, Restorer, filter_of, is_stored_as_is};
use lakelatch::{ErrorKind, Table};

use crate::budget::BATCH_ROWS_MAX;
use crate::condition::Compiled;
use crate::error::SqlResult;
use crate::prune;
use crate::replayable::{ReplayableRows, part_count};

/// One snapshot of a table, as a DataFusion [`TableProvider`].
///
/// It reads only the columns that a query needs, and skips the files that partition values and
/// statistics rule out. To write, use [`Session`](crate::Session).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use std::sync::Arc;
/// use lakelatch_sql::Provider;
/// use lakelatch_sql::datafusion::prelude::SessionContext;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// table.append([record_batch!(("id", Int64, [1, 2, 3]))]).await?;
/// let context = SessionContext::new();
/// context.register_table("t", Arc::new(Provider::pin(&table, None).await?))?;
/// assert_eq!(context.sql("SELECT id FROM t WHERE id > 1").await?.count().await?, 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Provider(Pinned);

#[derive(Clone, Debug)]
enum Pinned {
    /// With its columns in their declared types.
    FileGroups(Base, SchemaRef),
    /// A table whose files must be merged to give its rows.
    Scan { table: Table, snapshot: Option<u64>, schema: SchemaRef, parts: usize },
}

impl Provider {
    /// Pins the snapshot with this id, or else the latest.
    pub async fn pin(table: &Table, snapshot: Option<u64>) -> lakelatch::Result<Self> {
        match Base::pin(table, snapshot).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            base => return base.map(Self::of),
        }
        let snapshot = match snapshot {
            None => table.scan().rows().await?.snapshot_id(),
            given => given,
        };
        let Some(id) = snapshot else {
            let (table, schema) = (table.clone(), table.schema());
            return Ok(Self(Pinned::Scan { table, snapshot, schema, parts: 1 }));
        };
        let rows = table.scan().snapshot(id).rows().await?;
        let (schema, parts) =
            (rows.schema(), part_count(rows.stored_row_count()).min(rows.shard_count().max(1)));
        Ok(Self(Pinned::Scan { table: table.clone(), snapshot, schema, parts }))
    }

    pub(crate) fn of(base: Base) -> Self {
        let schema = Restorer::new(&base.schema()).schema();
        Self(Pinned::FileGroups(base, schema))
    }

    fn replayable(
        &self,
        state: &dyn Session,
        columns: &[usize],
        filters: &[Expr],
    ) -> SqlResult<ReplayableRows> {
        let (all, parts_max) = (self.schema(), state.config().target_partitions().max(1));
        match &self.0 {
            Pinned::FileGroups(base, _) => {
                let stored = base.schema();
                // Statistics are in the stored types, so they say nothing about a declared one.
                let is_stored = |filter: &&Expr| {
                    let mut names = filter.column_refs().into_iter().map(|column| column.name());
                    names.all(|it| all.field_with_name(it).ok() == stored.field_with_name(it).ok())
                };
                let (mut chosen, scope) =
                    (vec![true; base.file_groups().len()], DFSchema::try_from(all.clone())?);
                for filter in filters.iter().filter(is_stored) {
                    if let Ok(filter) = state.create_physical_expr(filter.clone(), &scope) {
                        prune::by_filter(base, filter, &mut chosen);
                    }
                }
                let rows = ReplayableRows::of_file_groups(base, &chosen, columns, false, parts_max);
                Ok(restored(rows?.0))
            }
            Pinned::Scan { table, snapshot, parts, .. } => {
                let schema = Arc::new(all.project(columns)?);
                // Counting rows takes one column.
                let read = if columns.is_empty() { &[0] } else { columns };
                let scan = table.scan().columns(read.iter().map(|at| all.field(*at).name()));
                let scan = match pushed_down(state, &all, filters) {
                    Some(condition) => scan.filter(filter_of(condition)),
                    None => scan,
                };
                let (scan, parts) = (snapshot.map(|id| scan.snapshot(id)), parts_max.min(*parts));
                let replayable =
                    ReplayableRows::new(schema.clone(), parts, move |part| match scan.clone() {
                        Some(scan) => {
                            scan.shard(part, parts).rows().try_flatten_stream().err_into().boxed()
                        }
                        None => futures::stream::empty().boxed(),
                    });
                Ok(replayable.relabelled(schema))
            }
        }
    }
}

/// Those of a query's `filters` that a scan of a table with these columns can apply.
fn pushed_down(state: &dyn Session, table: &SchemaRef, filters: &[Expr]) -> Option<Compiled> {
    // A scan compares values in their stored types.
    let is_plain =
        |column: &Column| table.field_with_name(column.name()).is_ok_and(is_stored_as_is);
    let usable =
        filters.iter().filter(|it| !it.is_volatile() && it.column_refs().into_iter().all(is_plain));
    let expr = conjunction(usable.cloned().map(unnormalize_col))?;
    let columns = expr.column_refs().into_iter().filter_map(|it| table.index_of(it.name()).ok());
    let columns = Vec::from_iter(BTreeSet::from_iter(columns));
    let schema = Arc::new(table.project(&columns).ok()?);
    let expr = state.create_physical_expr(expr, &DFSchema::try_from(schema.clone()).ok()?).ok()?;
    Some(Compiled { columns, schema, expr, negation: None })
}

/// Stored rows in the types that their columns were declared in.
fn restored(replayable: ReplayableRows) -> ReplayableRows {
    let restorer = Restorer::new(&replayable.schema);
    let Some(rows) = restorer.batch_rows() else { return replayable };
    let replayable = if rows < BATCH_ROWS_MAX { replayable.cut(rows) } else { replayable };
    replayable.map(restorer.schema(), Arc::new(move |batch| Ok(restorer.restore(&batch)?)))
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        match &self.0 {
            Pinned::FileGroups(_, schema) | Pinned::Scan { schema, .. } => schema.clone(),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let all: Vec<_> = (0..self.schema().fields().len()).collect();
        let replayable = self.replayable(state, projection.unwrap_or(&all), filters)?;
        // Under a low memory limit, an operator has no room for one of the library's batches.
        let rows = state.config().batch_size();
        Ok(if rows < BATCH_ROWS_MAX { replayable.cut(rows) } else { replayable }.plan()?)
    }
}
