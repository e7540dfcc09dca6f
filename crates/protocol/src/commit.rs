//! Committing tasks exactly once. Spec: "Commit".
//!
//! A batch holds groups. The tasks of one group reach the table in one snapshot or not at all, and
//! each group gets a verdict of its own. On every view, each open group is judged in this order:
//!
//! 1. Tasks with a receipt are done; other content under their key is an error. If all are done,
//!    acknowledge.
//! 2. The ledger must reach back to the bound, the run must not be closed or fenced, the head must
//!    not be below the bound, and the job must not have overwritten or been forgotten.
//! 3. Files from another process must exist, and the head must not conflict with the group's base.
//! 4. Publish the remaining tasks, together with those of the other groups.
//!
//! If the format rejects a snapshot, it is tried with half as many groups, until the group at fault
//! is alone. Only that one fails.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::coordinator::Duty;
use crate::error::{Error, Failure};
use crate::ids::{Attempt, Digest, JobId, Run, SnapshotId, TaskKey, Uuid};
use crate::ledger::{Edit, Found, Key, Receipt, Record};
use crate::log::{Operation, View};
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::{Change, Fault, Request, Response, TaskAt};
use crate::share::Sharing;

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
}

/// How a group ended.
pub type Verdict = Result<Acknowledgement, Failure>;

/// Commits a batch of groups, and gives each its verdict.
pub type Commit = Decide<Batch>;

impl Commit {
    /// With `promised`, the batch is staged on the snapshot that its predecessor is confirming.
    pub fn new(
        groups: Vec<Group>,
        context: Context,
        promised: Option<View>,
        sharing: Sharing,
    ) -> Self {
        let members = groups.into_iter().map(Member::new).collect();
        let batch = Batch { members, asked: None, groups_max: usize::MAX };
        Self::eager(batch, context, promised, sharing)
    }
}

/// The intent of a [`Commit`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Batch {
    members: Vec<Member>,
    /// The group and head of the pending [`Request::Differences`].
    asked: Option<(usize, Uuid)>,
    /// How many groups may share the next snapshot. A rejection halves it, and a success doubles it.
    groups_max: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Member {
    group: Group,
    files: FileCheck,
    /// Whether this head is free of conflicts with its base.
    checked: Option<(Uuid, bool)>,
    verdict: Option<Verdict>,
}

/// What is known of a group's unchecked files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum FileCheck {
    Unchecked,
    Checking,
    Present,
    /// A clean-up may have removed them after the view, so only a later one can say why.
    JustMissed(usize),
    Missing(usize),
}

/// What one view means for one group.
enum Finding {
    Done,
    Refused(Error),
    /// These tasks, by index, are to be published.
    Wanted(Vec<usize>),
}

impl Member {
    fn new(group: Group) -> Self {
        let is_unchecked = group.tasks.iter().any(|task| task.payload == Payload::Unchecked);
        let files = if is_unchecked { FileCheck::Unchecked } else { FileCheck::Present };
        Self { group, files, checked: None, verdict: None }
    }

    fn judge(&self, view: &View, found: &Found<'_>) -> Finding {
        if found.is_forgotten(self.group.job()) {
            return Finding::Refused(Error::Forgotten);
        }
        let wanted = match self.group.unreceipted(found) {
            Ok(Some(wanted)) => wanted,
            Ok(None) => return Finding::Done,
            Err(error) => return Finding::Refused(error),
        };
        if let Err(error) = self.group.admit(&wanted, view, found) {
            return Finding::Refused(error);
        }
        let head = view.head().map(|head| head.uuid());
        match (self.files, self.checked) {
            (FileCheck::Missing(task), _) if wanted.contains(&task) => {
                Finding::Refused(Error::FilesMissing { key: self.group.tasks[task].key.clone() })
            }
            (_, Some((asked, false))) if Some(asked) == head => Finding::Refused(Error::Conflict),
            _ => Finding::Wanted(wanted),
        }
    }
}

impl Group {
    /// A group of this process.
    pub fn new(run: Run, tasks: Vec<Task>, effect: Effect) -> Self {
        Self { run, tasks, effect, is_private: false, offered_above: None }
    }

    fn job(&self) -> JobId {
        self.run.job
    }

    fn keys(&self) -> impl Iterator<Item = Key> {
        let job = self.job();
        let tasks = self.tasks.iter().map(move |task| Key::task(job, task.key.hash()));
        tasks.chain([Key::abort(job), Key::overwrite(job)])
    }

    /// Tells this overwrite from one with other tasks or another scope.
    fn plan(&self, scope: Digest) -> Digest {
        let filled = self.tasks.iter().filter(|task| task.payload != Payload::Empty);
        let hashes: BTreeSet<u128> = filled.map(|task| task.key.hash().0).collect();
        let bytes: Vec<u8> =
            hashes.into_iter().chain([scope.0]).flat_map(u128::to_be_bytes).collect();
        Digest::of(&bytes)
    }

    /// The tasks to publish, or nothing if the group is already in the table.
    fn unreceipted(&self, found: &Found<'_>) -> Result<Option<Vec<usize>>, Error> {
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
    fn admit(&self, wanted: &[usize], view: &View, found: &Found<'_>) -> Result<(), Error> {
        let (job, state) = (self.job(), view.state());
        let (bound, since, epoch) = (job.bound, state.ledger.since(), state.epoch);
        let tasks = || wanted.iter().map(|index| &self.tasks[*index]);
        // Files are as old as the run that wrote them, whoever commits them.
        let began = tasks().map(|task| task.began).fold(self.run.began, SnapshotId::min);
        let began = if mutant!(IgnoreWritingRun) { self.run.began } else { began };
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
    fn is_shareable(&self, known: Option<&View>) -> bool {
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

    /// `claimed` holds the receipts that other tasks of this call have reported as their own.
    fn acknowledge(
        &self,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
        claimed: &mut BTreeSet<Key>,
    ) -> Acknowledgement {
        let job = self.job();
        let mut published = None;
        let tasks = self.tasks.iter().map(|task| {
            let receipt = found.receipt(job, task.key.hash())?;
            let is_own = receipt.attempt == task.attempt
                && input.may_have_made(receipt.snapshot)
                && claimed.insert(Key::task(job, task.key.hash()));
            published = published.max(is_own.then_some(receipt.snapshot));
            Some((receipt.clone(), !is_own))
        });
        let tasks: Vec<_> = tasks.collect();
        if matches!(self.effect, Effect::Overwrite { .. }) && tasks.iter().all(Option::is_none) {
            let snapshot = found.overwrite(job).map(|(snapshot, _)| snapshot);
            published = snapshot.filter(|snapshot| input.sent.contains(snapshot));
        }
        Acknowledgement { tasks, published }
    }

    fn records(&self, wanted: &[usize], snapshot: SnapshotId) -> Vec<(Key, Record)> {
        let job = self.job();
        let receipts = wanted.iter().map(|index| {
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

/// Groups by index, each with the tasks that it wants published.
type Wanted = Vec<(usize, Vec<usize>)>;

impl Batch {
    /// Gives a verdict to each group that the view decides, and returns the others.
    fn give_verdicts(&mut self, input: &DecisionInput<'_>) -> Result<Wanted, Need> {
        let open = self.members.iter().filter(|member| member.verdict.is_none());
        let keys = open.flat_map(|member| member.group.keys());
        let found = input.view.state().ledger.find(keys, input.nodes)?;
        let (mut wanted, mut claimed) = (Vec::new(), BTreeSet::new());
        for (index, member) in self.members.iter_mut().enumerate() {
            if member.verdict.is_some() {
                continue;
            }
            let verdict = match member.judge(input.view, &found) {
                Finding::Wanted(tasks) => {
                    wanted.push((index, tasks));
                    continue;
                }
                Finding::Done => Ok(member.group.acknowledge(input, &found, &mut claimed)),
                Finding::Refused(error) => {
                    let is_final = matches!(error, Error::Fenced { .. } | Error::Aborted)
                        && member.group.is_wholly_fenced(input.view, &found);
                    Err(Failure { is_final, ..input.failure(error) })
                }
            };
            member.verdict = input.is_fresh.then_some(verdict);
        }
        if input.is_fresh && !claimed.is_empty() {
            self.groups_max = self.groups_max.saturating_mul(2);
        }
        Ok(wanted)
    }

    /// Asks for the files of groups that came from other processes, once for each call.
    fn check_files(&mut self, wanted: &Wanted) -> Result<(), Need> {
        let mut unchecked = Vec::new();
        for member in self.members.iter_mut().filter(|member| member.files == FileCheck::Checking) {
            member.files = FileCheck::Unchecked;
        }
        for (group, tasks) in wanted {
            let member = &mut self.members[*group];
            if matches!(member.files, FileCheck::Unchecked | FileCheck::Missing(_)) {
                member.files = FileCheck::Checking;
                let is_unchecked =
                    |task: &&usize| member.group.tasks[**task].payload == Payload::Unchecked;
                let tasks = tasks.iter().filter(is_unchecked);
                unchecked.extend(tasks.map(|task| TaskAt { group: *group, task: *task }));
            }
        }
        if unchecked.is_empty() { Ok(()) } else { Err(Need(Request::FindMissing(unchecked))) }
    }

    /// The groups that share the next snapshot. The rest wait for the view that it gives.
    fn choose(&self, wanted: Wanted) -> Wanted {
        let (mut chosen, mut keys) = (Wanted::new(), BTreeSet::new());
        for (index, tasks) in wanted {
            if chosen.len() == self.groups_max {
                break;
            }
            let group = &self.members[index].group;
            if group.effect != Effect::Append {
                if chosen.is_empty() {
                    return vec![(index, tasks)];
                }
                continue;
            }
            let own =
                || tasks.iter().map(|task| Key::task(group.job(), group.tasks[*task].key.hash()));
            if own().all(|key| !keys.contains(&key)) || mutant!(DuplicateInBatch) {
                keys.extend(own());
                chosen.push((index, tasks));
            }
        }
        chosen
    }

    /// The next snapshot. `first` is the first of the `chosen` groups.
    fn plan(&mut self, view: &View, first: usize, chosen: &Wanted) -> Result<Plan, Need> {
        let member = &self.members[first];
        let operation = match member.group.effect {
            Effect::Append | Effect::AppendAlone | Effect::AppendChecked => Operation::Append,
            Effect::Merge => Operation::Merge,
            Effect::Overwrite { .. } => Operation::Overwrite,
            Effect::Compact => Operation::Compact,
        };
        if let Some(head) = view.head().filter(|_| member.group.effect.has_base())
            && member.checked != Some((head.uuid(), true))
            && !(member.checked.is_some() && mutant!(CheckOnce))
        {
            self.asked = Some((first, head.uuid()));
            return Err(Need(Request::Differences { head: head.clone(), group: first }));
        }
        let (mut records, mut added) = (Vec::new(), Vec::new());
        for (group, tasks) in chosen {
            records.extend(self.members[*group].group.records(tasks, view.id() + 1));
            added.extend(tasks.iter().map(|task| TaskAt { group: *group, task: *task }));
        }
        let change = Change::Tasks { first, tasks: added };
        Ok(Plan { operation, change, state: view.state().clone(), edit: Edit::Insert(records) })
    }
}

impl Intent for Batch {
    type Output = Vec<Verdict>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Vec<Verdict>>, Need> {
        let mut just_missed = false;
        for member in &mut self.members {
            if let FileCheck::JustMissed(task) = member.files {
                (member.files, just_missed) = (FileCheck::Missing(task), true);
            }
        }
        if just_missed {
            return Ok(Decision::LookAgain);
        }
        let wanted = self.give_verdicts(input)?;
        self.check_files(&wanted)?;
        let chosen = self.choose(wanted);
        Ok(match chosen.first() {
            Some((first, _)) => Decision::Publish(self.plan(input.view, *first, &chosen)?),
            None => self
                .members
                .iter()
                .map(|member| member.verdict.clone())
                .collect::<Option<_>>()
                .map_or(Decision::LookAgain, Decision::Done),
        })
    }

    fn hear(&mut self, response: Response) -> Result<(), Fault> {
        match (self.asked.take(), response) {
            (Some((group, head)), Response::Differences(differences)) => {
                let member = &mut self.members[group];
                let conflicts = |difference| member.group.effect.conflicts_with(difference);
                member.checked = Some((head, !differences.into_iter().any(conflicts)));
            }
            (None, Response::Tasks(missing)) => {
                for (group, member) in self.members.iter_mut().enumerate() {
                    if member.files == FileCheck::Checking {
                        let missed = missing.iter().find(|at| at.group == group);
                        member.files =
                            missed.map_or(FileCheck::Present, |at| FileCheck::JustMissed(at.task));
                    }
                }
            }
            (_, other) => return Err(other.fault()),
        }
        Ok(())
    }

    fn take_rejection(&mut self, request: &Request, failure: Failure) -> bool {
        let groups = request.groups();
        self.asked = None;
        match groups.first() {
            _ if mutant!(RejectBatch) => return false,
            None => return false,
            Some(group) if groups.len() == 1 => self.members[*group].verdict = Some(Err(failure)),
            Some(_) => self.groups_max = groups.len() / 2,
        }
        self.members.iter().any(|member| member.verdict.is_none())
    }

    fn is_shareable(&self, known: Option<&View>) -> bool {
        let mut open = self.members.iter().filter(|member| member.verdict.is_none());
        open.all(|member| member.group.offered_above.is_some() || member.group.is_shareable(known))
    }

    fn offer(&mut self) -> Vec<(usize, Group)> {
        let open = self.members.iter_mut().enumerate().filter(|(_, it)| it.verdict.is_none());
        let mut own = Vec::new();
        for (index, member) in open {
            match member.group.offered_above {
                Some(_) => member.verdict = Some(Err(Error::Contended.into())),
                None => own.push((index, member.group.clone())),
            }
        }
        own
    }

    fn duty(&self) -> Duty {
        Duty::WhenDue
    }

    fn fail(self, failure: Failure) -> Vec<Verdict> {
        let verdict = |member: Member| member.verdict.unwrap_or_else(|| Err(failure.clone()));
        self.members.into_iter().map(verdict).collect()
    }
}
