//! Freeing a job's name. Spec: "Reset".
//!
//! 1. Find the job that the name stands for, and abort it.
//! 2. Create the name's next slot, which frees it.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use crate::abort::Abort;
use crate::begin::{FindPin, Pin};
use crate::error::{Error, Failure};
use crate::ids::JobId;
use crate::log::View;
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::request::{Fault, PutReply, Request, Response};
use crate::sweep::Mode;

/// Aborts the job of a name and frees the name, so that its next run is a new job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reset {
    name: Arc<str>,
    context: Context,
    wants_hint: bool,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Finding(FindPin),
    Aborting { abort: Abort, job: JobId, slot: u32 },
    Freeing { job: JobId, slot: u32, faults: u16 },
    Reading { job: JobId, slot: u32, faults: u16 },
}

impl Reset {
    /// Frees `name`.
    pub fn new(name: Arc<str>, context: Context) -> Self {
        let phase = Phase::Finding(FindPin::new(name.clone()));
        Self { name, context, wants_hint: false, phase }
    }
}

impl Procedure for Reset {
    type Output = Outcome<Result<(), Failure>>;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::Finding(find) => find.request(),
            Phase::Aborting { abort, .. } => abort.request(),
            &Phase::Freeing { job, slot, .. } => {
                let name = self.name.clone();
                // Whoever frees a name writes the same, so a coordinator has nothing to decide.
                match self.context.known.as_ref().and_then(View::session) {
                    Some(_) => Request::CopyPin { name, slot, job },
                    None => Request::PutPin { name, slot, job },
                }
            }
            Phase::Reading { slot, .. } => {
                Request::ReadPin { name: self.name.clone(), slot: *slot }
            }
        }
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        let Self { name, mut context, mut wants_hint, phase } = self;
        let next = match (phase, response) {
            (Phase::Finding(find), response) => match find.resume(response) {
                Step::Continue(find) => Continue(Phase::Finding(find)),
                Step::Done(Ok(Pin { job: Some(job), free_slot: slot })) => {
                    let abort = Abort::new(job, Mode::Delete, context.clone());
                    Continue(Phase::Aborting { abort, job, slot })
                }
                Step::Done(Ok(Pin { free_slot: 0, .. })) => Break(Err(Error::NoSuchJob.into())),
                Step::Done(Ok(_)) => Break(Ok(())),
                Step::Done(Err(error)) => Break(Err(error.into())),
            },
            (Phase::Aborting { abort, job, slot }, response) => match abort.resume(response) {
                Step::Continue(abort) => Continue(Phase::Aborting { abort, job, slot }),
                Step::Done(outcome) => {
                    wants_hint = outcome.wants_hint;
                    match context.absorb(outcome) {
                        // Below its bound a job cannot be fenced, and that is what resets are for.
                        Ok(_) | Err(Failure { error: Error::HistoryChanged, .. }) => {
                            Continue(Phase::Freeing { job, slot, faults: 0 })
                        }
                        Err(failure) => Break(Err(failure)),
                    }
                }
            },
            (Phase::Freeing { .. }, Response::Put(PutReply::Created)) => Break(Ok(())),
            // The slot may hold this put, another reset's, or nothing yet. Reading tells.
            (
                Phase::Freeing { job, slot, faults },
                Response::Put(PutReply::Exists | PutReply::Unknown)
                | Response::Failed(Fault::Transient),
            ) if faults < context.limits.faults_max => {
                Continue(Phase::Reading { job, slot, faults: faults + 1 })
            }
            (Phase::Reading { .. }, Response::Job(Some(_))) => Break(Ok(())),
            (Phase::Reading { job, slot, faults }, Response::Job(None)) => {
                Continue(Phase::Freeing { job, slot, faults })
            }
            (_, other) => Break(Err(other.fault().into())),
        };
        match next {
            Continue(phase) => Step::Continue(Self { name, context, wants_hint, phase }),
            Break(value) => context.end(value, wants_hint),
        }
    }
}
