//! Finishing a run. It publishes nothing. Spec: "Finish".
//!
//! 1. Check that a view holds a receipt for every task that the run acknowledged.
//! 2. Sweep the job's files, which removes those of losing attempts, and those that a commit has
//!    replaced with files of its own.

use crate::error::{Error, Failure};
use crate::garbage::Suspects;
use crate::ids::{JobId, Run, TaskHash};
use crate::ledger::Key;
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need};
use crate::request::{Request, Response};
use crate::sweep::{Mode, Sweep, Swept};

/// Every acknowledged task is in the table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finished {
    /// The files of losing attempts. If they could not be removed, the job is whole all the same.
    pub swept: Result<Swept, Error>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Verify {
    run: Run,
    acknowledged: Vec<TaskHash>,
}

impl Intent for Verify {
    type Output = Result<(), Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let (job, state) = (self.run.job, input.view.state());
        let keys = self.acknowledged.iter().map(|task| Key::task(job, *task));
        let found = state.ledger.find(keys.chain([Key::overwrite(job)]), input.nodes)?;
        let (bound, since, epoch) = (job.bound, state.ledger.since(), state.epoch);
        let verdict = if self.acknowledged.iter().all(|task| found.receipt(job, *task).is_some()) {
            Ok(())
        } else if found.is_forgotten(job) {
            Err(Error::Forgotten)
        } else if since > bound {
            Err(Error::EvidenceMissing { bound, since })
        } else if epoch > self.run.began {
            Err(Error::Fenced { epoch })
        } else {
            Err(Error::HistoryChanged)
        };
        Ok(Decision::Done(verdict.map_err(Failure::from)))
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}

/// Finishes a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finish(Phase);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "a call has one, and it begins as the larger")]
enum Phase {
    Verifying { verify: Box<Decide<Verify>>, job: JobId, suspects: Suspects, context: Context },
    Sweeping(Box<Sweep>),
}

impl Finish {
    /// Finishes `run`, which has `acknowledged` these tasks.
    pub fn new(run: Run, acknowledged: Vec<TaskHash>, context: Context) -> Self {
        Self::sweeping(Suspects::losers(), Verify { run, acknowledged }, context)
    }

    /// The same for a run of which a commit has rewritten some files. Even those of a winning
    /// attempt may then be in no snapshot.
    pub fn after_rewrite(run: Run, acknowledged: Vec<TaskHash>, context: Context) -> Self {
        Self::sweeping(Suspects::default(), Verify { run, acknowledged }, context)
    }

    fn sweeping(suspects: Suspects, verify: Verify, context: Context) -> Self {
        let (job, verify) = (verify.run.job, Box::new(Decide::fresh(verify, context.clone())));
        Self(Phase::Verifying { verify, job, suspects, context })
    }
}

impl Procedure for Finish {
    type Output = Outcome<Result<Finished, Failure>>;

    fn request(&self) -> Request {
        match &self.0 {
            Phase::Verifying { verify, .. } => verify.request(),
            Phase::Sweeping(sweep) => sweep.request(),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        match self.0 {
            Phase::Verifying { verify, job, suspects, mut context } => {
                match verify.resume(response) {
                    Step::Continue(verify) => Step::Continue(Self(Phase::Verifying {
                        verify: Box::new(verify),
                        job,
                        suspects,
                        context,
                    })),
                    Step::Done(outcome) => match context.absorb(outcome) {
                        Ok(()) => {
                            let sweep = Sweep::of_job(job, suspects, Mode::Delete, context);
                            Step::Continue(Self(Phase::Sweeping(Box::new(sweep))))
                        }
                        Err(failure) => context.end(Err(failure), false),
                    },
                }
            }
            Phase::Sweeping(sweep) => sweep.resume(response).map(
                |sweep| Self(Phase::Sweeping(Box::new(sweep))),
                |outcome| {
                    outcome
                        .map(|swept| Ok(Finished { swept: swept.map_err(|failed| failed.error) }))
                },
            ),
        }
    }
}
