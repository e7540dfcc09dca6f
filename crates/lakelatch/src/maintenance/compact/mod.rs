//! Merging the small files of a table, or the buckets of a keyed one.

mod bins;
mod pass;
mod rewrite;
mod row_ids;
mod tiers;

use futures::future::BoxFuture;
use lakelatch_core::{ErrorKind, Result, Scope};
use lakelatch_protocol::Replan;
use tokio::time::{Duration, Instant};

use self::bins::Effort;
use self::pass::{Pass, keeps_deleted_values};
use super::DryRun;
use crate::commit::committer::Refusal;
use crate::commit::overwrite::{Partition, scope_of};
use crate::driver::Turns;
use crate::read::plan::{self, Plan};
use crate::table::Table;

/// Merges are not asked to wait for a plan that takes longer.
const TURN_TRY_MAX: Duration = Duration::from_secs(30);

/// What [`Table::compact`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// The last snapshot that it made, unless there was nothing to do. One that replaces no files only
    /// lets the next expiry remove what the table's metadata still says of deleted rows.
    pub snapshot_id: Option<u64>,
    /// How many files it replaced. They are deleted when their snapshots expire.
    pub files_replaced: usize,
    /// How many files it wrote.
    pub files_written: usize,
    /// How many files it left as they were, because other commits kept changing them first.
    pub files_contended: usize,
}

impl Table {
    /// Merges each partition's small files, or each bucket of a keyed table. No row changes,
    /// writers go on, and replays are still recognised. Files of an older partitioning are rewritten
    /// into the present one.
    ///
    /// It makes a snapshot for every 4 GiB or 10,000 files. Those stay if it fails later on.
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
    /// let compacted = table.compact().await?;
    /// assert_eq!((compacted.files_replaced, compacted.files_written), (3, 1));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn compact(&self) -> Result<Compacted> {
        self.compact_in(Scope::all()).await
    }

    /// Like [`Table::compact`], for some `partitions` alone. Files of an older partitioning stay.
    pub async fn compact_partitions(&self, partitions: &[Partition]) -> Result<Compacted> {
        self.compact_in(scope_of(partitions, &self.driver().table.partitioner, "compact")?).await
    }

    #[tracing::instrument(name = "compact", skip_all)]
    fn compact_in(&self, scope: Scope) -> BoxFuture<'_, Result<Compacted>> {
        Box::pin(async move {
            let (mut done, mut turns) = (Compacted::default(), Turns::default());
            let planned = self.plan_until_done(scope, &mut done, &mut turns).await;
            turns.end(self.driver()).await;
            planned?;
            // If the last row of a partition was dropped, that snapshot still names the partition.
            if done.files_replaced > 0 && keeps_deleted_values(self.driver()).await? {
                self.plan_until_done(Scope::default(), &mut done, &mut turns).await?;
            }
            Ok(done)
        })
    }

    /// Merges what has piled up, and what that makes due in turn. Whatever another commit gets to
    /// first is left to that, or to the next call.
    pub(super) fn compact_tiers(&self) -> BoxFuture<'_, Result<Compacted>> {
        Box::pin(async move {
            let mut done = Compacted::default();
            for _ in 0..self.driver().limits.plans_max {
                let (before, job) = (done.files_replaced, self.begin_anonymous().await?);
                let mut pass = Pass::new(&job, Effort::Tiers, &mut done);
                let outcome = pass.run(&Scope::all(), true).await;
                done.files_contended = pass.into_lost().iter().flatten().map(Vec::len).sum();
                let Err(Refusal { error, .. }) = outcome.map_err(|refusal| *refusal) else {
                    if done.files_replaced > before {
                        continue;
                    }
                    break;
                };
                match error.kind() {
                    ErrorKind::Conflict | ErrorKind::Fenced | ErrorKind::SnapshotExpired => {}
                    ErrorKind::Unsupported => tracing::warn!("no files were merged: {error}"),
                    _ => return Err(error),
                }
                break;
            }
            Ok(done)
        })
    }

    async fn plan_until_done(
        &self,
        mut scope: Scope,
        done: &mut Compacted,
        turns: &mut Turns,
    ) -> Result<()> {
        let mut plans = 0;
        loop {
            plans += 1;
            let (began, job) = (Instant::now(), self.begin_anonymous().await?);
            let mut pass = Pass::new(&job, Effort::Full, done);
            let Err(refusal) = pass.run(&scope, plans == 1).await else { return Ok(()) };
            let lost = pass.into_lost();
            let is_expired = refusal.error.kind() == ErrorKind::SnapshotExpired;
            let replan =
                Replan::after(refusal.failure.as_ref(), is_expired, plans, self.driver().limits);
            if replan.aborts {
                job.abort().await?;
            }
            match lost {
                Some(lost) if replan.repeats => {
                    scope = Scope::default();
                    lost.iter().for_each(|bin| {
                        // Files of an older partitioning lie only in the whole table.
                        let values = bin[0].partition.iter().cloned().enumerate();
                        scope.add(values.filter(|_| bin[0].former_partition.is_none()).collect())
                    });
                    let lost_try = Some(began.elapsed()).filter(|took| *took <= TURN_TRY_MAX);
                    turns.wait(self.driver(), lost_try).await;
                }
                Some(lost) if done.snapshot_id.is_some() => {
                    done.files_contended = lost.iter().map(Vec::len).sum();
                    return Ok(());
                }
                _ if replan.repeats => {}
                _ => return Err(refusal.error),
            }
        }
    }
}

impl DryRun<'_> {
    /// How many files [`Table::compact`] would replace, and about how many it would write.
    pub async fn compact(self) -> Result<Compacted> {
        foresee(self.0, &Scope::all()).await
    }

    /// The same for [`Table::compact_partitions`].
    pub async fn compact_partitions(self, partitions: &[Partition]) -> Result<Compacted> {
        foresee(self.0, &scope_of(partitions, &self.0.driver().table.partitioner, "compact")?).await
    }
}

async fn foresee(table: &Table, scope: &Scope) -> Result<Compacted> {
    let Plan { schema, files, .. } = plan::latest(table.driver()).await?;
    schema.check_writable()?;
    let (bins, target) = (
        bins::due(&table.driver().table, &schema, files, scope, Effort::Full)?,
        schema.options().target_file_size()?,
    );
    let written = bins.iter().map(|bin| bins::size(bin).div_ceil(target.max(1)).max(1) as usize);
    let files_replaced = bins.iter().map(Vec::len).sum();
    Ok(Compacted { files_replaced, files_written: written.sum(), ..Compacted::default() })
}
