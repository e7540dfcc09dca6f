//! Freeing a job's name. Spec: "Reset".
//!
//! 1. Find the job that the name stands for, and abort it.
//! 2. Create the name's next slot, which frees it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use crate::abort::Abort;
use crate::begin::{FindPin, Pin};
use crate::error::{Error, Failure};
use crate::ids::JobId;
use crate::log::View;
use crate::names::{Free, ReadNames};
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::publish::Decide;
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
    /// The same in a register.
    Searching(Box<ReadNames>),
    Aborting {
        abort: Abort,
        job: JobId,
        slot: u32,
    },
    Freeing {
        job: JobId,
        slot: u32,
        faults: u16,
    },
    Reading {
        job: JobId,
        slot: u32,
        faults: u16,
    },
    /// Those two in a register.
    Publishing(Box<Decide<Free>>),
}

impl Reset {
    /// Frees `name`.
    pub fn new(name: Arc<str>, context: Context) -> Self {
        let phase = match context.swaps() {
            true => Phase::Searching(Box::new(ReadNames::new(Some(&name), context.clone()))),
            false => Phase::Finding(FindPin::new(name.clone())),
        };
        Self { name, context, wants_hint: false, phase }
    }
}

fn found(pin: Option<Pin>, context: &Context) -> ControlFlow<Result<(), Failure>, Phase> {
    match pin {
        Some(Pin { job: Some(job), free_slot: slot }) => {
            let abort = Abort::new(job, Mode::Delete, context.clone());
            Continue(Phase::Aborting { abort, job, slot })
        }
        None | Some(Pin { free_slot: 0, .. }) => Break(Err(Error::NoSuchJob.into())),
        Some(_) => Break(Ok(())),
    }
}

fn freeing(name: &Arc<str>, slot: u32, job: JobId, context: &Context) -> Phase {
    if !context.swaps() {
        return Phase::Freeing { job, slot, faults: 0 };
    }
    let free = Free { name: name.clone(), slot, job };
    // The abort has counted its uuids up from the nonce.
    let context = Context { nonce: context.nonce.wrapping_add(1 << 32), ..context.clone() };
    Phase::Publishing(Box::new(Decide::fresh(free, context)))
}

impl Procedure for Reset {
    type Output = Outcome<Result<(), Failure>>;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::Finding(find) => find.request(),
            Phase::Searching(search) => search.request(),
            Phase::Publishing(free) => free.request(),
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
                Step::Done(Ok(pin)) => found(Some(pin), &context),
                Step::Done(Err(error)) => Break(Err(error.into())),
            },
            (Phase::Searching(search), response) => match search.resume(response) {
                Step::Continue(search) => Continue(Phase::Searching(Box::new(search))),
                Step::Done(outcome) => match context.absorb(outcome) {
                    Ok(names) => found(names.jobs.into_values().next(), &context),
                    Err(failure) => Break(Err(failure)),
                },
            },
            (Phase::Publishing(free), response) => match free.resume(response) {
                Step::Continue(free) => Continue(Phase::Publishing(Box::new(free))),
                Step::Done(outcome) => Break(context.absorb(outcome)),
            },
            (Phase::Aborting { abort, job, slot }, response) => match abort.resume(response) {
                Step::Continue(abort) => Continue(Phase::Aborting { abort, job, slot }),
                Step::Done(outcome) => {
                    wants_hint = outcome.wants_hint;
                    match context.absorb(outcome) {
                        // Below its bound a job cannot be fenced, and that is what resets are for.
                        Ok(_) | Err(Failure { error: Error::HistoryChanged, .. }) => {
                            Continue(freeing(&name, slot, job, &context))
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
