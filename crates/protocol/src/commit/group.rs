//! Tasks that commit together, and what one view means for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Failure, Puts};
use crate::ids::{Attempt, Digest, JobId, Run, SnapshotId, TaskKey};
use crate::ledger::{Found, Key, Receipt, Record};
use crate::log::View;
use crate::publish::DecisionInput;
use crate::stream::Advance;

/// One attempt at a task, ready to commit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Task {
    /// Its key within the job.
    pub key: TaskKey,
    /// The head when the run that wrote its files began.
    pub began: SnapshotId,
    /// Which attempt it is.
    pub attempt: Attempt,
    /// How many rows it has.
    pub rows: u64,
    /// Its content, unless the caller opted out.
    pub digest: Option<Digest>,
    /// Where its files are.
    pub payload: Payload,
}

/// Where a task's files are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Payload {
    /// It has no rows, and commits nothing.
    Empty,
    /// The process that commits or offers it has just written them.
    Written,
    /// Another process says that it wrote them, or they have waited long.
    Unchecked,
    /// They were not kept, because the task had a receipt. It can only be replayed.
    Withheld,
}

impl Payload {
    /// Other tools remove uncommitted files by age, so files that have waited this long are checked.
    const TRUSTED_MS: i64 = 10 * 60 * 1000;

    /// That of a task whose files this process wrote at `written_ms`, or else another process did.
    pub fn of_files(written_ms: Option<i64>, now_ms: i64) -> Self {
        match written_ms {
            Some(time_ms) if now_ms.saturating_sub(time_ms) < Self::TRUSTED_MS => Self::Written,
            _ => Self::Unchecked,
        }
    }
}

/// What a group does besides adding files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Nothing.
    Append,
    /// Nothing, but it needs a snapshot to itself.
    AppendAlone,
    /// Nothing, but it is refused if rows that it must follow were added since its base.
    AppendChecked,
    /// Removes whatever is in its scope when it is published.
    Overwrite {
        /// Tells one scope from another.
        scope: Digest,
        /// Whether it removes anything if it has no rows.
        clears: bool,
    },
    /// Removes the files whose rows it holds.
    Compact,
    /// Replaces or overlays files of its base, as if nothing had been committed since.
    Merge,
}

/// Tasks of one job that are committed together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    /// The run that commits them.
    pub run: Run,
    /// The tasks.
    pub tasks: Vec<Task>,
    /// What else the commit does.
    pub effect: Effect,
    /// What it does to its stream, if it is a batch of one.
    pub advance: Option<Arc<Advance>>,
    /// Whether it must not be offered, since nothing would stop a late commit from undoing what its
    /// owner writes next. That is so for an anonymous job of a keyed table.
    pub is_private: bool,
    /// If it is a guest from another process's offer: the id above which it may be published.
    pub offered_above: Option<SnapshotId>,
}

/// A group is in the table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acknowledgement {
    /// For each task its receipt and whether it is a replay, or nothing if it has no rows.
    pub tasks: Vec<Option<(Receipt, bool)>>,
    /// The snapshot that this call made for the group, if any.
    pub published: Option<SnapshotId>,
    /// Whether the writer may remove the files of attempts that it gave to this call alone: no
    /// snapshot that names them was ever stored.
    pub allows_discard: bool,
}

/// How a group ended.
pub type Verdict = Result<Acknowledgement, Failure>;

/// The tasks to publish, by index, or nothing if the group is already in the table.
pub(super) type Due = Result<Option<Vec<usize>>, Error>;

impl Group {
    /// A group of this process.
    pub fn new(run: Run, tasks: Vec<Task>, effect: Effect) -> Self {
        Self { run, tasks, effect, advance: None, is_private: false, offered_above: None }
    }

    pub(super) fn job(&self) -> JobId {
        self.run.job
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        let job = self.job();
        let tasks = self.tasks.iter().filter(|_| self.advance.is_none());
        let tasks = tasks.map(move |task| Key::task(job, task.key.hash()));
        let sources = self.advance.iter().flat_map(move |advance| advance.keys(job));
        tasks.chain(sources).chain([Key::abort(job), Key::overwrite(job)])
    }

    /// Tells this overwrite from one with other tasks or another scope.
    fn plan(&self, scope: Digest) -> Digest {
        let filled = self.tasks.iter().filter(|task| task.payload != Payload::Empty);
        let hashes: BTreeSet<u128> = filled.map(|task| task.key.hash().0).collect();
        let bytes: Vec<u8> =
            hashes.into_iter().chain([scope.0]).flat_map(u128::to_be_bytes).collect();
        Digest::of(&bytes)
    }

    pub(super) fn unreceipted(&self, found: &Found<'_>) -> Due {
        if found.is_forgotten(self.job()) {
            return Err(Error::Forgotten);
        }
        let differ = |one: Option<Digest>, other: Option<Digest>| {
            one.zip(other).is_some_and(|(one, other)| one != other)
        };
        let (mut wanted, mut receipted, mut seen) = (Vec::new(), None, BTreeMap::new());
        for (index, task) in self.tasks.iter().enumerate() {
            let key = task.key.clone();
            match found.receipt(self.job(), key.hash()) {
                Some(receipt) if differ(receipt.digest, task.digest) => {
                    return Err(Error::ContentChanged { key, snapshot: receipt.snapshot });
                }
                Some(_) => receipted = Some(key),
                None if task.payload == Payload::Empty => {}
                None => match seen.insert(key.hash(), task.digest) {
                    None => wanted.push(index),
                    Some(first) if differ(first, task.digest) => {
                        return Err(Error::DuplicateKey { key });
                    }
                    Some(_) => {}
                },
            }
        }
        let Effect::Overwrite { scope, clears } = self.effect else {
            return Ok(Some(wanted).filter(|wanted| !wanted.is_empty()));
        };
        match (found.overwrite(self.job()), receipted) {
            (Some((_, plan)), _) if plan == self.plan(scope) => Ok(None),
            (Some(_), _) if mutant!(SecondOverwrite) => Ok(Some(wanted)),
            (Some((snapshot, _)), _) => Err(Error::OverwriteChanged { snapshot }),
            (None, Some(key)) => Err(Error::AlreadyAppended { key }),
            (None, None) => Ok(Some(wanted).filter(|wanted| clears || !wanted.is_empty())),
        }
    }

    /// Whether the `wanted` tasks may be published on `view`.
    pub(super) fn admit(
        &self,
        wanted: &[usize],
        view: &View,
        found: &Found<'_>,
    ) -> Result<(), Error> {
        let (job, state) = (self.job(), view.state());
        let tasks = || wanted.iter().map(|index| &self.tasks[*index]);
        // Files are as old as the run that wrote them, whoever commits them.
        let began = tasks().map(|task| task.began).fold(self.run.began, SnapshotId::min);
        let began = if mutant!(IgnoreWritingRun) { self.run.began } else { began };
        let (bound, since, epoch) = (job.bound_of(began), state.ledger.since(), state.epoch);
        let is_below_bound = view.id() < bound && !mutant!(PublishBelowBound);
        let is_below_offer = self.offered_above > Some(view.id()) && !mutant!(PublishBelowOffer);
        if since > bound && !mutant!(NoFailClosed) {
            Err(Error::EvidenceMissing { bound, since })
        } else if tasks().any(|task| state.closes(job, task.key.hash())) && !mutant!(IgnoreHorizon)
        {
            Err(Error::Closed)
        } else if epoch > began && !mutant!(NoEpochFence) {
            Err(Error::Fenced { epoch })
        } else if is_below_bound || is_below_offer {
            Err(Error::HistoryChanged)
        } else if found.aborted_below(job) > began && !mutant!(NoAbortFence) {
            Err(Error::Aborted)
        } else if let Some((snapshot, _)) = found.overwrite(job)
            && !mutant!(SecondOverwrite)
        {
            Err(Error::OverwriteChanged { snapshot })
        } else if tasks().any(|task| task.payload == Payload::Withheld) {
            Err(Error::HistoryChanged)
        } else {
            Ok(())
        }
    }

    /// Whether it only appends, and shows no cause for a refusal that an offer would put in doubt.
    pub(super) fn is_shareable(&self, known: Option<&View>) -> bool {
        let (all, nothing) = (Vec::from_iter(0..self.tasks.len()), Found::default());
        self.effect == Effect::Append
            && !self.is_private
            && self.unreceipted(&nothing).is_ok()
            && known.is_none_or(|view| self.admit(&all, view, &nothing).is_ok())
    }

    /// Whether none of its tasks is in the table, and no run behind them can put one there.
    fn is_wholly_fenced(&self, view: &View, found: &Found<'_>) -> bool {
        let began = self.tasks.iter().map(|task| task.began).fold(self.run.began, SnapshotId::max);
        let began = if mutant!(FinalForWritingRun) { self.run.began } else { began };
        view.fences(self.job(), began, found)
            && self.tasks.iter().all(|task| found.receipt(self.job(), task.key.hash()).is_none())
    }

    pub(super) fn refusal(
        &self,
        error: Error,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
    ) -> Failure {
        let is_fenced = matches!(error, Error::Fenced { .. } | Error::Aborted);
        let failure = input.failure(error);
        if self.advance.is_none() {
            let is_final = is_fenced && self.is_wholly_fenced(input.view, found);
            return Failure { is_final, ..failure };
        }
        // A seek leaves no trace of the batches before it.
        let is_hidden = found.aborted_below(self.job()) > self.run.began
            && !input.is_unsent()
            && !mutant!(CertainAfterSeek);
        Failure { puts: if is_hidden { Puts::Open } else { failure.puts }, ..failure }
    }

    /// `claimed` holds the receipts that other tasks of this call have reported as their own.
    pub(super) fn acknowledge(
        &self,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
        claimed: &mut BTreeSet<Key>,
    ) -> Acknowledgement {
        let job = self.job();
        let mut published = None;
        let tasks = self.tasks.iter().map(|task| {
            let (receipt, is_own) = match &self.advance {
                Some(advance) => advance.receipt(job, task, input, found),
                None => {
                    let receipt = found.receipt(job, task.key.hash())?;
                    let is_own = receipt.attempt == task.attempt
                        && input.may_have_made(receipt.snapshot)
                        && claimed.insert(Key::task(job, task.key.hash()));
                    (receipt.clone(), is_own)
                }
            };
            published = published.max(is_own.then_some(receipt.snapshot));
            Some((receipt, !is_own))
        });
        let tasks: Vec<_> = tasks.collect();
        if matches!(self.effect, Effect::Overwrite { .. }) && tasks.iter().all(Option::is_none) {
            let snapshot = found.overwrite(job).map(|(snapshot, _)| snapshot);
            published = snapshot.filter(|snapshot| input.sent.contains(snapshot));
        }
        let allows_discard = input.is_unsent() || mutant!(DiscardReplayed);
        Acknowledgement { tasks, published, allows_discard }
    }

    pub(super) fn records(&self, wanted: &[usize], snapshot: SnapshotId) -> Vec<(Key, Record)> {
        let job = self.job();
        let receipts = wanted.iter().filter(|_| self.advance.is_none()).map(|index| {
            let Task { key, attempt, rows, digest, .. } = self.tasks[*index].clone();
            (
                Key::task(job, key.hash()),
                Record::Task(Receipt { key, snapshot, attempt, rows, digest }),
            )
        });
        let overwrite = match self.effect {
            Effect::Overwrite { scope, .. } => {
                Some((Key::overwrite(job), Record::Overwrite { snapshot, plan: self.plan(scope) }))
            }
            _ => None,
        };
        receipts.chain(overwrite).collect()
    }
}
