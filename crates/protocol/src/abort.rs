//! Aborting a job. Spec: "Abort".
//!
//! 1. Publish that the job's runs which began up to the present head are fenced.
//! 2. Sweep the job's files.
//!
//! A later run is not fenced, so it resumes the job.

use crate::coordinator::Duty;
use crate::error::{Error, Failure};
use crate::garbage::Suspects;
use crate::ids::{JobId, SnapshotId};
use crate::ledger::{Edit, Key, Record};
use crate::log::Operation;
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::{Change, Request, Response};
use crate::sweep::{Mode, Sweep, Swept};

/// Fences each job's runs that began below its limit, and those alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fence(pub(crate) Vec<(JobId, SnapshotId)>);

impl Intent for Fence {
    type Output = Result<(), Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let (view, state) = (input.view, input.view.state());
        let snapshot = view.id() + 1;
        let found =
            state.ledger.find(self.0.iter().map(|(job, _)| Key::abort(*job)), input.nodes)?;
        let mut records = Vec::new();
        for (job, below) in &mut self.0 {
            *below = snapshot.min(*below);
            if view.id() < job.bound_of(0) {
                return Ok(Decision::Done(Err(input.failure(Error::HistoryChanged))));
            }
            if !view.fences(*job, below.saturating_sub(1), &found) {
                records.push((Key::abort(*job), Record::Abort { snapshot, below: *below }));
            }
        }
        if records.is_empty() {
            return Ok(Decision::Done(Ok(())));
        }
        let (operation, edit) = (Operation::Abort, Edit::Insert(records));
        Ok(Decision::Publish(Plan { operation, change: Change::None, state: state.clone(), edit }))
    }

    fn duty(&self) -> Duty {
        Duty::WhenDue
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}

/// Fences a job's runs, then removes their uncommitted files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Abort(Phase);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Fencing { fence: Box<Decide<Fence>>, job: JobId, context: Context },
    Sweeping { sweep: Box<Sweep>, wants_hint: bool },
}

impl Abort {
    /// Aborts every run of `job` that has begun.
    pub fn new(job: JobId, mode: Mode, context: Context) -> Self {
        let all_runs = vec![(job, SnapshotId::MAX)];
        Self(match mode {
            Mode::Delete => {
                let fence = Box::new(Decide::fresh(Fence(all_runs), context.clone()));
                Phase::Fencing { fence, job, context }
            }
            Mode::DryRun => {
                let suspects = Suspects { assumed: all_runs, ..Suspects::losers() };
                let sweep = Box::new(Sweep::of_job(job, suspects, mode, context));
                Phase::Sweeping { sweep, wants_hint: false }
            }
        })
    }
}

impl Procedure for Abort {
    type Output = Outcome<Result<Swept, Failure>>;

    fn request(&self) -> Request {
        match &self.0 {
            Phase::Fencing { fence, .. } => fence.request(),
            Phase::Sweeping { sweep, .. } => sweep.request(),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        match self.0 {
            Phase::Fencing { fence, job, mut context } => match fence.resume(response) {
                Step::Continue(fence) => {
                    Step::Continue(Self(Phase::Fencing { fence: Box::new(fence), job, context }))
                }
                Step::Done(outcome) => {
                    let wants_hint = outcome.wants_hint;
                    if let Err(failure) = context.absorb(outcome) {
                        return context.end(Err(failure), false);
                    }
                    let sweep = Sweep::of_job(job, Suspects::losers(), Mode::Delete, context);
                    Step::Continue(Self(Phase::Sweeping { sweep: Box::new(sweep), wants_hint }))
                }
            },
            Phase::Sweeping { sweep, wants_hint } => sweep.resume(response).map(
                |sweep| Self(Phase::Sweeping { sweep: Box::new(sweep), wants_hint }),
                |outcome| Outcome { wants_hint, ..outcome },
            ),
        }
    }
}
