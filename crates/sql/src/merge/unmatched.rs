//! The clauses for the table's rows that no source row matches. Without a source, that is all rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{SchemaRef, UInt64Type};
use futures::TryStreamExt;
use lakelatch::internal::{Coverage, Edits, MergeAttempt, Predicate, Reads, Update};

use super::clauses::{Arm, Clauses, Effect};
use crate::budget::Budget;
use crate::condition::Compiled;
use crate::error::SqlResult;
use crate::replayable::{ReplayableRows, address_field, batch_of, extended};
use crate::spool::Spooler;

#[derive(Debug)]
pub(super) struct Unmatched {
    /// The table's columns that the clauses read, by index.
    pub(super) columns: Vec<usize>,
    /// The same, as expressions see them.
    pub(super) schema: SchemaRef,
    pub(super) arms: Vec<Arm>,
    /// True of every row to which some clause applies.
    pub(super) condition: Arc<Compiled>,
}

/// What the source has matched.
#[derive(Clone, Copy)]
pub(super) struct Matched<'a> {
    pub(super) file_groups: &'a BTreeSet<usize>,
    pub(super) has_address: &'a (dyn Fn(u64) -> bool + Sync),
}

impl Unmatched {
    /// Adds its edits to `edits`, and returns the removal of the file groups that go whole.
    pub(super) async fn apply(
        &self,
        (budget, attempt): (Budget, &MergeAttempt),
        clauses: &Clauses,
        matched: Matched<'_>,
        edits: &mut Spooler,
    ) -> SqlResult<Option<Edits>> {
        let (base, mut removed) = (attempt.base(), Vec::new());
        let removes = attempt.can_remove()
            && self.arms.iter().all(|arm| matches!(arm.effect, Effect::Delete));
        let coverage = self.condition.coverage(&base.bounds()).into_iter().enumerate();
        let is_read = |(index, coverage)| match coverage {
            Coverage::All if removes && !matched.file_groups.contains(&index) => {
                removed.push(index);
                false
            }
            coverage => coverage != Coverage::None,
        };
        let chosen = Vec::from_iter(coverage.map(is_read));
        let (rows, _) =
            ReplayableRows::of_file_groups(base, &chosen, &self.columns, true, budget.threads)?;
        let mut batches = rows.relabelled(extended(&self.schema, [address_field()])).batches();
        while let Some(rows) = batches.try_next().await? {
            let addresses = rows.column(self.columns.len()).as_primitive::<UInt64Type>();
            let is_free = BooleanArray::from_unary(addresses, |it| !(matched.has_address)(it));
            edits.push(&clauses.edits(&self.arms, filter_record_batch(&rows, &is_free)?)?).await?;
        }
        Ok((!removed.is_empty()).then(|| attempt.remove(removed)).transpose()?)
    }

    /// Its one clause, applied to a table with a primary key.
    pub(super) async fn change_keys(
        &self,
        attempt: &MergeAttempt,
        clauses: &Clauses,
    ) -> SqlResult<(Edits, Reads)> {
        let values = |rows: &RecordBatch| -> lakelatch::Result<Vec<ArrayRef>> {
            let read = self.columns.iter().map(|at| rows.column(*at).clone()).collect();
            let read = batch_of(&self.schema, read, rows.num_rows())?;
            Ok(clauses.values(&self.arms[0].effect, &read, &clauses.updated)?)
        };
        let update = Update { columns: &clauses.updated, values: &values };
        Ok(attempt
            .change_keys(self.condition.clone(), (!clauses.deletes()).then_some(update))
            .await?)
    }
}
