//! Expiring snapshots. Spec: "Expire".
//!
//! 1. Publish the new floor, held back by consumers. From then on no rollback goes below it.
//! 2. Gather the files of the snapshots below the floor, of guards that are no longer needed, and
//!    of lists that earlier expiries saved. Prove which of them are garbage, and save that list.
//! 3. Make a checkpoint at the floor. Then delete the snapshots below it upward, each after the one
//!    before is known to be gone, and trim what the log kept about them.
//! 4. Delete the guards, the garbage, and last the lists.
//!
//! Steps 2 to 4 depend on nothing but the floor, so any later expiry completes them. On a full disk
//! no record is dropped, and the garbage goes before step 3 and is not saved.
//!
//! Where a catalog swaps, step 3 is one request. Another tool may have gone back to one of the snapshots
//! just before it, so the garbage is then proven again.

use std::collections::{BTreeSet, VecDeque};

use crate::coordinator::Duty;
use crate::error::Failure;
use crate::files::{File, Guard, Origin};
use crate::forget::Dropped;
use crate::garbage::{Prove, Suspects};
use crate::ids::SnapshotId;
use crate::ledger::Edit;
use crate::log::{Operation, State, View};
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::{Change, Fault, GcRoot, Request, Response, RetentionLimits};
use crate::storage::Path;
use crate::sweep::{Mode, Swept, paths};

/// What to expire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Expiry {
    /// The lowest snapshot to keep. With 0, only unfinished expiries are completed.
    pub floor: SnapshotId,
    /// Whether to drop the receipts below the floor, after which their jobs fail closed.
    pub forgets: bool,
    /// The jobs that have no record above this snapshot are forgotten, as far as it has expired.
    pub idle: SnapshotId,
    /// Whether the store may be too full to take a list of garbage or a checkpoint.
    pub is_full: bool,
    /// Whether to change anything.
    pub mode: Mode,
}

impl Expiry {
    /// Expires the snapshots below `floor`, and forgets no job.
    pub fn below(floor: SnapshotId, mode: Mode) -> Self {
        Self { floor, forgets: false, idle: 0, is_full: false, mode }
    }
}

/// What an expiry deleted, or what a dry run would delete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expired {
    /// The snapshot that raised the floor, if this call made one.
    pub published: Option<SnapshotId>,
    /// The snapshot that a consumer has yet to read, if that kept more than was asked for.
    pub held_at: Option<SnapshotId>,
    /// The snapshots.
    pub snapshots: Vec<SnapshotId>,
    /// The other files.
    pub files: Swept,
    /// How many idle jobs it forgot.
    pub forgotten: usize,
}

/// Step 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RaiseFloor {
    expiry: Expiry,
    grace: SnapshotId,
    /// How many jobs its last plan forgot.
    forgotten: usize,
}

/// The floor that stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Raised {
    floor: SnapshotId,
    published: Option<SnapshotId>,
    forgotten: usize,
}

impl RaiseFloor {
    pub(crate) fn start(expiry: Expiry, context: Context) -> Decide<Self> {
        Decide::fresh(Self { expiry, grace: context.limits.grace.into(), forgotten: 0 }, context)
    }
}

impl Intent for RaiseFloor {
    type Output = Result<Raised, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let (view, state, expiry) = (input.view, input.view.state(), &mut self.expiry);
        expiry.floor = expiry.floor.min(view.id());
        let floor = expiry.floor.max(state.floor);
        let expired = floor.saturating_sub(1);
        let since = if expiry.forgets { expired } else { 0 };
        let idle = if mutant!(ForgetRetained) { expiry.idle } else { expiry.idle.min(expired) };
        // Dropping records rewrites their nodes, for which a full disk has no room.
        let reach = if expiry.is_full { 0 } else { expired.saturating_sub(self.grace) };
        let horizon = state.horizon.max(reach);
        let dropped = match expiry.forgets || expiry.is_full {
            true => Dropped::default(),
            false => Dropped::find(view, horizon, idle, input.nodes)?,
        };
        let is_done =
            state.floor == floor && state.ledger.since() >= since && dropped.jobs.is_empty();
        if !is_done || input.published().is_none() {
            self.forgotten = dropped.jobs.len();
        }
        if is_done || expiry.mode == Mode::DryRun || mutant!(ExpireWithoutCommit) {
            let (published, forgotten) = (input.published(), self.forgotten);
            return Ok(Decision::Done(Ok(Raised { floor, published, forgotten })));
        }
        Ok(Decision::Publish(Plan {
            operation: Operation::Expire,
            change: Change::None,
            state: State { floor, horizon, ..state.clone() },
            edit: if expiry.forgets {
                Edit::Forget(since)
            } else {
                dropped.into_edit(view.id() + 1)
            },
        }))
    }

    fn duty(&self) -> Duty {
        // The store must keep an entry that names the coordinator.
        let is_spared = self.expiry.mode == Mode::DryRun || mutant!(ExpirePastBackfill);
        if is_spared { Duty::None } else { Duty::Always }
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}

/// Expires snapshots, and removes the files that only they reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expire {
    work: Work,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Work {
    /// Once published, its floor is the lowest snapshot that stays.
    expiry: Expiry,
    context: Context,
    /// Once the floor is published, its guards are those to drop.
    retention: RetentionLimits,
    lists: Vec<Path>,
    expired: Expired,
    /// Whether a catalog has removed the snapshots.
    is_removed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    ReadingRetentionLimits,
    Publishing(Box<Decide<RaiseFloor>>),
    Listing,
    /// Each request adds suspects.
    Gathering(VecDeque<Request>, BTreeSet<File>),
    Proving(Box<Prove>),
    Saving(Vec<File>),
    Removing(Vec<File>),
    /// Each request is sent once the one before it has succeeded.
    Deleting(VecDeque<Request>),
}

type Stepped = Step<Expire, Outcome<Result<Expired, Failure>>>;

impl Expire {
    /// Carries out `expiry`.
    pub fn new(expiry: Expiry, context: Context) -> Self {
        let (retention, lists, expired, is_removed) = Default::default();
        let work = Work { expiry, context, retention, lists, expired, is_removed };
        Self { work, phase: Phase::ReadingRetentionLimits }
    }
}

impl Work {
    fn at(self, phase: Phase) -> Stepped {
        Step::Continue(Expire { work: self, phase })
    }

    fn fail(self, failure: Failure) -> Stepped {
        self.context.end(Err(failure), false)
    }

    fn end(self) -> Stepped {
        let wants_hint = self.expired.published.is_some();
        self.context.end(Ok(self.expired), wants_hint)
    }

    fn limited(mut self, retention: RetentionLimits) -> Stepped {
        self.retention = retention;
        self.limit(self.expiry.floor);
        let publish = RaiseFloor::start(self.expiry, self.context.clone());
        self.at(Phase::Publishing(Box::new(publish)))
    }

    fn limit(&mut self, floor: SnapshotId) {
        let held_at = self.retention.consumer.filter(|next| *next < floor);
        self.expired.held_at = held_at.or(self.expired.held_at);
        self.expiry.floor = held_at.unwrap_or(floor);
    }

    fn published(mut self, raised: Raised) -> Stepped {
        (self.expired.published, self.expired.forgotten) = (raised.published, raised.forgotten);
        self.limit(raised.floor);
        // A guard protects files from the deletes below its rollback, which all go now.
        // On a full disk they outlast the garbage, so the guards stay too.
        self.retention
            .guards
            .retain(|guard| guard.slot <= self.expiry.floor && !self.expiry.is_full);
        self.at(Phase::Listing)
    }

    fn listed(mut self, mut ids: Vec<SnapshotId>) -> Stepped {
        let spans = ids.chunks(self.span()).filter_map(|ids| Some(*ids.first()?..=*ids.last()?));
        let mut requests: VecDeque<_> =
            spans.map(GcRoot::Expired).map(Request::References).collect();
        // A dry run does not backfill, and counts what the real one would find on the store.
        let known = self.context.known.as_ref().filter(|_| self.expiry.mode == Mode::DryRun);
        for entry in known.map_or(&[][..], View::pending) {
            if entry.id() < self.expiry.floor && !ids.contains(&entry.id()) {
                ids.push(entry.id());
                requests.push_back(Request::References(GcRoot::Entry(entry.clone())));
            }
        }
        if !self.retention.guards.is_empty() {
            requests.push_back(Request::References(GcRoot::Guards(self.retention.guards.clone())));
        }
        // Last, because another expiry saves its list before it deletes what we failed to read.
        requests.push_back(Request::ReadGarbage);
        self.expired.snapshots = ids;
        self.at(Phase::Gathering(requests, BTreeSet::new()))
    }

    fn span(&self) -> usize {
        (self.context.limits.span_max as usize).max(1)
    }

    fn gathered(self, files: BTreeSet<File>) -> Stepped {
        if files.is_empty() {
            return self.saved(Vec::new());
        }
        let suspects = Suspects {
            files: files.into_iter().collect(),
            are_expired: true,
            keep_from: Some(self.expiry.floor),
            dropped: self.retention.guards.clone(),
            doomed: if self.is_removal_due() { self.expired.snapshots.clone() } else { Vec::new() },
            ..Suspects::default()
        };
        let prove = Prove::new(suspects, self.context.clone());
        self.at(Phase::Proving(Box::new(prove)))
    }

    fn is_removal_due(&self) -> bool {
        self.context.swaps() && !self.is_removed && !self.expired.snapshots.is_empty()
    }

    fn proven(self, garbage: Vec<File>) -> Stepped {
        let is_unsaved = self.expiry.is_full || self.expiry.mode == Mode::DryRun || self.is_removed;
        if garbage.is_empty() || is_unsaved {
            self.saved(garbage)
        } else {
            self.at(Phase::Saving(garbage))
        }
    }

    fn saved(self, garbage: Vec<File>) -> Stepped {
        if self.is_removal_due() && self.expiry.mode == Mode::Delete {
            self.at(Phase::Removing(garbage))
        } else {
            self.delete(&garbage)
        }
    }

    fn delete(mut self, garbage: &[File]) -> Stepped {
        self.expired.files = paths(garbage);
        let mut entries: Vec<_> =
            self.expired.snapshots.iter().copied().map(Request::DeleteEntry).collect();
        if mutant!(DescendingDeletes) {
            entries.reverse();
        }
        let deletes = |files: &[Path]| {
            Vec::from_iter(files.chunks(self.span()).map(|it| Request::DeleteFiles(it.to_vec())))
        };
        let (mut requests, mut last) = (VecDeque::new(), Vec::new());
        if self.expiry.is_full {
            // Our metadata goes last. If this is interrupted, it leads the next expiry to the rest.
            let (metadata, rest): (Vec<_>, Vec<_>) =
                garbage.iter().cloned().partition(|file| matches!(file.origin, Origin::Slot(_)));
            requests.extend([rest, metadata].iter().flat_map(|files| deletes(&paths(files))));
        } else {
            last = deletes(&self.expired.files);
        }
        last.extend(deletes(&self.lists));
        if !self.context.swaps() && (!entries.is_empty() || !self.lists.is_empty()) {
            // Other tools fail on a hint that names a deleted snapshot.
            let latest = self.context.known.as_ref().map(View::backfilled);
            requests.extend(latest.map(Request::HintLatest));
            if !entries.is_empty() && !mutant!(NoCheckpoint) {
                requests.push_back(Request::Checkpoint(self.expiry.floor));
            }
            requests.extend(entries);
            let earliest = self.expiry.floor.max(1);
            requests.extend([Request::HintEarliest(earliest), Request::TrimLog(earliest)]);
        }
        let guards: Vec<Guard> = std::mem::take(&mut self.retention.guards);
        requests.extend(guards.into_iter().map(Request::DeleteGuard));
        requests.extend(last);
        if self.expiry.mode == Mode::DryRun { self.end() } else { self.deleting(requests) }
    }

    fn deleting(self, requests: VecDeque<Request>) -> Stepped {
        if requests.is_empty() { self.end() } else { self.at(Phase::Deleting(requests)) }
    }
}

impl Procedure for Expire {
    type Output = Outcome<Result<Expired, Failure>>;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::ReadingRetentionLimits => Request::ReadRetentionLimits,
            Phase::Publishing(publish) => publish.request(),
            Phase::Listing => Request::ListBelow(self.work.expiry.floor),
            Phase::Gathering(requests, _) | Phase::Deleting(requests) => requests[0].clone(),
            Phase::Proving(prove) => prove.request(),
            Phase::Saving(garbage) => Request::SaveGarbage(garbage.as_slice().into()),
            Phase::Removing(_) => Request::Remove(self.work.expired.snapshots.clone()),
        }
    }

    fn resume(self, response: Response) -> Stepped {
        let Self { mut work, phase } = self;
        match (phase, response) {
            (Phase::ReadingRetentionLimits, Response::RetentionLimits(retention)) => {
                work.limited(retention)
            }
            (Phase::Publishing(publish), response) => match publish.resume(response) {
                Step::Continue(publish) => work.at(Phase::Publishing(Box::new(publish))),
                Step::Done(outcome) => match work.context.absorb(outcome) {
                    Ok(raised) => work.published(raised),
                    Err(failure) => work.fail(failure),
                },
            },
            (Phase::Listing, Response::Ids(ids)) => work.listed(ids),
            (Phase::Gathering(mut requests, mut files), Response::Files(more))
                if requests.len() > 1 =>
            {
                requests.pop_front();
                files.extend(more);
                work.at(Phase::Gathering(requests, files))
            }
            (Phase::Gathering(_, mut files), Response::Garbage { lists, files: more }) => {
                files.extend(more);
                Work { lists, ..work }.gathered(files)
            }
            (Phase::Proving(prove), response) => match prove.resume(response) {
                Step::Continue(prove) => work.at(Phase::Proving(Box::new(prove))),
                Step::Done(outcome) => match work.context.absorb(outcome) {
                    Ok(garbage) => work.proven(garbage),
                    Err(failure) => work.fail(failure),
                },
            },
            (Phase::Saving(garbage), Response::Saved(list)) => {
                work.lists.push(list);
                work.saved(garbage)
            }
            (Phase::Removing(garbage), Response::Done) if mutant!(ProveOnce) => {
                work.delete(&garbage)
            }
            (Phase::Removing(garbage), Response::Done) => {
                Work { is_removed: true, ..work }.gathered(garbage.into_iter().collect())
            }
            (Phase::Deleting(mut requests), Response::Done) => {
                requests.pop_front();
                work.deleting(requests)
            }
            // Another expiry has passed the floor, or the log is damaged. Either way it stays.
            (Phase::Deleting(mut requests), Response::Failed(Fault::Vanished))
                if matches!(requests[0], Request::Checkpoint(_)) =>
            {
                work.expired.snapshots.clear();
                requests.retain(|request| matches!(request, Request::DeleteFiles(_)));
                work.deleting(requests)
            }
            (_, other) => work.fail(other.fault().into()),
        }
    }
}
