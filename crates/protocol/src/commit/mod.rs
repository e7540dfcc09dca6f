//! Committing tasks exactly once. Spec: "Commit".
//!
//! A batch holds groups. The tasks of one group reach the table in one snapshot or not at all, and
//! each group gets a verdict of its own. On every view, each open group is judged in this order:
//!
//! 1. Tasks with a receipt are done; other content under their key is an error. If all are done,
//!    acknowledge. A stream's batch is judged [by its ranges](crate::stream) instead.
//! 2. The ledger must reach back to the bound, the run must not be closed or fenced, the head must
//!    not be below the bound, and the job must not have overwritten or been forgotten.
//! 3. Files from another process must exist, and the head must not conflict with the group's base.
//! 4. Publish the remaining tasks, together with those of the other groups.
//!
//! If the format rejects a snapshot, it is tried with half as many groups, until the group at fault
//! is alone. Only that one fails.

mod group;

use std::collections::BTreeSet;

use self::group::Due;
pub use self::group::{Acknowledgement, Effect, Group, Payload, Task, Verdict};
use crate::coordinator::Duty;
use crate::error::{Error, Failure};
use crate::ids::Uuid;
use crate::ledger::{Edit, Found, Key};
use crate::log::{Operation, View};
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::{Change, Fault, Request, Response, TaskAt};
use crate::share::Sharing;
use crate::stream::{Marks, Moves};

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
        let batch = Batch { members, asked: None, marks: Marks::default(), groups_max: usize::MAX };
        Self::eager(batch, context, promised, sharing)
    }
}

/// The intent of a [`Commit`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Batch {
    members: Vec<Member>,
    /// The group and head of the pending [`Request::Differences`].
    asked: Option<(usize, Uuid)>,
    marks: Marks,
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

    fn judge(&self, due: Due, view: &View, found: &Found<'_>) -> Finding {
        let wanted = match due {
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

/// Groups by index, each with the tasks that it wants published.
type Wanted = Vec<(usize, Vec<usize>)>;

impl Batch {
    /// Gives a verdict to each group that the view decides, and returns the others.
    fn give_verdicts(
        &mut self,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
    ) -> Result<Wanted, Need> {
        let (mut findings, mut moving) = (Vec::new(), BTreeSet::new());
        for (index, member) in self.members.iter().enumerate().filter(|it| it.1.verdict.is_none()) {
            let group = &member.group;
            let due = match &group.advance {
                None => group.unreceipted(found),
                Some(advance) => advance
                    .is_due(group.job(), input, found, &mut self.marks, &mut moving)?
                    .map(|is_due| is_due.then(|| (0..group.tasks.len()).collect())),
            };
            findings.push((index, member.judge(due, input.view, found)));
        }
        let (mut wanted, mut claimed, mut has_published) = (Vec::new(), BTreeSet::new(), false);
        for (index, finding) in findings {
            let member = &mut self.members[index];
            let verdict = match finding {
                Finding::Wanted(tasks) => {
                    wanted.push((index, tasks));
                    continue;
                }
                Finding::Done => Ok(member.group.acknowledge(input, found, &mut claimed)),
                Finding::Refused(error) => Err(member.group.refusal(error, input, found)),
            };
            has_published |= verdict.as_ref().is_ok_and(|done| done.published.is_some());
            member.verdict = input.is_fresh.then_some(verdict);
        }
        if input.is_fresh && has_published {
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
    fn choose(&self, wanted: Wanted, moves: &mut Moves<'_>) -> Wanted {
        let (mut chosen, mut keys) = (Wanted::new(), BTreeSet::new());
        for (index, tasks) in wanted {
            let group = &self.members[index].group;
            let is_alone = group.effect != Effect::Append;
            if chosen.len() == self.groups_max || (is_alone && !chosen.is_empty()) {
                continue;
            }
            let own =
                || tasks.iter().map(|task| Key::task(group.job(), group.tasks[*task].key.hash()));
            let joins = match group.advance.as_ref().zip(group.tasks.first()) {
                Some((advance, task)) => moves.add(group.job(), advance, task),
                None => own().all(|key| !keys.contains(&key)) || mutant!(DuplicateInBatch),
            };
            if joins {
                keys.extend(own());
                chosen.push((index, tasks));
                if is_alone {
                    break;
                }
            }
        }
        chosen
    }

    /// The next snapshot, unless no group can be in it.
    fn plan(
        &mut self,
        wanted: Wanted,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
    ) -> Result<Option<Plan>, Need> {
        let view = input.view;
        let mut moves = Moves::new(view, found);
        let chosen = self.choose(wanted, &mut moves);
        let Some(&(first, _)) = chosen.first() else { return Ok(None) };
        for group in chosen.iter().map(|(index, _)| &self.members[*index].group) {
            if let Some(advance) = &group.advance {
                self.marks.require(&advance.stream, group.run.began, input, found)?;
            }
        }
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
        let (mut records, mut added) = (moves.into_records(), Vec::new());
        for (group, tasks) in &chosen {
            records.extend(self.members[*group].group.records(tasks, view.id() + 1));
            added.extend(tasks.iter().map(|task| TaskAt { group: *group, task: *task }));
        }
        let change = Change::Tasks { first, tasks: added };
        Ok(Some(Plan {
            operation,
            change,
            state: view.state().clone(),
            edit: Edit::Insert(records),
        }))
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
        let open = self.members.iter().filter(|member| member.verdict.is_none());
        let keys = open.flat_map(|member| member.group.keys());
        let found = input.view.state().ledger.find(keys, input.nodes)?;
        let wanted = self.give_verdicts(input, &found)?;
        self.check_files(&wanted)?;
        Ok(match self.plan(wanted, input, &found)? {
            Some(plan) => Decision::Publish(plan),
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
            (_, other) => return self.marks.hear(other),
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
