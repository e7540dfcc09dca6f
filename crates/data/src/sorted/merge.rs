//! Merges sorted runs of versions into one, a window of rows at a time.
//!
//! Each run has one batch in memory. The lowest of their last rows bounds the window: nothing that
//! is still unread can come before it. Among equal rows, the earlier run's come first.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_core::sync::gather;
use lakelatch_core::{Error, ReadResult};

use super::Batches;
use super::shape::{Ranked, RowShape, Window};
use super::spill::RunSpill;

/// Versions in order. Nothing is read until they are asked for.
pub(super) struct SortedRun {
    /// Says which data this is, should it be out of order.
    pub(super) name: String,
    /// The memory that reading it takes, beside its batches.
    pub(super) overhead: usize,
    pub(super) batches: Batches,
}

impl SortedRun {
    pub(super) fn cost(&self, shape: &RowShape) -> usize {
        self.overhead + 2 * shape.batch_size()
    }
}

/// All versions of `runs`, in order, read within half of the budget.
pub(super) fn merge(shape: Arc<RowShape>, runs: Vec<SortedRun>) -> Batches {
    let start = async move {
        let runs = narrow(&shape, runs).await?;
        ReadResult::Ok(merge_at_once(shape, runs))
    };
    stream::once(start).try_flatten().boxed()
}

/// Merges neighbours into temporary files, until all runs can be read at once.
async fn narrow(shape: &Arc<RowShape>, mut runs: Vec<SortedRun>) -> ReadResult<Vec<SortedRun>> {
    let budget = shape.budget / 2;
    let mut total: usize = runs.iter().map(|run| run.cost(shape)).sum();
    // A lone run gains nothing from a copy.
    while total > budget && runs.len() > 1 {
        let (spill, mut rest) = (RunSpill::new(shape.clone()), runs.into_iter().peekable());
        runs = Vec::new();
        while total > budget
            && let Some(first) = rest.next()
        {
            let (mut cost, mut group) = (first.cost(shape), vec![first]);
            // Spilled runs are paired whatever the budget, or they would never become fewer.
            while let Some(run) = rest.next_if(|run| {
                cost + run.cost(shape) <= budget
                    || (group.len() == 1 && group[0].overhead + run.overhead == 0)
            }) {
                cost += run.cost(shape);
                group.push(run);
            }
            let run = spill.store(merge_at_once(shape.clone(), group)).await?;
            total = total - cost + run.cost(shape);
            runs.push(run);
        }
        runs.extend(rest);
    }
    Ok(runs)
}

fn merge_at_once(shape: Arc<RowShape>, runs: Vec<SortedRun>) -> Batches {
    let cursors = runs.into_iter().map(|run| Cursor { run, current: None, taken: 0 }).collect();
    let merge = RunMerge { shape, cursors, window: Window::default() };
    stream::try_unfold(merge, |mut merge| async move {
        Ok(merge.next().await?.map(|batch| (batch, merge)))
    })
    .boxed()
}

struct RunMerge {
    shape: Arc<RowShape>,
    cursors: Vec<Cursor>,
    window: Window,
}

impl RunMerge {
    async fn next(&mut self) -> ReadResult<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.window.next() {
                return Ok(Some(batch?));
            }
            self.window = Window::default();
            let shape = &*self.shape;
            let used_up = self.cursors.iter_mut().filter(|cursor| cursor.is_used_up());
            gather(used_up.map(|cursor| cursor.advance(shape))).await?;
            self.cursors.retain(|cursor| cursor.current.is_some());

            let current: Vec<_> = self.cursors.iter().flat_map(|it| &it.current).collect();
            let lasts = current.iter().map(|it| it.rank(it.batch.num_rows() - 1));
            let Some(bound) = lasts.zip(0..).min() else { return Ok(None) };
            let ends: Vec<_> = (current.iter().zip(0..))
                .map(|(ranked, index)| count_while(ranked, |rank| (rank, index) <= bound))
                .collect();
            let parts = (current.into_iter().zip(&self.cursors).zip(&ends))
                .map(|((ranked, cursor), end)| (ranked, cursor.taken..*end));
            let parts: Vec<_> = parts.filter(|(_, rows)| !rows.is_empty()).collect();
            let lone = match &parts[..] {
                [(ranked, rows)] => Some(ranked.batch.slice(rows.start, rows.len())),
                _ => {
                    self.window = Window::new(&parts, shape.batch_size());
                    None
                }
            };
            for (cursor, end) in self.cursors.iter_mut().zip(ends) {
                cursor.taken = cursor.taken.max(end);
            }
            if lone.is_some() {
                return Ok(lone);
            }
        }
    }
}

/// How many rows at the start of a sorted batch are `early`.
fn count_while(ranked: &Ranked, is_early: impl Fn(&[u8]) -> bool) -> usize {
    let (mut low, mut high) = (0, ranked.batch.num_rows());
    while low < high {
        let middle = low.midpoint(high);
        if is_early(ranked.rank(middle)) { low = middle + 1 } else { high = middle }
    }
    low
}

struct Cursor {
    run: SortedRun,
    /// Never empty. There is none before the run begins and after it ends.
    current: Option<Ranked>,
    taken: usize,
}

impl Cursor {
    fn is_used_up(&self) -> bool {
        self.current.as_ref().is_none_or(|current| self.taken == current.batch.num_rows())
    }

    async fn advance(&mut self, shape: &RowShape) -> ReadResult<()> {
        let last = self.current.take().map(|it| it.rank(it.batch.num_rows() - 1).to_vec());
        while let Some(batch) = self.run.batches.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let next = shape.ranked(batch)?;
            let ranks = last.as_deref().into_iter().chain(next.ranks.iter().map(|it| it.data()));
            if !ranks.is_sorted() {
                return Err(Error::corrupt(&self.run.name, "its rows are not sorted by key").into());
            }
            (self.current, self.taken) = (Some(next), 0);
            break;
        }
        Ok(())
    }
}
