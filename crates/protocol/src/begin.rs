//! Beginning a run, and pinning a job's bound under its name. Spec: "Begin".
//!
//! A name is a row of slots that are created once and never deleted. An even slot pins a job, and
//! the odd one after it frees the name. So a late request can never unpin a job.
//!
//! 1. Read the name's slots up to the first that is absent.
//! 2. Take a view. Its head is where the run begins.
//! 3. If no job is pinned, that head is also the bound: create the slot. Unless that is known to
//!    have succeeded, start over. If the table has a coordinator, that decides whose job goes into
//!    the slot, so that everyone who writes it writes the same.
//!
//! Where a catalog swaps, the slots are in [the register](crate::names).

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use crate::coordinator::CoordinatorSession;
use crate::error::Error;
use crate::ids::{JobId, Run, Token};
use crate::log::View;
use crate::names::PinName;
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::publish::Decide;
use crate::request::{Fault, Pause, PutReply, Request, Response};
use crate::view::TakeView;

/// What a job name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pin {
    /// The job, unless the name is free.
    pub job: Option<JobId>,
    /// The name's first absent slot.
    pub(crate) free_slot: u32,
}

impl Pin {
    /// What a name stands for whose last filled slot is `slot`, and holds `job`.
    pub(crate) fn after(slot: u32, job: JobId) -> Self {
        Self { job: slot.is_multiple_of(2).then_some(job), free_slot: slot.saturating_add(1) }
    }
}

/// Finds the job that a name stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FindPin {
    name: Arc<str>,
    pin: Pin,
}

impl FindPin {
    /// Looks for `name`.
    pub fn new(name: Arc<str>) -> Self {
        Self { name, pin: Pin { job: None, free_slot: 0 } }
    }
}

impl Procedure for FindPin {
    type Output = Result<Pin, Error>;

    fn request(&self) -> Request {
        Request::ReadPin { name: self.name.clone(), slot: self.pin.free_slot }
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        match response {
            Response::Job(None) => Step::Done(Ok(self.pin)),
            Response::Job(Some(job)) => {
                Step::Continue(Self { pin: Pin::after(self.pin.free_slot, job), ..self })
            }
            other => Step::Done(Err(Error::Storage(other.fault()))),
        }
    }
}

/// Begins a run of a named or anonymous job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Begin {
    context: Context,
    faults: u16,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Finding(FindPin),
    Viewing { view: TakeView, pin: Option<(Arc<str>, Pin)> },
    Pinning { name: Arc<str>, slot: u32, run: Run },
    Proposing { name: Arc<str>, slot: u32, run: Run, session: Arc<CoordinatorSession> },
    Copying { name: Arc<str>, slot: u32, run: Run, winner: JobId },
    Pausing(Arc<str>),
    PinningInRegister(Box<Decide<PinName>>),
}

type Stepped = Step<Begin, Outcome<Result<Run, Error>>>;

impl Begin {
    /// Without a `name`, the job is new and nobody else can find it.
    pub fn new(name: Option<Arc<str>>, context: Context) -> Self {
        let phase = match name {
            name if context.swaps() && !mutant!(PinInFile) => {
                let pin = PinName { name, token: new_run(0, &context).job.token };
                Phase::PinningInRegister(Box::new(Decide::fresh(pin, context.clone())))
            }
            Some(name) => Phase::Finding(FindPin::new(name)),
            None => Phase::Viewing { view: context.take_view(), pin: None },
        };
        Self { context, faults: 0, phase }
    }

    /// An anonymous run from the known head, with no request. A stale head is safe: the run may
    /// only be refused, see [`Failure::allows_restart`](crate::Failure::allows_restart).
    pub fn at_once(context: &Context) -> Option<Run> {
        context.known.as_ref().map(|known| new_run(known.id(), context))
    }
}

fn new_run(head: u64, context: &Context) -> Run {
    let token = Token((context.nonce >> 64) as u64);
    Run { job: JobId { bound: head, token }, began: head }
}

/// The run that begins at `head`, or else the step that pins its job first.
fn viewed(head: u64, pin: Option<(Arc<str>, Pin)>, context: &Context) -> ControlFlow<Run, Phase> {
    let run = new_run(head, context);
    match pin {
        None => Break(run),
        Some((_, Pin { job: Some(job), .. })) if mutant!(MovingBound) => {
            Break(Run { job: JobId { bound: head, ..job }, ..run })
        }
        Some((_, Pin { job: Some(job), .. })) => Break(Run { job, ..run }),
        Some((name, Pin { job: None, free_slot: slot })) => {
            Continue(match context.known.as_ref().and_then(View::session).cloned() {
                Some(session) if !mutant!(PinOnStore) => {
                    Phase::Proposing { name, slot, run, session }
                }
                _ => Phase::Pinning { name, slot, run },
            })
        }
    }
}

impl Procedure for Begin {
    type Output = Outcome<Result<Run, Error>>;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::Finding(find) => find.request(),
            Phase::PinningInRegister(pin) => pin.request(),
            Phase::Viewing { view, .. } => view.request(),
            Phase::Pinning { name, slot, run } => {
                Request::PutPin { name: name.clone(), slot: *slot, job: run.job }
            }
            Phase::Proposing { name, slot, run, session } => {
                let (session, name) = (session.clone(), name.clone());
                Request::ProposePin { session, name, slot: *slot, job: run.job }
            }
            Phase::Copying { name, slot, winner, .. } => {
                Request::CopyPin { name: name.clone(), slot: *slot, job: *winner }
            }
            Phase::Pausing(_) => Request::Pause(Pause::Fault(self.faults.into())),
        }
    }

    fn resume(self, response: Response) -> Stepped {
        let Self { mut context, mut faults, phase } = self;
        let phase = match (phase, response) {
            (Phase::Finding(find), response) => match (find.name.clone(), find.resume(response)) {
                (_, Step::Continue(find)) => Phase::Finding(find),
                (name, Step::Done(Ok(pin))) => {
                    Phase::Viewing { view: context.take_view(), pin: Some((name, pin)) }
                }
                (_, Step::Done(Err(error))) => return context.end(Err(error), false),
            },
            (Phase::Viewing { view, pin }, response) => match view.resume(response) {
                Step::Continue(view) => Phase::Viewing { view, pin },
                Step::Done(Ok(view)) => {
                    let head = view.id();
                    context.known = Some(view);
                    match viewed(head, pin, &context) {
                        Continue(phase) => phase,
                        Break(run) => return context.end(Ok(run), false),
                    }
                }
                Step::Done(Err(error)) => return context.end(Err(error), false),
            },
            (Phase::PinningInRegister(pin), response) => match pin.resume(response) {
                Step::Continue(pin) => Phase::PinningInRegister(Box::new(pin)),
                Step::Done(outcome) => {
                    return Step::Done(outcome.map(|run| run.map_err(|failure| failure.error)));
                }
            },
            (Phase::Pinning { run, .. }, Response::Put(PutReply::Created)) => {
                return context.end(Ok(run), false);
            }
            (Phase::Proposing { name, slot, run, .. }, Response::Job(Some(winner))) => {
                Phase::Copying { name, slot, run, winner }
            }
            (Phase::Copying { name, run, winner, .. }, Response::Put(PutReply::Created)) => {
                if winner == run.job {
                    return context.end(Ok(run), false);
                }
                Phase::Finding(FindPin::new(name))
            }
            // Whichever pin lands first is the job, this put included, and reading finds it.
            (
                Phase::Pinning { name, .. } | Phase::Copying { name, .. },
                Response::Put(PutReply::Exists | PutReply::Unknown)
                | Response::Failed(Fault::Transient),
            ) if faults < context.limits.faults_max => {
                faults += 1;
                Phase::Pausing(name)
            }
            (Phase::Pausing(name), _) => Phase::Finding(FindPin::new(name)),
            (_, other) => return context.end(Err(Error::Storage(other.fault())), false),
        };
        Step::Continue(Self { context, faults, phase })
    }
}
