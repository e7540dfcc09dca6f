//! The shape that all procedures share.

use std::fmt::Debug;
use std::hash::Hash;

use crate::ids::BranchId;
use crate::log::View;
use crate::request::{Fault, Pause, Request, Response};
use crate::swap::CommitPoint;
use crate::view::TakeView;

/// A state machine that always waits for the answer to exactly one request.
pub trait Procedure: Clone + Eq + Hash + Debug {
    /// What it ends with.
    type Output;

    /// The request that it waits for. Asking twice is harmless.
    fn request(&self) -> Request;

    /// Hands it the answer to that request.
    fn resume(self, response: Response) -> Step<Self, Self::Output>;
}

/// What became of a procedure after one answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Step<P, T> {
    /// It has another request.
    Continue(P),
    /// It has ended.
    Done(T),
}

impl<P, T> Step<P, T> {
    /// Wraps a running procedure with `running`, and an ended one's output with `ended`.
    pub fn map<Q, U>(self, running: impl FnOnce(P) -> Q, ended: impl FnOnce(T) -> U) -> Step<Q, U> {
        match self {
            Self::Continue(next) => Step::Continue(running(next)),
            Self::Done(output) => Step::Done(ended(output)),
        }
    }
}

/// The bounds on every loop, and the shape of the ledger's tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// How often a view, or a search for garbage, starts over.
    pub rounds_max: u16,
    /// How many races one call may lose.
    pub losses_max: u16,
    /// How many failed or unanswered requests one call puts up with in a row.
    pub faults_max: u16,
    /// How often one merge is computed.
    pub recomputes_max: u16,
    /// How often one compaction is planned.
    pub plans_max: u16,
    /// How many records a stamp holds before they spill.
    pub inline_max: u16,
    /// How many records a spilled node holds.
    pub records_max: u16,
    /// How many children a spilled node has.
    pub children_max: u16,
    /// How many expired snapshots lie above the horizon, for a one-off job that is a little late.
    pub grace: u16,
    /// How many entries or files one request covers.
    pub span_max: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            rounds_max: 100,
            losses_max: 2000,
            faults_max: 8,
            recomputes_max: 32,
            plans_max: 8,
            inline_max: 16,
            records_max: 1024,
            children_max: 8,
            grace: 32,
            span_max: 100_000,
        }
    }
}

/// What a procedure needs from its driver before it starts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    /// The branch that it works on.
    pub branch_id: BranchId,
    /// How its table commits.
    pub commit_point: CommitPoint,
    /// Random, and new for each procedure. Its uuids and tokens are counted up from here.
    pub nonce: u128,
    /// Its limits.
    pub limits: Limits,
    /// The last view that this process took, however old. It only saves time.
    pub known: Option<View>,
}

impl Context {
    pub(crate) fn take_view(&self) -> TakeView {
        TakeView::new(self.known.clone(), self.commit_point, self.limits)
    }

    pub(crate) fn swaps(&self) -> bool {
        self.commit_point == CommitPoint::Swap
    }

    /// Keeps the view of a procedure that has ended, and returns its value.
    pub(crate) fn absorb<T>(&mut self, outcome: Outcome<T>) -> T {
        self.known = outcome.view.or(self.known.take());
        outcome.value
    }

    /// Ends a procedure with `value`.
    pub(crate) fn end<P, T>(self, value: T, wants_hint: bool) -> Step<P, Outcome<T>> {
        Step::Done(Outcome { value, view: self.known, wants_hint })
    }
}

/// What a procedure found, and what the driver should remember of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Outcome<T> {
    /// The result.
    pub value: T,
    /// The last view of the call, to start the next one from.
    pub view: Option<View>,
    /// Whether the call may have published or backfilled, so that the hint should now name
    /// [what the store holds](View::backfilled) of that view.
    pub wants_hint: bool,
}

impl<T> Outcome<T> {
    pub(crate) fn bare(value: T) -> Self {
        Self { value, view: None, wants_hint: false }
    }

    pub(crate) fn map<U>(self, map: impl FnOnce(T) -> U) -> Outcome<U> {
        Outcome { value: map(self.value), view: self.view, wants_hint: self.wants_hint }
    }
}

/// Repeats a procedure's repeatable requests after transient faults, a bounded number of times.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Patient<P> {
    procedure: P,
    faults: u16,
    faults_max: u16,
    is_pausing: bool,
}

impl<P: Procedure> Patient<P> {
    /// Wraps `procedure`.
    pub fn new(procedure: P, limits: Limits) -> Self {
        Self { procedure, faults: 0, faults_max: limits.faults_max, is_pausing: false }
    }

    /// The wrapped procedure.
    pub fn inner(&self) -> &P {
        &self.procedure
    }
}

impl<P: Procedure> Procedure for Patient<P> {
    type Output = P::Output;

    fn request(&self) -> Request {
        if self.is_pausing {
            Request::Pause(Pause::Fault(self.faults.into()))
        } else {
            self.procedure.request()
        }
    }

    fn resume(self, response: Response) -> Step<Self, P::Output> {
        if self.is_pausing {
            return Step::Continue(Self { is_pausing: false, ..self });
        }
        let response = match response {
            Response::Failed(Fault::Transient) if self.procedure.request().is_repeatable() => {
                if self.faults < self.faults_max {
                    let faults = self.faults + 1;
                    return Step::Continue(Self { faults, is_pausing: true, ..self });
                }
                Response::Failed(Fault::Permanent)
            }
            response => response,
        };
        let Self { procedure, faults_max, .. } = self;
        let wrap = |procedure| Self { procedure, faults: 0, faults_max, is_pausing: false };
        procedure.resume(response).map(wrap, |output| output)
    }
}
