//! What a table handle has done so far.

use std::sync::{Arc, Mutex};

use lakelatch_core::sync::lock;

/// Counters of one table handle and its clones, from [`Table::metrics`](crate::Table::metrics).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let job = table.begin("march").await?;
/// for _ in 0..3 {
///     job.write("part-0", [record_batch!(("id", Int64, [1]))]).await?;
/// }
/// assert_eq!((table.metrics().commits, table.metrics().replays), (1, 2));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Tasks that were committed.
    pub commits: u64,
    /// Tasks that were acknowledged as already committed.
    pub replays: u64,
    /// Snapshot puts that found their id taken.
    pub conflicts: u64,
    /// Batches that the committer ran.
    pub batches: u64,
    /// The tasks in those batches.
    pub batched_tasks: u64,
    /// The tasks in the largest batch.
    pub batch_size_max: u64,
    /// Tasks that it offered to another process to commit.
    pub offered_tasks: u64,
    /// Tasks of other processes that were in its batches.
    pub guest_tasks: u64,
    /// Calls to the store. A call counts once, whatever parts, pages or retries it takes.
    pub requests: u64,
}

/// How far a handle's long calls have come, in files or snapshots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// How many are done.
    pub done: usize,
    /// How many are known of so far.
    pub total: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Counters(Arc<Mutex<(Metrics, Progress)>>);

impl Counters {
    pub(crate) fn add(&self, count: impl FnOnce(&mut Metrics)) {
        count(&mut lock(&self.0).0);
    }

    pub(crate) fn read(&self) -> Metrics {
        lock(&self.0).0
    }

    pub(crate) fn expect(&self, count: usize) {
        lock(&self.0).1.total += count;
    }

    pub(crate) fn advance(&self, count: usize) {
        lock(&self.0).1.done += count;
    }

    pub(crate) fn progress(&self) -> Progress {
        lock(&self.0).1
    }
}
