//! Proving that files are garbage. Spec: "Garbage".
//!
//! 1. Take a view, and keep the files that are *settled*: no commit can add them any more.
//! 2. Strike those that the head references, or a snapshot from the floor up, or a tag or branch.
//!    Only the snapshots that [could hold them](crate::holders) are asked.
//! 3. Take another view. Only a rollback can bring back a file that the head lacked, and its target
//!    may have expired before we read it. So start over if there was one.
//!
//! What is left is garbage for ever, so it may be deleted at any later time.
//!
//! Where a catalog swaps, another tool can make any of its snapshots the head. So all of those are asked,
//! in place of steps 2 and 3.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::{Error, Failure};
use crate::files::{File, Guard, Origin, Owner};
use crate::holders::{self, Settled, Spans};
use crate::ids::{JobId, Run, SnapshotId};
use crate::ledger::{Found, Key};
use crate::log::{LogEntry, View};
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need};
use crate::request::{Fault, GcRoot, Request, Response};
use crate::stream::is_passed;
use crate::view::TakeView;

/// Files that may be garbage, and what is known about them beforehand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Suspects {
    /// They were all found before the first view.
    pub(crate) files: Arc<[File]>,
    /// They come from expired snapshots, so those of other writers were committed.
    pub(crate) are_expired: bool,
    /// Leave committed files to expiry, which saves looking for their references.
    pub(crate) spares_winners: bool,
    /// Fences that a dry run would have published.
    pub(crate) assumed: Vec<(JobId, SnapshotId)>,
    /// The lowest snapshot whose files stay, if that is not the floor.
    pub(crate) keep_from: Option<SnapshotId>,
    /// Guards that are being dropped.
    pub(crate) dropped: Vec<Guard>,
    /// Snapshots that a catalog is about to remove. What only they hold is not yet garbage for ever.
    pub(crate) doomed: Vec<SnapshotId>,
}

impl Suspects {
    /// For the files of attempts that lost or were fenced.
    pub(crate) fn losers() -> Self {
        Self { spares_winners: true, ..Self::default() }
    }

    /// `Some(true)` if the file is settled, `Some(false)` if its task may still publish it.
    fn is_settled(&self, file: &File, view: &View, found: &Found<'_>) -> Option<bool> {
        match file.origin {
            _ if self.are_expired && mutant!(TrustExpiredSnapshots) => Some(true),
            // The head may move forward again, to a ledger that lacks what this one has.
            Origin::Task(_) if view.is_adrift && !mutant!(SettleAdrift) => None,
            Origin::Task(owner) => self.is_task_settled(owner, view, found),
            Origin::Slot(slot) => (slot <= view.id() || mutant!(CollectOpenSlots)).then_some(true),
            Origin::Other => self.are_expired.then_some(true),
            Origin::Scratch => None,
        }
    }

    fn is_task_settled(&self, owner: Owner, view: &View, found: &Found<'_>) -> Option<bool> {
        let (job, began) = (owner.run.job, owner.run.began);
        let receipt = found.receipt(job, owner.task);
        let is_winner = receipt.is_some_and(|receipt| receipt.attempt == owner.attempt);
        // A run from above the head belongs to a history that another tool rolled back.
        if began.max(job.bound_of(began)) > view.id() || (is_winner && self.spares_winners) {
            return None;
        }
        let began = if mutant!(IgnoreRunInName) { job.bound } else { began };
        Some(
            receipt.is_some()
                || is_passed(owner, found)
                || found.overwrite(job).is_some()
                || view.state().closes(job, owner.task)
                || view.fences(job, began, found)
                || self.assumed.iter().any(|(fenced, below)| *fenced == job && began < *below),
        )
    }
}

/// What tells a file from all others.
///
/// Our names are unique, and a listing may spell their folder differently from a reference. Other
/// tools use one name in many folders, and their files are only ever found through references.
fn identity(file: &File) -> &str {
    match file.origin {
        Origin::Other => file.path.as_str(),
        _ if mutant!(CompareFolders) => file.path.as_str(),
        _ => file.path.name(),
    }
}

/// The suspects, as one view judges them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Judged {
    pub(crate) settled: Vec<Settled>,
    /// The files that their task may still publish.
    pub(crate) open: Vec<File>,
}

impl Intent for Suspects {
    type Output = Result<Judged, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let keys = self.files.iter().filter_map(|file| match file.origin {
            Origin::Task(owner @ Owner { run: Run { job, .. }, .. }) => {
                let whole = if job.is_stream() { Key::stream(job) } else { Key::overwrite(job) };
                Some([Key::of_file(owner), Key::abort(job), whole])
            }
            _ => None,
        });
        let found = input.view.state().ledger.find(keys.flatten(), input.nodes)?;
        let mut judged = Judged::default();
        for file in self.files.iter() {
            let committed = match file.origin {
                Origin::Task(Owner { run, .. }) if run.job.is_stream() => {
                    let delay = |max| if mutant!(IgnoreDelay) { 1 } else { max };
                    found.stream(run.job).map(|it| run.began.saturating_add(delay(it.delay.max())))
                }
                Origin::Task(Owner { run, task, .. }) => {
                    // Only receipts from below the floor are dropped, and any id there will do.
                    let is_dropped =
                        found.is_forgotten(run.job) || input.view.state().closes(run.job, task);
                    let dropped = (is_dropped && !mutant!(IgnoreDroppedReceipt)).then_some(1);
                    found.receipt(run.job, task).map(|it| it.snapshot).or(dropped)
                }
                _ => None,
            };
            match self.is_settled(file, input.view, &found) {
                Some(true) => judged.settled.push(Settled { file: file.clone(), committed }),
                Some(false) => judged.open.push(file.clone()),
                None => {}
            }
        }
        Ok(Decision::Done(Ok(judged)))
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}

/// Finds the garbage among suspects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Prove {
    search: GarbageSearch,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct GarbageSearch {
    suspects: Suspects,
    /// Its known view is the one that the garbage was judged on.
    context: Context,
    rounds: u16,
    garbage: Vec<Settled>,
    /// The snapshots below the head that have yet to be asked.
    spans: Spans,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Judging(Box<Decide<Suspects>>),
    AskingHead(LogEntry),
    /// A part of the first span.
    AskingSpan(GcRoot),
    /// The last snapshot of a span, with the one above it. It is asked for all that it holds.
    ReadingEnd(SnapshotId),
    AskingEnd(LogEntry),
    AskingOutside,
    AskingCatalog,
    Rechecking(TakeView),
}

type Stepped = Step<Prove, Outcome<Result<Vec<File>, Failure>>>;

impl Prove {
    pub(crate) fn new(suspects: Suspects, context: Context) -> Self {
        let (garbage, spans) = Default::default();
        GarbageSearch { suspects, context, rounds: 0, garbage, spans }.judge()
    }
}

impl GarbageSearch {
    fn at(self, phase: Phase) -> Stepped {
        Step::Continue(Prove { search: self, phase })
    }

    fn judge(mut self) -> Prove {
        (self.garbage, self.spans) = Default::default();
        let judge = Decide::fresh(self.suspects.clone(), self.context.clone());
        Prove { search: self, phase: Phase::Judging(Box::new(judge)) }
    }

    fn start_over(mut self, rounds_max: u16, otherwise: Error) -> Stepped {
        self.rounds += 1;
        if self.rounds > rounds_max {
            return self.context.end(Err(otherwise.into()), false);
        }
        Step::Continue(self.judge())
    }

    fn view(&self) -> View {
        self.context.known.clone().unwrap_or_default()
    }

    fn end(self) -> Stepped {
        let files = self.garbage.into_iter().map(|settled| settled.file).collect();
        self.context.end(Ok(files), false)
    }

    fn struck(mut self, held: &[File]) -> Self {
        let held: BTreeSet<_> = held.iter().map(identity).collect();
        self.garbage.retain(|settled| !held.contains(identity(&settled.file)));
        self
    }

    fn ask_head(self) -> Stepped {
        match self.view().head {
            _ if self.garbage.is_empty() => self.end(),
            _ if self.context.swaps() && !mutant!(AskLineageAlone) => self.at(Phase::AskingCatalog),
            Some(_) if mutant!(HeadById) => {
                let head = self.view().id();
                self.plan().at(Phase::AskingSpan(GcRoot::Retained(head..=head)))
            }
            Some(head) => self.at(Phase::AskingHead(head)),
            None => self.ask_next(),
        }
    }

    fn plan(mut self) -> Self {
        let view = self.view();
        let kept = self.suspects.keep_from.unwrap_or(view.state().floor);
        self.spans = holders::spans(&self.garbage, &view, kept);
        self
    }

    fn ask_next(mut self) -> Stepped {
        if self.garbage.is_empty() {
            return self.end();
        }
        let view = self.view();
        let Some(span) = self.spans.pop_front().filter(|span| *span.start() < view.id()) else {
            return if mutant!(IgnoreTags) {
                self.recheck()
            } else {
                self.at(Phase::AskingOutside)
            };
        };
        let ((from, to), floor) = (span.into_inner(), view.state().floor);
        let (root, last) = match view.pending_at(from).filter(|_| !mutant!(IgnorePending)) {
            Some(pending) => (GcRoot::Entry(pending.clone()), from),
            None if from == to => return self.at(Phase::ReadingEnd(to)),
            None => {
                let span_max = SnapshotId::from(self.context.limits.span_max).max(1);
                let last = (to.min(view.id()) - 1).min(view.backfilled().max(from));
                let last = last.min(from.saturating_add(span_max - 1));
                match last.min(floor.saturating_sub(1)) {
                    expired if from < floor => (GcRoot::Expired(from..=expired), expired),
                    _ => (GcRoot::Retained(from..=last), last),
                }
            }
        };
        if last < to {
            self.spans.push_front(last + 1..=to);
        }
        self.at(Phase::AskingSpan(root))
    }

    fn end_read(self, id: SnapshotId, answers: (Response, Response)) -> Stepped {
        let view = self.view();
        match answers {
            (Response::Entry(Some(entry)), Response::Entry(above))
                if holders::is_real(&entry, view.pending_at(id + 1).or(above.as_ref())) =>
            {
                self.at(Phase::AskingEnd(entry))
            }
            _ => self.ask_all_from(id),
        }
    }

    /// For a span whose end cannot be relied on. What that snapshot held may be in any later one.
    fn ask_all_from(mut self, id: SnapshotId) -> Stepped {
        self.spans = [id..=self.view().id()].into();
        self.ask_next()
    }

    fn recheck(self) -> Stepped {
        if self.garbage.is_empty() || mutant!(NoEpochRecheck) {
            return self.end();
        }
        let view = self.context.take_view();
        self.at(Phase::Rechecking(view))
    }

    fn rechecked(mut self, view: View) -> Stepped {
        let is_same_epoch = view.state().epoch == self.view().state().epoch;
        self.context.known = Some(view);
        if is_same_epoch {
            self.end()
        } else {
            let rounds_max = self.context.limits.rounds_max;
            self.start_over(rounds_max, Error::Contended)
        }
    }
}

impl Procedure for Prove {
    type Output = Outcome<Result<Vec<File>, Failure>>;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::Judging(judge) => judge.request(),
            Phase::AskingHead(entry) | Phase::AskingEnd(entry) => {
                Request::References(GcRoot::Entry(entry.clone()))
            }
            Phase::AskingSpan(root) => Request::References(root.clone()),
            Phase::ReadingEnd(id) => {
                Request::Both(Box::new((Request::Read(*id), Request::Read(id + 1))))
            }
            Phase::AskingOutside => {
                Request::References(GcRoot::Outside(self.search.suspects.dropped.clone()))
            }
            Phase::AskingCatalog => {
                Request::References(GcRoot::Catalog(self.search.suspects.doomed.clone()))
            }
            Phase::Rechecking(view) => view.request(),
        }
    }

    fn resume(self, response: Response) -> Stepped {
        let Self { mut search, phase } = self;
        match (phase, response) {
            (Phase::Judging(judge), response) => match judge.resume(response) {
                Step::Continue(judge) => search.at(Phase::Judging(Box::new(judge))),
                Step::Done(outcome) => match search.context.absorb(outcome) {
                    Ok(judged) => GarbageSearch { garbage: judged.settled, ..search }.ask_head(),
                    Err(failure) => search.context.end(Err(failure), false),
                },
            },
            (Phase::AskingHead(_), Response::Files(held)) => search.struck(&held).plan().ask_next(),
            (Phase::AskingSpan(_) | Phase::AskingEnd(_), Response::Files(held)) => {
                search.struck(&held).ask_next()
            }
            (Phase::AskingOutside, Response::Files(held)) => search.struck(&held).recheck(),
            (Phase::AskingCatalog, Response::Files(held)) => search.struck(&held).end(),
            (Phase::ReadingEnd(id), Response::Both(answers)) => search.end_read(id, *answers),
            (Phase::AskingEnd(entry), Response::Failed(Fault::Vanished)) => {
                search.ask_all_from(entry.id())
            }
            (
                Phase::AskingHead(_)
                | Phase::AskingSpan(_)
                | Phase::AskingOutside
                | Phase::AskingCatalog,
                Response::Failed(Fault::Vanished),
            ) => {
                // Expiry has passed it, or else the table is damaged and nothing is deleted.
                let rounds_max = search.context.limits.faults_max;
                search.start_over(rounds_max, Error::Storage(Fault::Vanished))
            }
            (Phase::Rechecking(view), response) => match view.resume(response) {
                Step::Continue(view) => search.at(Phase::Rechecking(view)),
                Step::Done(Ok(view)) => search.rechecked(view),
                Step::Done(Err(error)) => search.context.end(Err(error.into()), false),
            },
            (_, other) => search.context.end(Err(other.fault().into()), false),
        }
    }
}
