//! `abort`, `rollback`, `expire`, `clean`, `compact` and `maintain`.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{ArgGroup, Args};
use lakelatch::{Compacted, ErrorKind, Maintained, Removed, Retention, Table};
use serde_json::json;

use super::partitions::{Values, partition, partitions_of};
use crate::arguments::{Target, duration, interval};
use crate::console::{self, following};
use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::report::{Report, count};

/// The arguments of a command that deletes.
#[derive(Args)]
struct Deletion {
    #[command(flatten)]
    target: Target,
    /// List what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Deletion {
    async fn run(
        &self,
        foresee: impl AsyncFnOnce(&Table) -> lakelatch::Result<Removed>,
        delete: impl AsyncFnOnce(&Table) -> lakelatch::Result<Removed>,
    ) -> Result<Report> {
        let removed = self.target.with(async |table| {
            Ok(if self.dry_run { foresee(table).await? } else { delete(table).await? })
        });
        Ok(removal(&removed.await?, self.dry_run))
    }
}

pub(super) fn removal(removed: &Removed, is_dry_run: bool) -> Report {
    let Removed { snapshots, files, held_at, jobs_forgotten, .. } = removed;
    let mut json = json!({
        "snapshots_deleted": snapshots.len(),
        "files_deleted": files.len(),
        "dry_run": is_dry_run,
    });
    let amount = match (snapshots.len(), files.len()) {
        (0, 0) => "nothing".into(),
        (0, files) => count(files, "file"),
        (snapshots, files) => {
            format!("{} and {}", count(snapshots, "snapshot"), count(files, "file"))
        }
    };
    let hold = held_at.map(|id| {
        json["held_at"] = json!(id);
        format!("Snapshots from {id} on stay for a consumer or a retained changelog.")
    });
    let forgotten = (*jobs_forgotten > 0).then(|| {
        json["jobs_forgotten"] = json!(jobs_forgotten);
        let verb = if is_dry_run { "Would forget" } else { "Forgot" };
        format!("{verb} {}.", count(*jobs_forgotten, "idle job"))
    });
    let notes = forgotten.into_iter().chain(hold);
    if !is_dry_run {
        return Report::new(json, [format!("Removed {amount}.")].into_iter().chain(notes));
    }
    (json["snapshots"], json["files"]) = (json!(snapshots), json!(files));
    let listed = snapshots.iter().map(|id| format!("snapshot {id}")).chain(files.iter().cloned());
    Report::new(json, listed.chain([format!("Would remove {amount}.")]).chain(notes))
}

#[derive(Args)]
pub(crate) struct Abort {
    #[command(flatten)]
    deletion: Deletion,
    /// The job. What it has committed stays, and running it again resumes it
    job: String,
}

impl Abort {
    pub(super) async fn run(self) -> Result<Report> {
        let foresee = async |table: &Table| table.dry_run().abort(&self.job).await;
        self.deletion.run(foresee, async |table| table.abort(&self.job).await).await
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("retention").required(true).multiple(true))]
pub(crate) struct Expire {
    #[command(flatten)]
    deletion: Deletion,
    /// Keep the last N snapshots of data
    #[arg(long, value_name = "N", group = "retention", value_parser = at_least_one)]
    keep: Option<NonZeroUsize>,
    /// Drop only snapshots older than this, such as 7d
    #[arg(long, value_name = "AGE", group = "retention", value_parser = duration)]
    older_than: Option<Duration>,
    /// Also drop their receipts. Jobs that began earlier then refuse to run
    #[arg(long)]
    forget_receipts: bool,
    /// Drop the receipts of jobs that have committed nothing for this long. Only those refuse to run
    #[arg(long, value_name = "AGE", value_parser = duration)]
    forget_idle_jobs: Option<Duration>,
}

fn at_least_one(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "give a whole number of 1 or more: the last snapshot always stays")
}

fn retention(keep: Option<NonZeroUsize>, age: Option<Duration>) -> Retention {
    age.into_iter().fold(Retention::last(keep.map_or(1, usize::from)), Retention::or_younger_than)
}

impl Expire {
    pub(super) async fn run(self) -> Result<Report> {
        let mut retention = retention(self.keep, self.older_than);
        if self.forget_receipts {
            retention = retention.forget_receipts();
        }
        if let Some(age) = self.forget_idle_jobs {
            retention = retention.forget_jobs_idle_for(age);
        }
        let foresee = async |table: &Table| table.dry_run().expire(retention).await;
        self.deletion
            .run(foresee, async |table| following("Expiring", table, table.expire(retention)).await)
            .await
    }
}

#[derive(Args)]
pub(crate) struct Clean {
    #[command(flatten)]
    deletion: Deletion,
    /// A run that has written nothing for this long counts as abandoned
    #[arg(long, value_name = "AGE", value_parser = duration, default_value = "1d")]
    older_than: Duration,
}

impl Clean {
    pub(super) async fn run(self) -> Result<Report> {
        let foresee = async |table: &Table| table.dry_run().clean(self.older_than).await;
        self.deletion.run(foresee, async |table| table.clean(self.older_than).await).await
    }
}

#[derive(Args)]
pub(crate) struct Rollback {
    #[command(flatten)]
    target: Target,
    /// The snapshot to restore
    #[arg(long, value_name = "N")]
    to: u64,
}

impl Rollback {
    pub(super) async fn run(self) -> Result<Report> {
        let id = self.target.with(async |table| Ok(table.rollback(self.to).await?)).await?;
        let line = format!("Restored snapshot {} as snapshot {id}.", self.to);
        Ok(Report::new(json!({"snapshot_id": id}), [line]))
    }
}

#[derive(Args)]
pub(crate) struct Compact {
    #[command(flatten)]
    target: Target,
    /// Compact only the partitions with these values; repeatable
    #[arg(long, value_name = "COL=VALUE,...", value_parser = partition)]
    partition: Vec<Values>,
    /// Count what would be compacted, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Compact {
    pub(super) async fn run(self) -> Result<Report> {
        let compact =
            async |table: &Table| Ok(following("Compacting", table, self.run_on(table)).await?);
        let done = self.target.with(compact).await?;
        let (replaced, written) = (count(done.files_replaced, "file"), done.files_written);
        let line = match (done.snapshot_id, done.files_replaced) {
            (None, 0) if self.partition.is_empty() => "Nothing to compact.".into(),
            (None, 0) => {
                "Nothing to compact: no partition that matches needs it, or none matches.".into()
            }
            (None, _) => format!("Would compact {replaced} into about {written}."),
            (Some(id), 0) => {
                format!("Made snapshot {id}, so that expiry can erase deleted values.")
            }
            (Some(id), _) => format!("Compacted {replaced} into {written}, in snapshot {id}."),
        };
        let mut json = json!({
            "snapshot_id": done.snapshot_id,
            "files_replaced": done.files_replaced,
            "files_written": written,
        });
        if self.dry_run {
            json["dry_run"] = json!(true);
        }
        if done.files_contended > 0 {
            json["files_contended"] = json!(done.files_contended);
            let left = count(done.files_contended, "file");
            console::warn(format_args!("other commits kept changing {left}; compact again later"));
        }
        Ok(Report::new(json, [line]))
    }

    async fn run_on(&self, table: &Table) -> lakelatch::Result<Compacted> {
        let partitions = partitions_of(&table.schema(), &self.partition);
        match (self.dry_run, partitions.is_empty()) {
            (false, true) => table.compact().await,
            (false, false) => table.compact_partitions(&partitions).await,
            (true, true) => table.dry_run().compact().await,
            (true, false) => table.dry_run().compact_partitions(&partitions).await,
        }
    }
}

/// What a command that maintains a table keeps. With neither, it expires nothing.
#[derive(Args)]
pub(super) struct Kept {
    /// Expire all but the last N snapshots of data
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    keep: Option<NonZeroUsize>,
    /// Expire the snapshots older than this, such as 7d
    #[arg(long, value_name = "AGE", value_parser = duration)]
    older_than: Option<Duration>,
}

impl Kept {
    pub(super) fn retention(&self) -> Option<Retention> {
        let is_given = self.keep.is_some() || self.older_than.is_some();
        is_given.then(|| retention(self.keep, self.older_than))
    }
}

#[derive(Args)]
pub(crate) struct Maintain {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    kept: Kept,
    /// Go on until stopped, with this pause between passes, such as 5m
    #[arg(long, value_name = "AGE", value_parser = interval)]
    every: Option<Duration>,
}

/// What the passes of `maintain` have done.
#[derive(Default)]
struct Totals {
    passes: u64,
    replaced: usize,
    written: usize,
    snapshots: usize,
    files: usize,
}

impl Totals {
    fn add(&mut self, Maintained { compacted, expired, cleaned, .. }: &Maintained) {
        self.passes += 1;
        self.replaced += compacted.files_replaced;
        self.written += compacted.files_written;
        self.snapshots += expired.snapshots.len();
        self.files += expired.files.len() + cleaned.files.len();
    }

    fn line(&self) -> Option<String> {
        let (replaced, written) = (count(self.replaced, "file"), self.written);
        let (snapshots, files) = (count(self.snapshots, "snapshot"), count(self.files, "file"));
        let sentences = [
            (self.replaced > 0).then(|| format!("Compacted {replaced} into {written}.")),
            (self.snapshots + self.files > 0).then(|| format!("Removed {snapshots} and {files}.")),
        ];
        sentences.into_iter().flatten().reduce(|first, second| format!("{first} {second}"))
    }
}

impl Maintain {
    pub(super) async fn run(self) -> Result<Report> {
        let mut totals = Totals::default();
        self.target.with(async |table| self.run_on(table, &mut totals).await).await?;
        let json = json!({
            "passes": totals.passes,
            "files_replaced": totals.replaced,
            "files_written": totals.written,
            "snapshots_deleted": totals.snapshots,
            "files_deleted": totals.files,
        });
        Ok(Report::new(json, [totals.line().unwrap_or_else(|| "Nothing was due.".into())]))
    }

    async fn run_on(&self, table: &Table, totals: &mut Totals) -> Result<()> {
        let retention = self.kept.retention();
        let Some(pause) = self.every else {
            totals.add(&following("Maintaining", table, table.maintain(retention)).await?);
            return Ok(());
        };
        console::repeat_warnings();
        let passes = async {
            loop {
                match table.maintain(retention).await {
                    Ok(done) => {
                        let mut own = Totals::default();
                        own.add(&done);
                        totals.add(&done);
                        own.line().inspect(|line| console::say("", line));
                    }
                    Err(error) if error.is_transient() || error.kind() == ErrorKind::Conflict => {
                        console::warn(format_args!("the next pass tries again: {error}"));
                    }
                    Err(error) => return Err(error.into()),
                }
                tokio::time::sleep(pause).await;
            }
        };
        let interrupt = Interrupt::catch()?;
        tokio::select! {
            biased;
            _ = interrupt.arrival() => Ok(()),
            failure = passes => failure,
        }
    }
}
