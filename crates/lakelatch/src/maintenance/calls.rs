//! Abort, reset, rollback, expiry and clean. All are safe while writers run.

use std::sync::Mutex;
use std::time::Duration;

use futures::future::BoxFuture;
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::Certainty;
use lakelatch_protocol::{
    self as protocol, Abort, Clean, Expire, Expired, Expiry, Mode, Reset, Rollback,
};

use super::floor;
use crate::driver::{Candidates, Held};
use crate::read::vacuum;
use crate::runtime::environment::millis;
use crate::table::{Removed, Table};

/// Which snapshots [`Table::expire`] keeps. One stays if any rule keeps it, and so does the last
/// snapshot of data and all that a consumer has yet to read.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use std::time::Duration;
/// use lakelatch::Retention;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// # for id in 1..=3 {
/// #     table.append([record_batch!(("id", Int64, [id]))]).await?;
/// # }
/// let week = Duration::from_secs(7 * 24 * 3600);
/// let removed = table.expire(Retention::last(1).or_younger_than(week)).await?;
/// assert!(removed.snapshots.is_empty());
///
/// assert_eq!(table.expire(Retention::last(1)).await?.snapshots, [1, 2]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    count: usize,
    age: Option<Duration>,
    forgets: bool,
    idle_age: Option<Duration>,
}

impl Retention {
    /// Keeps the last `count` snapshots of data. Those of aborts and expiries do not count.
    pub fn last(count: usize) -> Self {
        Self { count, age: None, forgets: false, idle_age: None }
    }

    /// Keeps every snapshot that was the latest at some moment within `age`: those that are
    /// younger, and the one before them.
    pub fn younger_than(age: Duration) -> Self {
        Self::last(1).or_younger_than(age)
    }

    /// Also keeps what [`Retention::younger_than`] does.
    #[must_use]
    pub fn or_younger_than(self, age: Duration) -> Self {
        Self { age: Some(age), ..self }
    }

    /// Also drops the receipts of all expired snapshots. Every job that began before the oldest
    /// snapshot kept then fails closed, be it running or run again.
    #[must_use]
    pub fn forget_receipts(self) -> Self {
        Self { forgets: true, ..self }
    }

    /// Also drops the receipts of each job that has committed nothing within `age`, and whose
    /// snapshots have all expired. Those jobs then fail closed, and no other does.
    #[must_use]
    pub fn forget_jobs_idle_for(self, age: Duration) -> Self {
        Self { idle_age: Some(age), ..self }
    }
}

/// The calls that delete or compact, changing nothing: from [`Table::dry_run`].
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::Retention;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// # for id in 1..=3 {
/// #     table.append([record_batch!(("id", Int64, [id]))]).await?;
/// # }
/// assert_eq!(table.dry_run().expire(Retention::last(1)).await?.snapshots, [1, 2]);
/// assert_eq!(table.history().await?.len(), 3);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct DryRun<'a>(pub(super) &'a Table);

impl DryRun<'_> {
    /// What [`Table::abort`] would remove.
    pub async fn abort(self, job: &str) -> Result<Removed> {
        self.0.abort_in(Mode::DryRun, job).await
    }

    /// What [`Table::expire`] would remove.
    pub async fn expire(self, retention: Retention) -> Result<Removed> {
        self.0.expire_in(Mode::DryRun, retention).await
    }

    /// What [`Table::clean`] would remove.
    pub async fn clean(self, older_than: Duration) -> Result<Removed> {
        self.0.clean_in(Mode::DryRun, older_than).await
    }
}

impl Table {
    /// Fences all runs of a named job so far, and removes their uncommitted files.
    pub async fn abort(&self, job: &str) -> Result<Removed> {
        self.abort_in(Mode::Delete, job).await
    }

    /// Aborts a named job and frees its name. Its next run is a new job, and commits every task
    /// again, so first make sure that their rows are not in the table.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// let rows = record_batch!(("id", Int64, [1]))?;
    /// table.begin("march").await?.write("part-0", [&rows]).await?;
    /// table.reset("march").await?;
    ///
    /// let receipt = table.begin("march").await?.write("part-0", [&rows]).await?;
    /// assert!(receipt.is_some_and(|receipt| !receipt.replayed));
    /// # Ok(())
    /// # }
    /// ```
    #[tracing::instrument(skip(self))]
    pub async fn reset(&self, job: &str) -> Result<()> {
        self.check_writable().await?;
        self.driver().run(|context| Reset::new(job.into(), context)).await
    }

    /// Restores snapshot `id` as a new snapshot, whose id is returned.
    ///
    /// Runs that began earlier are fenced. Running a job again commits the tasks that were undone.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// # for id in 1..=3 {
    /// #     table.append([record_batch!(("id", Int64, [id]))]).await?;
    /// # }
    /// // Snapshots 1 to 3 have added a row each.
    /// assert_eq!(table.rollback(1).await?, 4);
    /// assert_eq!(table.scan().rows().await?.exact_row_count(), Some(1));
    /// # Ok(())
    /// # }
    /// ```
    #[tracing::instrument(skip(self))]
    pub async fn rollback(&self, id: u64) -> Result<u64> {
        self.check_writable().await?;
        match self.driver().run(|context| Rollback::new(id, context)).await {
            Err(error)
                if error.kind() == ErrorKind::Corrupt
                    && error.certainty() == Certainty::NotByThisCall =>
            {
                Err(vacuum::explain_snapshot(self.driver(), id).await.unwrap_or(error))
            }
            outcome => outcome,
        }
    }

    /// Removes old snapshots, and the files that no snapshot, tag or branch needs any more.
    /// It also completes an expiry that was interrupted. Named jobs are still recognised.
    pub async fn expire(&self, retention: Retention) -> Result<Removed> {
        self.expire_in(Mode::Delete, retention).await
    }

    /// Fences the runs that have written nothing for `older_than` and left uncommitted files, then
    /// removes every file of ours that no commit can use.
    ///
    /// Too short an age loses nothing: a run that is still alive fails as aborted.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// let job = table.begin("march").await?;
    /// let _uncommitted = job.prepare("part-0", [record_batch!(("id", Int64, [1]))]).await?;
    ///
    /// // The run may still be alive, so its file stays.
    /// assert!(table.clean(Duration::from_secs(24 * 3600)).await?.files.is_empty());
    /// # Ok(())
    /// # }
    /// ```
    pub async fn clean(&self, older_than: Duration) -> Result<Removed> {
        self.clean_in(Mode::Delete, older_than).await
    }

    /// Asks what a call would remove.
    pub fn dry_run(&self) -> DryRun<'_> {
        DryRun(self)
    }

    fn cutoff_ms(&self, age: Duration) -> i64 {
        self.driver().environment.now_ms().saturating_sub(millis(age))
    }

    #[tracing::instrument(name = "abort", skip(self))]
    fn abort_in<'a>(&'a self, mode: Mode, job: &'a str) -> BoxFuture<'a, Result<Removed>> {
        Box::pin(async move {
            self.check_writable().await?;
            let job = self.driver().job_of(job).await?.ok_or(protocol::Error::NoSuchJob)?;
            let abort = |_| self.driver().run(move |context| Abort::new(job, mode, context));
            Ok(Removed::of_files(&self.driver().even_if_full(mode, abort).await?))
        })
    }

    #[tracing::instrument(name = "expire", skip(self))]
    fn expire_in(&self, mode: Mode, retention: Retention) -> BoxFuture<'_, Result<Removed>> {
        Box::pin(async move {
            let Retention { count, age, forgets, idle_age } = retention;
            if count == 0 {
                return Err(Error::invalid(
                    "a table cannot be left without a snapshot; keep at least 1",
                ));
            }
            self.check_writable().await?;
            let floor =
                floor::find(self.driver(), count, age.map(|age| self.cutoff_ms(age))).await?;
            let (table, now_ms) = (&self.driver().table, self.driver().environment.now_ms());
            if mode == Mode::Delete {
                table.garbage.expire_consumers(now_ms).await?;
            }
            let idle = match idle_age {
                Some(age) => {
                    super::idle::last_before(self.driver(), self.cutoff_ms(age), mode).await?
                }
                None => 0,
            };
            let expire = |is_full| {
                let expiry = Expiry { floor, forgets, idle, is_full, mode };
                self.driver().run(move |context| Expire::new(expiry, context))
            };
            let Expired { snapshots, held_at, files, forgotten, .. } =
                self.driver().even_if_full(mode, expire).await?;
            if held_at.is_some()
                && let Ok(Some(hold)) = table.garbage.lowest_hold(now_ms).await
            {
                tracing::warn!("{hold}");
            }
            Ok(Removed {
                snapshots,
                held_at,
                jobs_forgotten: forgotten,
                ..Removed::of_files(&files)
            })
        })
    }

    #[tracing::instrument(name = "clean", skip(self))]
    fn clean_in(&self, mode: Mode, older_than: Duration) -> BoxFuture<'_, Result<Removed>> {
        Box::pin(async move {
            self.check_writable().await?;
            let (driver, cutoff_ms) = (self.driver(), self.cutoff_ms(older_than));
            let view = driver.view().await?;
            let held = Mutex::new(Held::read(&driver.table, &view).await?);
            let clean = |cutoff_ms| {
                driver.run_in(Candidates::Unless(&held), move |it| Clean::new(cutoff_ms, mode, it))
            };
            let clean = |is_full: bool| async move {
                // What needs no fence goes first, and makes room for the snapshot that holds one.
                let settled = if is_full { clean(i64::MIN).await? } else { Vec::new() };
                Ok([settled, clean(cutoff_ms).await?].concat())
            };
            let removed = Removed::of_files(&driver.even_if_full(mode, clean).await?);
            let held = std::mem::take(&mut *lock(&held));
            if mode == Mode::Delete
                && let Err(error) = held.save(&driver.table, view.state().floor).await
            {
                tracing::debug!(%error, "the files that are needed were not noted");
            }
            Ok(removed)
        })
    }
}
