//! Choosing among DataFusion's joins by what fits in memory.
//!
//! Its hash join is the fast one, but cannot spill. So it is built on the smaller side if that is
//! in memory, and otherwise both sides are sorted, with spilling, and merged.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::{JoinType, NullEquality, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{
    HashJoinExecBuilder, JoinOn, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::budget::Budget;
use crate::error::SqlResult;
use crate::replayable::{Batches, ReplayableRows, execute};
use crate::spool::Spool;

/// An inner, left semi or left anti join on equal keys, of which a null one matches nothing.
pub(crate) struct Join {
    pub(crate) budget: Budget,
    pub(crate) kind: JoinType,
    pub(crate) left_keys: Vec<usize>,
    pub(crate) right_keys: Vec<usize>,
}

fn column(replayable: &ReplayableRows, index: usize) -> Arc<dyn PhysicalExpr> {
    let field = replayable.schema.field(index);
    let column = Arc::new(Column::new(field.name(), index));
    // DataFusion's joins take -0.0 for 0.0, but its sort does not. Adding zero makes them one.
    match ScalarValue::new_zero(field.data_type()) {
        Ok(zero) if field.data_type().is_floating() => {
            Arc::new(BinaryExpr::new(column, Operator::Plus, Arc::new(Literal::new(zero))))
        }
        _ => column,
    }
}

/// The rows of `spool`, ascending by `keys`.
pub(crate) fn sort(budget: Budget, spool: &Spool, keys: &[usize]) -> SqlResult<Batches> {
    let order = keys.iter().map(|key| column(&spool.replayable, *key));
    let order = order.map(|key| PhysicalSortExpr::new(key, SortOptions::default()));
    match LexOrdering::new(order).filter(|_| spool.order.as_slice() != keys) {
        None => Ok(spool.replayable.batches()),
        Some(order) => {
            let plan = SortExec::new(order, spool.replayable.plan()?);
            execute(Arc::new(plan), budget.sorting(spool.width)?)
        }
    }
}

impl Join {
    /// Joins with `right_rows` rows that are kept only if they may be the side to build on.
    pub(crate) async fn with_feed(
        &self,
        left: &Spool,
        right: &ReplayableRows,
        right_rows: u64,
    ) -> SqlResult<Batches> {
        if left.is_in_memory && left.rows <= right_rows {
            return self.hash_left(left, right);
        }
        let rows = execute(right.plan()?, Arc::default())?;
        self.with_spool(left, &Spool::collect(self.budget, &right.schema, rows).await?).await
    }

    pub(crate) async fn with_spool(&self, left: &Spool, right: &Spool) -> SqlResult<Batches> {
        match (left.is_in_memory, right.is_in_memory) {
            (true, true) if left.rows <= right.rows => self.hash_left(left, &right.replayable),
            (_, true) => self.hash_right(left, right),
            (true, false) => self.hash_left(left, &right.replayable),
            (false, false) => self.sort_and_merge(left, right).await,
        }
    }

    fn on(&self, left: &ReplayableRows, right: &ReplayableRows) -> JoinOn {
        let keys = self.left_keys.iter().zip(&self.right_keys);
        keys.map(|(own, other)| (column(left, *own), column(right, *other))).collect()
    }

    fn hash_left(&self, left: &Spool, right: &ReplayableRows) -> SqlResult<Batches> {
        tracing::debug!(kind = %self.kind, rows = left.rows, "hashing the source");
        let on = self.on(&left.replayable, right);
        let join = HashJoinExecBuilder::new(left.replayable.plan()?, right.plan()?, on, self.kind);
        execute(hash(join)?, self.budget.hashing(left.width)?)
    }

    fn hash_right(&self, left: &Spool, right: &Spool) -> SqlResult<Batches> {
        tracing::debug!(kind = %self.kind, rows = right.rows, "hashing the target");
        let on = self
            .on(&left.replayable, &right.replayable)
            .into_iter()
            .map(|(own, other)| (other, own));
        let (build, probe) = (right.replayable.plan()?, left.replayable.plan()?);
        let (built, probing) = (build.schema().fields().len(), probe.schema().fields().len());
        let left_first = (built..built + probing).chain(0..built).collect();
        let join = HashJoinExecBuilder::new(build, probe, on.collect(), self.kind.swap())
            .with_projection((self.kind == JoinType::Inner).then_some(left_first));
        execute(hash(join)?, self.budget.hashing(left.width.beside(right.width))?)
    }

    async fn sort_and_merge(&self, left: &Spool, right: &Spool) -> SqlResult<Batches> {
        tracing::debug!(kind = %self.kind, "sorting both sides");
        let on = self.on(&left.replayable, &right.replayable);
        let options = vec![SortOptions::default(); on.len()];
        let join = SortMergeJoinExec::try_new(
            self.sorted(left, &self.left_keys).await?,
            self.sorted(right, &self.right_keys).await?,
            on,
            None,
            self.kind,
            options,
            NullEquality::NullEqualsNothing,
        )?;
        execute(Arc::new(join), self.budget.sorting(left.width.beside(right.width))?)
    }

    /// Sorted to the end, so that the sort's memory is free for the next one.
    async fn sorted(&self, spool: &Spool, keys: &[usize]) -> SqlResult<Arc<dyn ExecutionPlan>> {
        if spool.order.as_slice() == keys {
            return spool.replayable.plan();
        }
        let rows = sort(self.budget, spool, keys)?;
        Spool::collect(self.budget, &spool.replayable.schema, rows).await?.replayable.plan()
    }
}

fn hash(join: HashJoinExecBuilder) -> SqlResult<Arc<dyn ExecutionPlan>> {
    let join = join.with_null_equality(NullEquality::NullEqualsNothing);
    Ok(join.with_partition_mode(PartitionMode::CollectLeft).build_exec()?)
}
