//! The tries of one merge, each computed on the base that the library gives it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::common::DFSchema;
use futures::{FutureExt, StreamExt, TryStreamExt};
use lakelatch::Table;
use lakelatch::internal::{
    Edits, MergeAttempt, MergeTransaction, Reads, SourceKeys, has_committed,
};

use super::bind::Storage;
use super::compute::{Computed, compute, compute_by_condition};
use super::source::MergeSource;
use super::{Merged, On, Replacement, Rules};
use crate::budget::Budget;
use crate::error::{SqlResult, panicked, unsupported};
use crate::inputs::Inputs;
use crate::insert;
use crate::provider::Provider;
use crate::query::Query;

pub(super) enum SourceRows<'a> {
    None,
    Kept(MergeSource),
    /// A query of the target itself, which each try runs on its own base.
    Target(&'a Query, &'a Inputs),
}

pub(super) struct MergeRun<'a> {
    budget: Budget,
    table: &'a Table,
    rules: Arc<Rules>,
    source_rows: SourceRows<'a>,
}

impl<'a> MergeRun<'a> {
    pub(super) fn new(
        budget: Budget,
        table: &'a Table,
        rules: impl Into<Arc<Rules>>,
        source_rows: SourceRows<'a>,
    ) -> Self {
        Self { budget, table, rules: rules.into(), source_rows }
    }

    pub(super) async fn run(&self, job: Option<&str>, content: &[u8]) -> SqlResult<Merged> {
        let (mut transaction, mut merged) = (self.begin(job, content).await?, Merged::default());
        while let Some(attempt) = transaction.next().await? {
            let computed = AssertUnwindSafe(self.try_on(&attempt)).catch_unwind().await;
            match computed.unwrap_or_else(|panic| Err(panicked(panic))) {
                Ok(computed) => {
                    merged = counts(&computed);
                    transaction.commit(computed.edits, computed.reads).await?;
                }
                Err(_) if transaction.discard().await => {}
                Err(error) => return Err(error),
            }
        }
        Ok(match transaction.is_replay() {
            true => Merged { replayed: true, ..Merged::default() },
            false => Merged { snapshot_id: transaction.snapshot_id(), ..merged },
        })
    }

    async fn begin(&self, job: Option<&str>, content: &[u8]) -> SqlResult<MergeTransaction> {
        let (table, content) = (self.table, job.map(|_| content));
        if self.rules.replacement.is_some() && !table.primary_key().is_empty() {
            return Err(unsupported(
                "overwriting by a condition is not supported in a table with a primary key; delete \
                 by that condition, and then write the rows",
            ));
        }
        let transaction = match self.source_rows {
            SourceRows::None => MergeTransaction::begin_by_condition(table, job, content).await?,
            _ => MergeTransaction::begin(table, job, content).await?,
        };
        let transaction = transaction.with_metadata(&self.rules.commit)?;
        // A replay must not bring back a column that has been dropped since.
        if let SourceRows::Kept(source) = &self.source_rows
            && self.rules.evolves
            && !has_committed(table, job).await?
        {
            let columns = self.rules.copied_columns(source.scope.as_arrow());
            let mut batches = source.spool.replayable.batches();
            while let Some(batch) = batches.try_next().await? {
                table.evolve(&batch.project(&columns)?).await?;
            }
        }
        Ok(transaction)
    }

    async fn try_on(&self, attempt: &MergeAttempt) -> SqlResult<Computed> {
        let (query, inputs) = match &self.source_rows {
            SourceRows::None => return self.compute(attempt, None).await,
            SourceRows::Kept(source) => return self.compute(attempt, Some(source)).await,
            SourceRows::Target(query, inputs) => (query, inputs),
        };
        let base = attempt.base();
        let rows = query.run(inputs, Some(Provider::of(base.clone()))).await?;
        let source = MergeSource::of_query(self.budget, rows, false).await?;
        // Any row may have shaped the source, so any commit of data is a conflict.
        let (columns, file_groups) = (base.schema().fields().len(), base.file_groups().len());
        let reads = Reads::new(SourceKeys::new([]), 0..columns, 0..file_groups);
        Ok(Computed { reads, ..self.compute(attempt, Some(&source)).await? })
    }

    async fn compute(
        &self,
        attempt: &MergeAttempt,
        source: Option<&MergeSource>,
    ) -> SqlResult<Computed> {
        let storage = Storage {
            partition_keys: lakelatch::internal::partition_sources(self.table),
            prefers_whole_rows: attempt.prefers_whole_rows(),
        };
        let table = attempt.base().schema();
        if let Some(source) = source.filter(|_| !matches!(self.rules.on, On::Nothing)) {
            let clauses = self.rules.bind(table, storage, &source.scope).await?;
            return compute(self.budget, attempt, &Arc::new(clauses), &source.spool).await;
        }
        let rows = source.map(|source| -> SqlResult<_> {
            let rows = source.spool.replayable.relabelled(source.scope.inner().clone());
            if self.rules.replacement == Some(Replacement::ByName) {
                return Ok(rows.batches());
            }
            let columns = insert::columns(&table, &[], &rows.schema)?;
            Ok(rows.batches().map(move |batch| insert::fitted(&batch?, &columns)).boxed())
        });
        let rows = rows.transpose()?;
        let clauses = self.rules.bind(table, storage, &DFSchema::empty()).await?;
        compute_by_condition(self.budget, attempt, &clauses, rows).await
    }
}

fn counts(computed: &Computed) -> Merged {
    let sum = |of: fn(&Edits) -> u64| computed.edits.iter().map(of).sum();
    Merged {
        num_matched: computed.matched,
        num_updated: sum(Edits::updated),
        num_deleted: sum(Edits::deleted),
        num_unchanged: computed.unchanged,
        num_inserted: sum(Edits::inserted),
        ..Merged::default()
    }
}
