//! The retry loop of MERGE: compute, commit, and compute again after a conflict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use lakelatch_core::{DataFile, Error, ErrorKind, Marks, Removal, Result};
use lakelatch_protocol::{
    Attempt, Digest, Effect, Failure, Group, Origin, Payload, Recompute, Task, TaskKey,
};
use tokio::time::Instant;

use super::attempt::MarkedRows;
use super::{Base, Edits, Footprint, KEY, MergeAttempt, Reads, base};
use crate::commit::CommitOptions;
use crate::commit::committer::Refusal;
use crate::driver::GroupFiles;
use crate::driver::Turns;
use crate::read::plan;
use crate::table::Table;
use crate::write::job::Job;

const TRIES_BEFORE_WARNING: u16 = 8;

/// A change to a table's rows that is committed once, as if nothing ran beside it.
///
/// Call [`next`](Self::next) until it gives no more attempts, and end each attempt with
/// [`commit`](Self::commit) or [`discard`](Self::discard).
#[derive(Debug)]
pub struct MergeTransaction {
    job: Job,
    /// An anonymous merge is a one-off job, until it has to begin again.
    key: TaskKey,
    digest: Option<Digest>,
    metadata: BTreeMap<String, String>,
    tries: u16,
    state: State,
    /// When the last try began.
    tried_at: Instant,
    turns: Turns,
    /// Whether there may be files that only a sweep of the job can prove to be garbage.
    has_strays: bool,
    /// Whether a rollback may have undone a try, which a second one could restore.
    is_in_doubt: bool,
}

#[derive(Debug)]
enum State {
    Due(Recompute),
    Computing(MergeAttempt),
    Done { snapshot_id: Option<u64>, is_replay: bool },
    Failed(Error),
}

async fn begin_job(table: &Table, name: Option<&str>) -> Result<Job> {
    match name {
        Some(name) => table.begin(name).await,
        None => table.begin_anonymous().await,
    }
}

impl MergeTransaction {
    /// Begins a merge, as the job `job` if it is named.
    ///
    /// `content` tells it from other merges under that name: the same is a replay, and any other
    /// an error. Without it, whatever the job has committed counts as this merge.
    pub async fn begin(table: &Table, job: Option<&str>, content: Option<&[u8]>) -> Result<Self> {
        base::check_kind(&table.driver().table.schemas.current())?;
        Self::begin_by_condition(table, job, content).await
    }

    /// Like [`Self::begin`], for a change without a source, which a keyed table takes too.
    pub async fn begin_by_condition(
        table: &Table,
        job: Option<&str>,
        content: Option<&[u8]>,
    ) -> Result<Self> {
        Ok(Self {
            metadata: BTreeMap::new(),
            job: begin_job(table, job).await?,
            key: if job.is_some() { TaskKey::new(KEY) } else { TaskKey::one_off() },
            digest: content.map(Digest::of),
            tries: 0,
            state: State::Due(Recompute::SameRun),
            tried_at: Instant::now(),
            turns: Turns::default(),
            has_strays: false,
            is_in_doubt: false,
        })
    }

    /// Stores properties of the caller's own in the snapshot, as a commit of tasks would.
    pub fn with_metadata(self, options: &CommitOptions) -> Result<Self> {
        Ok(Self { metadata: options.checked_metadata()?, ..self })
    }

    /// The next try, on the latest snapshot. There is none once the merge is committed, is found
    /// to be a replay, or has changed nothing without a name.
    #[allow(clippy::should_implement_trait)]
    pub fn next(&mut self) -> BoxFuture<'_, Result<Option<MergeAttempt>>> {
        Box::pin(async move {
            let next = self.begin_try().await;
            if !matches!(next, Ok(Some(_))) {
                self.turns.end(self.job.table().driver()).await;
            }
            next.map_err(|error| self.qualify(error))
        })
    }

    async fn begin_try(&mut self) -> Result<Option<MergeAttempt>> {
        let table = self.job.table().clone();
        match &self.state {
            State::Done { .. } => return Ok(None),
            State::Failed(error) => return Err(error.clone()),
            State::Computing(_) => {
                return Err(Error::invalid("commit or discard one attempt before the next"));
            }
            State::Due(Recompute::SameRun) => {}
            State::Due(Recompute::NewRun) if self.job.name().is_none() => {
                self.job = self.job.rerun().await?;
            }
            State::Due(Recompute::NewRun | Recompute::NewJob) => {
                self.job = begin_job(&table, self.job.name()).await?;
                self.key = TaskKey::new(KEY);
            }
        }
        let driver = table.driver();
        let lost_try = (self.tries > 0).then(|| self.tried_at.elapsed());
        if let Some(lost_try) = lost_try.filter(|_| !self.turns.has_asked()) {
            driver.spread_out(lost_try, self.tries.into()).await;
        }
        self.turns.wait(driver, lost_try).await;
        self.tried_at = Instant::now();
        let id = driver.environment.attempt()?;
        let attempt = MergeAttempt {
            job: self.job.clone(),
            key: self.key.clone(),
            attempt: id,
            base: Base::new(driver.clone(), plan::of(driver, None).await?).await?,
        };
        attempt.base.0.schema.check_writable()?;
        // After the base: without a receipt now, the base does not hold this merge either.
        if self.job.name().is_some() && self.job.receipt(KEY).await?.is_some() {
            let work = GroupFiles::default();
            let replayed = self.submit(self.task(id, 0, Payload::Withheld), work).await;
            return replayed.map(|()| None).map_err(|refusal| refusal.error);
        }
        self.tries += 1;
        self.state = State::Computing(attempt.clone());
        Ok(Some(attempt))
    }

    /// Commits what was written for the present attempt, in one snapshot. A named merge that wrote
    /// nothing commits its receipt alone, so that a retry on a later table does nothing either.
    ///
    /// A conflict is no error while tries are left: [`next`](Self::next) then gives another attempt.
    pub fn commit(&mut self, edits: Vec<Edits>, reads: Reads) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let State::Computing(attempt) = &self.state else {
                return Err(Error::invalid("there is no attempt to commit; call `next` first"));
            };
            let attempt = attempt.clone();
            let (work, rows, payload) = match self.gather(&attempt, edits, reads) {
                Ok(Some(gathered)) => gathered,
                Ok(None) => {
                    self.state = State::Done { snapshot_id: None, is_replay: false };
                    if self.has_strays {
                        self.sweep().await;
                    }
                    return Ok(());
                }
                Err(error) => {
                    attempt.remove_files().await;
                    return self.fail(error).await;
                }
            };
            // If this future is dropped, the files may be in the table, so `discard` must not find them.
            let dropped = Error::new(ErrorKind::Interrupted, "the commit was cancelled").in_doubt();
            self.state = State::Failed(dropped);
            // Another process may have written the same part twice.
            self.has_strays |= payload == Payload::Unchecked;
            let Err(refusal) = self.submit(self.task(attempt.attempt, rows, payload), work).await
            else {
                if self.has_strays || self.is_replay() {
                    self.sweep().await;
                }
                return Ok(());
            };
            let Refusal { error, failure } = *refusal;
            let was_stored = !failure.as_ref().is_some_and(Failure::allows_discard);
            if !was_stored {
                attempt.remove_files().await;
            } else {
                self.has_strays = true;
            }
            match failure
                .and_then(|failure| failure.recompute(self.tries, attempt.base.0.driver.limits))
            {
                Some(how) => {
                    if self.tries == TRIES_BEFORE_WARNING {
                        tracing::warn!(
                            "other commits keep changing or adding rows that this statement matches, so it starts again"
                        );
                    }
                    self.is_in_doubt |= was_stored && how == Recompute::NewRun;
                    self.state = State::Due(how);
                }
                None if error.kind() == ErrorKind::Conflict && self.tries > 1 => {
                    let note = format!(
                        "The merge was computed {} times, and each time another writer changed a file \
                         that it rewrites or added rows that it could match; pause that writer",
                        self.tries
                    );
                    return self.fail(error.noting(&note)).await;
                }
                None => return self.fail(error).await,
            }
            Ok(())
        })
    }

    /// Ends an attempt that could not be computed, and removes its files.
    ///
    /// Returns whether to go on with [`next`](Self::next), because the base has expired meanwhile,
    /// which may be what the attempt failed of.
    pub async fn discard(&mut self) -> bool {
        let State::Computing(attempt) = &self.state else { return false };
        attempt.remove_files().await;
        let pinned = &attempt.base.0;
        let is_expired = match &pinned.entry {
            Some(entry) => plan::is_expired(&pinned.driver, entry).await.unwrap_or(false),
            None => false,
        };
        let how = Recompute::after_failed_read(is_expired, self.tries, pinned.driver.limits);
        let discarded = || State::Failed(Error::invalid("the merge was discarded; begin another"));
        self.state = how.map_or_else(discarded, State::Due);
        if how.is_none() {
            self.turns.end(self.job.table().driver()).await;
        }
        how.is_some()
    }

    fn qualify(&self, error: Error) -> Error {
        if self.is_in_doubt { error.in_doubt() } else { error }
    }

    /// The snapshot that this call made, if it made one.
    pub fn snapshot_id(&self) -> Option<u64> {
        match self.state {
            State::Done { snapshot_id, .. } => snapshot_id,
            _ => None,
        }
    }

    /// Whether another run of the job had committed it.
    pub fn is_replay(&self) -> bool {
        matches!(self.state, State::Done { is_replay: true, .. })
    }

    fn task(&self, attempt: Attempt, rows: u64, payload: Payload) -> Task {
        let (key, began) = (self.key.clone(), self.job.run().began);
        Task { key, began, attempt, rows, digest: self.digest, payload }
    }

    /// The commit of `edits`, the number of rows that it changes, and where its files come from.
    fn gather(
        &self,
        attempt: &MergeAttempt,
        edits: Vec<Edits>,
        mut reads: Reads,
    ) -> Result<Option<(GroupFiles, u64, Payload)>> {
        let (driver, schema, file_groups) =
            (&attempt.base.0.driver, &attempt.base.0.schema, attempt.base.file_groups());
        let now_ms = driver.environment.now_ms();
        // An edit from another process has no time, which is lower than any.
        let begun_ms = edits.iter().map(|edits| edits.begun_ms).min().unwrap_or(Some(now_ms));
        let payload = Payload::of_files(begun_ms, now_ms);
        let (mut edited, mut paths) = (BTreeSet::new(), BTreeSet::new());
        let (mut files, mut rows, mut marked) = (Vec::new(), 0_u64, BTreeMap::new());
        for edits in edits {
            let records = edits.files.iter();
            let written: Vec<_> =
                records.filter_map(|it| it.to_file(&driver.table.partitioner).ok()).collect();
            let is_own = |file: &DataFile| {
                Origin::of(&file.path, driver.table.branch_id) == Origin::Task(attempt.owner())
                    && paths.insert(file.path.clone())
            };
            let fits = |it: &MarkedRows| {
                edits.file_groups.contains(&it.file_group)
                    && it
                        .positions
                        .max()
                        .is_some_and(|last| last < file_groups[it.file_group].files.top().rows)
            };
            if edits.attempt != attempt.attempt
                || !edits
                    .file_groups
                    .iter()
                    .all(|file_group| *file_group < file_groups.len() && edited.insert(*file_group))
                || !edits.marked.iter().all(fits)
                || written.len() < edits.files.len()
                || !written.iter().all(is_own)
            {
                return Err(Error::invalid(
                    "some edits belong to another attempt, or to a file that others edit too; \
                     commit each attempt's own, with all changes to a file in one call",
                ));
            }
            let position =
                |name: &String| schema.fields().iter().position(|field| field.name == *name);
            reads.columns.extend(edits.columns.iter().filter_map(position));
            rows = [edits.updated, edits.deleted, edits.inserted]
                .into_iter()
                .fold(rows, u64::saturating_add);
            files.extend(written);
            marked.extend(edits.marked.into_iter().map(|it| (it.file_group, it.positions)));
        }
        let is_rewritten =
            |index: &usize| !schema.has_data_evolution() && !marked.contains_key(index);
        let rewritten = BTreeSet::from_iter(edited.iter().copied().filter(is_rewritten));
        if files.is_empty()
            && rewritten.is_empty()
            && marked.is_empty()
            && self.job.name().is_none()
            && self.metadata.is_empty()
        {
            return Ok(None);
        }
        reads.matched.extend(edited);
        let file = |index: &usize| file_groups[*index].files.top().clone();
        let work = GroupFiles {
            tasks: vec![files.into()],
            removal: Removal::Files(rewritten.iter().map(file).collect()),
            marks: marked
                .into_iter()
                .map(|(index, positions)| Marks { file: file(&index), positions })
                .collect(),
            metadata: self.metadata.clone(),
            conflicts: Some(match reads.keyed.clone() {
                Some(keyed) => keyed,
                None => Arc::new(Footprint::new(attempt.base.clone(), reads, rewritten)),
            }),
            ..GroupFiles::default()
        };
        Ok(Some((work, rows, payload)))
    }

    async fn submit(&mut self, task: Task, work: GroupFiles) -> Result<(), Box<Refusal>> {
        let (table, run) = (self.job.table(), self.job.run());
        let group = Group::new(run, vec![task], Effect::Merge);
        table.driver().catch_up().await;
        let snapshot_id = table.committer().commit(group, work).await?.published;
        self.state = State::Done { snapshot_id, is_replay: snapshot_id.is_none() };
        table.flush().await;
        Ok(())
    }

    async fn sweep(&self) {
        self.job.sweep_everywhere();
        if let Err(error) = self.job.finish().await {
            tracing::warn!(%error, "files of a merge that lost stay until the table is cleaned");
        }
    }

    async fn fail(&mut self, error: Error) -> Result<()> {
        self.turns.end(self.job.table().driver()).await;
        let error = self.qualify(error);
        self.state = State::Failed(error.clone());
        Err(error)
    }
}
