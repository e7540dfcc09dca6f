//! Rolling back, as a commit. Spec: "Rollback".
//!
//! 1. Read the target, and scan from it for its ledger.
//! 2. On each view, refuse if the floor has passed anything that was read: it may not be real.
//! 3. Publish the target's files and ledger, with the head's floor and coordinator, and
//!    the new id as the epoch.

use crate::coordinator::Duty;
use crate::error::{Error, Failure, Puts};
use crate::ids::SnapshotId;
use crate::ledger::Edit;
use crate::log::{Operation, State};
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::{Change, Fault, Request, Response};
use crate::scan::{Scan, Scanned};

/// Restores a snapshot as a new one, whose id it ends with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rollback(Phase);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Reading { id: SnapshotId, context: Context },
    Scanning { id: SnapshotId, context: Context, scan: Scan },
    Publishing(Box<Decide<Restore>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Restore {
    id: SnapshotId,
    /// The target with its state, unless it was absent.
    target: Option<Scanned>,
    /// Whether an absent target was read again: it may have been backfilled before the view.
    is_reread: bool,
}

impl Restore {
    /// How the call ends if one of its puts may have been stored, unless it provably was not.
    fn after_put(&self, input: &DecisionInput<'_>) -> Option<Result<SnapshotId, Failure>> {
        let (first, state) = (*input.sent.first()?, input.view.state());
        let is_sent = input.sent.contains(&state.epoch) || mutant!(CountedEpoch);
        if is_sent && state.restored == self.id {
            return Some(Ok(state.epoch));
        }
        // Ours may lie below a later rollback, and a second one would undo what followed.
        let is_hidden = state.epoch.max(state.ledger.since()) >= first;
        is_hidden.then_some(Err(Failure::new(Error::Conflict, Puts::Open)))
    }

    fn plan(&self, input: &DecisionInput<'_>) -> Result<Plan, Error> {
        let (id, head, state) = (self.id, input.view.id(), input.view.state());
        if id > head || (id == 0 && self.target.is_none()) {
            return Err(Error::NoSuchSnapshot { id });
        }
        let Some((target, entry)) = self.target.as_ref().and_then(|it| Some((it, it.view.head()?)))
        else {
            return Err(Error::SnapshotExpired { id });
        };
        if id < state.floor {
            return Err(Error::SnapshotExpired { id });
        }
        if target.bottom < state.floor && !mutant!(RollbackBelowFloor) {
            return Err(Error::ReceiptsExpired { id });
        }
        let source = if mutant!(RollbackKeepsLedger) { state } else { target.view.state() };
        let epoch = if mutant!(CountedEpoch) { state.epoch + 1 } else { head + 1 };
        Ok(Plan {
            operation: Operation::Rollback,
            change: Change::Restore(entry.clone()),
            state: State { epoch, restored: id, ledger: source.ledger.clone(), ..state.clone() },
            edit: Edit::Keep,
        })
    }
}

impl Intent for Restore {
    type Output = Result<SnapshotId, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        if let Some(end) = self.after_put(input) {
            return Ok(Decision::Done(end));
        }
        if let Some(pending) = input.view.pending_at(self.id) {
            self.target = Scanned::of(pending);
        }
        let is_retained = (input.view.state().floor.max(1)..=input.view.id()).contains(&self.id);
        if self.target.is_none() && is_retained && !self.is_reread {
            return Err(Need(Request::Read(self.id)));
        }
        let refuse = |error| Decision::Done(Err(input.failure(error)));
        Ok(self.plan(input).map_or_else(refuse, Decision::Publish))
    }

    fn hear(&mut self, response: Response) -> Result<(), Fault> {
        let Response::Entry(read) = response else { return Err(response.fault()) };
        self.is_reread = true;
        self.target = read.as_ref().and_then(Scanned::of);
        Ok(())
    }

    fn duty(&self) -> Duty {
        Duty::WhenDue
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}

impl Rollback {
    /// Rolls back to snapshot `id`.
    pub fn new(id: SnapshotId, context: Context) -> Self {
        Self(Phase::Reading { id, context })
    }
}

impl Procedure for Rollback {
    type Output = Outcome<Result<SnapshotId, Failure>>;

    fn request(&self) -> Request {
        match &self.0 {
            Phase::Reading { id, context } if context.swaps() => Request::Load(Some(*id)),
            Phase::Reading { id, .. } => Request::Read(*id),
            Phase::Scanning { scan, .. } => scan.request(),
            Phase::Publishing(restore) => restore.request(),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        let publishing = |restore| Self(Phase::Publishing(Box::new(restore)));
        let (id, context, scanning) = match (self.0, response) {
            (Phase::Reading { id, context }, Response::Entry(Some(target))) => {
                (id, context, Scan::start(target, None).map(|scan| scan, |found| found.map(Some)))
            }
            (Phase::Reading { id, context }, Response::Entry(None)) => {
                (id, context, Step::Done(Ok(None)))
            }
            (Phase::Reading { id, context }, Response::Ancestry(ancestry)) => {
                (id, context, Step::Done(Ok(ancestry.scanned())))
            }
            (Phase::Reading { id, context }, other) => {
                (id, context, Step::Done(Err(other.fault())))
            }
            (Phase::Scanning { id, context, scan }, response) => {
                (id, context, scan.resume(response).map(|scan| scan, |found| found.map(Some)))
            }
            (Phase::Publishing(restore), response) => {
                return restore.resume(response).map(publishing, |outcome| outcome);
            }
        };
        match scanning {
            Step::Continue(scan) => Step::Continue(Self(Phase::Scanning { id, context, scan })),
            Step::Done(Ok(target)) => {
                let restore = Restore { id, target, is_reread: context.swaps() };
                Step::Continue(publishing(Decide::fresh(restore, context)))
            }
            Step::Done(Err(fault)) => context.end(Err(fault.into()), false),
        }
    }
}
