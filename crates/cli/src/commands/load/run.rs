//! One run of a load's job: preparing, committing, and ending it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use lakelatch::internal::{begin_one_off, is_closed};
use lakelatch::{
    CommitOptions, Committed, ErrorKind, Job, Prepared, Receipt, Table, WriterOptions,
};

use super::rejects::Rejects;
use super::summary::Summary;
use super::tasks::{WorkerPool, in_file};
use super::{Load, Mode, keys};
use crate::commands::evolve;
use crate::console;
use crate::failure::{Failure, Result, Status};
use crate::input::Source;
use crate::interrupt::Interrupt;
use crate::report::Report;

/// How far one file got.
enum Stage {
    Prepared(Prepared),
    Committed(Committed),
    /// With its task, if it was the commit that failed.
    Failed(Failure, Option<Prepared>),
}

/// What is left to do when the files are done.
#[derive(Default)]
struct Remains {
    uncommitted: Vec<Prepared>,
    failures: Vec<Failure>,
}

impl Load {
    pub(super) async fn load(
        &self,
        table: &Table,
        mut files: Vec<Source>,
        is_new: bool,
    ) -> Result<Report> {
        if let ([file], None) = (&files[..], &self.job)
            && file.path.is_file()
            && !self.overwrites()
            && self.rejects.is_none()
        {
            let (job, summary) = (begin_one_off(table).await?, self.summary(table, &files, is_new));
            let report = self.run_tasks(&job, &files, &HashMap::new(), summary).await;
            if !is_closed(&job) {
                return report;
            }
        }
        let job = self.begin(table).await?;
        if self.overwrite_written_partitions && table.partition_by().is_empty() {
            check_no_partition_folders(&job, &files).await?;
        }
        let (mut known, mut unopened) = (HashMap::new(), Vec::new());
        if job.name().is_some() {
            let has_same_rows = |source: &Source| self.has_same_rows(&job, source);
            let unchanged;
            (known, unchanged) =
                keys::assign(&job, &mut files, self.root.is_some(), &has_same_rows).await?;
            if self.skip_committed && self.key.is_none() {
                unopened.extend(files.extract_if(.., |file| unchanged.contains(&file.key)));
            }
            let keys = files.iter().map(|file| &file.key);
            job.declare(keys.filter(|key| !known.contains_key(*key))).await?;
        }
        let count = files.len();
        files.extend(unopened);
        let mut summary = self.summary(table, &files, is_new);
        summary.record_unopened(count, &known);
        self.run_tasks(&job, &files[..count], &known, summary).await
    }

    fn summary<'a>(&'a self, table: &Table, files: &'a [Source], is_new: bool) -> Summary<'a> {
        let mut summary = Summary::new(self.job.as_deref(), files);
        if is_new {
            summary.note_created(table);
        }
        summary
    }

    /// Compares a file with the receipt under its key, and writes nothing.
    fn has_same_rows(&self, job: &Job, source: &Source) -> Result<bool> {
        let (interrupt, writer) = (Interrupt::default(), self.writer_options(true));
        let workers = WorkerPool::new(self, job, &interrupt, Arc::new(|_| {}));
        let compare = |source: &Source| {
            let Some(task) = workers.prepare(source, &writer, None)? else { return Ok(false) };
            match workers.wait(job.commit(&task)) {
                Err(error) if error.kind() == ErrorKind::ContentChanged => Ok(false),
                replayed => Ok(replayed?.is_some()),
            }
        };
        workers.each(std::slice::from_ref(source), compare).pop().flatten().unwrap_or(Ok(false))
    }

    fn writer_options(&self, has_receipt: bool) -> WriterOptions {
        let writer = match WriterOptions::new() {
            writer if has_receipt => writer.replay_only(),
            writer if self.stage_locally => writer.stage_locally(),
            writer => writer,
        };
        let writer = if self.evolve && !has_receipt { writer.evolve() } else { writer };
        if self.delete { writer.delete() } else { writer }
    }

    /// Where each file is committed by itself, a bad one is left to fail as its own task.
    async fn evolve_for(&self, table: &Table, files: &[Source]) -> Result<()> {
        let grow = |files| evolve::grow(table, files, &self.input, |_| true, false);
        let is_left = |failure: &Failure| {
            self.commit == Mode::Incremental && failure.is(ErrorKind::InvalidInput)
        };
        match grow(files).await {
            Err(failure) if is_left(&failure) => {}
            grown => return grown,
        }
        for file in files.chunks(1) {
            grow(file).await.or_else(|it| if is_left(&it) { Ok(()) } else { Err(it) })?;
        }
        Ok(())
    }

    /// Loads `files`, of which those with a receipt among `known` are only compared.
    async fn run_tasks(
        &self,
        job: &Job,
        files: &[Source],
        known: &HashMap<String, Receipt>,
        mut summary: Summary<'_>,
    ) -> Result<Report> {
        let table = job.table();
        if self.evolve {
            let new =
                Vec::from_iter(files.iter().filter(|it| !known.contains_key(&it.key)).cloned());
            self.evolve_for(table, &new).await?;
        }
        let rejects = Rejects::open(self, table).await?;
        let (interrupt, options) = (Interrupt::catch()?, self.commit_options(table));

        let mut workers =
            WorkerPool::new(self, job, &interrupt, console::progress("Loading", files));
        workers.rejects = rejects.as_ref();
        let stages = workers.each(files, |source| {
            self.advance(&workers, job, source, known.get(&source.key), &options)
        });
        summary.rejected = self.rejects.as_ref().map(|_| *workers.rejected.get_mut());
        console::notes(workers.into_notes());

        let (mut remains, mut is_cut_short) = (Remains::default(), false);
        for (index, stage) in stages.into_iter().enumerate() {
            match stage.flatten() {
                Some(Stage::Prepared(task)) => remains.uncommitted.push(task),
                Some(Stage::Committed(committed)) => summary.record(index, committed),
                Some(Stage::Failed(failure, task)) => {
                    summary.record_failure(index, &failure);
                    remains.failures.push(failure);
                    remains.uncommitted.extend(task);
                }
                None => is_cut_short = true,
            }
        }
        if is_cut_short || self.commit == Mode::TwoPhase {
            remains.failures.extend(interrupt.check().err());
        }
        if self.commit == Mode::TwoPhase && remains.failures.is_empty() {
            match commit(job, &remains.uncommitted, &options, rejects.as_ref()).await {
                Ok(committed) => {
                    summary.record(0, committed);
                    remains.uncommitted.clear();
                    // A keyed table's snapshots count stored rows, not keys.
                    if self.overwrites() && table.primary_key().is_empty() {
                        summary.note_removed(table).await;
                    }
                }
                Err(error) => {
                    let culprit = culprit(files, &error);
                    let failure = blame(files, error);
                    summary.record_failed_commit(culprit, &failure);
                    remains.failures.push(failure);
                }
            }
        }
        if let Some(rejects) = &rejects {
            rejects.abandon().await;
        }
        Ok(match remains.wrap_up(job).await {
            Ok(()) => summary.report(),
            Err(failure) => summary.report_failure(failure, known),
        })
    }

    /// Takes a file as far as it can go alone. One that was given up gives `None`.
    fn advance(
        &self,
        workers: &WorkerPool<'_>,
        job: &Job,
        source: &Source,
        receipt: Option<&Receipt>,
        options: &CommitOptions,
    ) -> Option<Stage> {
        let writer = self.writer_options(receipt.is_some());
        let (failure, task) = match workers.prepare(source, &writer, receipt).transpose()? {
            Ok(task) if self.commit == Mode::TwoPhase => return Some(Stage::Prepared(task)),
            Ok(task) => match workers.wait(commit(
                job,
                std::slice::from_ref(&task),
                options,
                workers.rejects,
            )) {
                Ok(committed) => return Some(Stage::Committed(committed)),
                Err(error) => (blame(std::slice::from_ref(source), error), Some(task)),
            },
            Err(failure) => (failure, None),
        };
        // Only a bad file leaves the others a chance.
        let is_bad_file = failure.is_of_input();
        if self.commit == Mode::TwoPhase || !is_bad_file {
            workers.stop();
        }
        Some(Stage::Failed(failure, task))
    }
}

async fn commit(
    job: &Job,
    tasks: &[Prepared],
    options: &CommitOptions,
    rejects: Option<&Rejects>,
) -> lakelatch::Result<Committed> {
    if let Some(rejects) = rejects {
        rejects.commit().await?;
    }
    job.commit_with(tasks, options).await
}

/// An unpartitioned table counts as one partition, so one day's folder would replace every day.
async fn check_no_partition_folders(job: &Job, files: &[Source]) -> Result<()> {
    let folders = files.iter().flat_map(|file| &file.folders);
    let columns = Vec::from_iter(folders.map(|it| &it.column).collect::<BTreeSet<_>>());
    // A job that has receipts can only replay its overwrite.
    if columns.is_empty() || (job.name().is_some() && !job.receipts().await?.is_empty()) {
        return Ok(());
    }
    let message = format!(
        "the input has folders for {columns:?}, but the table is not partitioned, so all its rows \
         would be replaced; pass --overwrite if that is meant, or else load into a table that was \
         created with --partition-by"
    );
    Err(Failure::invalid(message))
}

/// The file that a commit failed for, if it was one file's fault. A one-off job has only one.
fn culprit(files: &[Source], error: &lakelatch::Error) -> Option<usize> {
    let task = error.task()?;
    files.iter().position(|source| source.key == task || task.is_empty())
}

fn blame(files: &[Source], error: lakelatch::Error) -> Failure {
    match culprit(files, &error) {
        Some(index) => in_file(&files[index], &error),
        None => error.into(),
    }
}

impl Remains {
    /// Ends the run in the way that its failures allow.
    async fn wrap_up(mut self, job: &Job) -> Result<()> {
        let is_unknown = self.failures.iter().any(|it| it.status == Status::Unknown);
        // An abort would also fence any newer run, and this one is fenced already.
        let is_fenced =
            self.failures.iter().any(|it| it.is(ErrorKind::Fenced) || it.is(ErrorKind::Aborted));
        let has_files = self.uncommitted.iter().any(|task| task.file_count() > 0);
        if is_unknown {
            tracing::debug!("the outcome is unknown, so all files stay");
        } else if has_files && !is_fenced && !is_closed(job) {
            if let Err(error) = job.abort().await {
                console::warn(format!("uncommitted files stay until `lakelatch clean`: {error}"));
            }
        } else if let Err(error) = job.finish().await {
            match error.kind() {
                // These say nothing against the commits.
                ErrorKind::Storage | ErrorKind::Coordinator | ErrorKind::Conflict => {
                    console::warn(format!("could not tidy up afterwards: {error}"))
                }
                _ => self.failures.push(error.into()),
            }
        }
        Failure::join(self.failures).map_or(Ok(()), Err)
    }
}
