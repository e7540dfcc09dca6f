//! Sweeping: list files, prove which are garbage, and delete those. Spec: "Garbage".

use crate::error::Failure;
use crate::files::File;
use crate::garbage::{Prove, Suspects};
use crate::ids::JobId;
use crate::procedure::{Context, Limits, Outcome, Procedure, Step};
use crate::request::{Request, Response};
use crate::storage::Path;

/// Whether a procedure changes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// It publishes and deletes.
    Delete,
    /// It only reports what it would delete.
    DryRun,
}

/// The files that were deleted, or that a dry run would delete.
pub type Swept = Vec<Path>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sweep {
    mode: Mode,
    context: Context,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Listing(JobId, Suspects),
    /// The paths are garbage without proof.
    Proving(Box<Prove>, Vec<Path>),
    Deleting(Delete),
}

impl Sweep {
    /// Sweeps the files that a listing finds for `job`.
    pub(crate) fn of_job(job: JobId, suspects: Suspects, mode: Mode, context: Context) -> Self {
        Self { mode, context, phase: Phase::Listing(job, suspects) }
    }

    /// Sweeps `suspects`, and deletes `scratch` with them.
    pub(crate) fn of(suspects: Suspects, scratch: Vec<Path>, mode: Mode, context: Context) -> Self {
        let prove = Box::new(Prove::new(suspects, context.clone()));
        Self { mode, context, phase: Phase::Proving(prove, scratch) }
    }
}

impl Procedure for Sweep {
    type Output = Outcome<Result<Swept, Failure>>;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::Listing(job, _) => Request::Inventory(Some(*job)),
            Phase::Proving(prove, _) => prove.request(),
            Phase::Deleting(delete) => delete.request(),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        let Self { mode, mut context, phase } = self;
        let deleting = match (phase, response) {
            (Phase::Listing(..), Response::Files(files)) if files.is_empty() => {
                Step::Done(Ok(Swept::new()))
            }
            (Phase::Listing(_, suspects), Response::Files(files)) => {
                let suspects = Suspects { files: files.into(), ..suspects };
                return Step::Continue(Self::of(suspects, Vec::new(), mode, context));
            }
            (Phase::Proving(prove, scratch), response) => match prove.resume(response) {
                Step::Continue(prove) => {
                    let phase = Phase::Proving(Box::new(prove), scratch);
                    return Step::Continue(Self { mode, context, phase });
                }
                Step::Done(outcome) => match context.absorb(outcome) {
                    Ok(garbage) => {
                        Delete::start([paths(&garbage), scratch].concat(), mode, context.limits)
                    }
                    Err(failure) => Step::Done(Err(failure)),
                },
            },
            (Phase::Deleting(delete), response) => delete.resume(response),
            (_, other) => Step::Done(Err(other.fault().into())),
        };
        match deleting {
            Step::Continue(delete) => {
                Step::Continue(Self { mode, context, phase: Phase::Deleting(delete) })
            }
            Step::Done(swept) => context.end(swept, false),
        }
    }
}

pub(crate) fn paths(files: &[File]) -> Vec<Path> {
    files.iter().map(|file| file.path.clone()).collect()
}

/// Deletes proven garbage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Delete {
    paths: Vec<Path>,
    done: usize,
    span: usize,
}

impl Delete {
    pub(crate) fn start(
        paths: Vec<Path>,
        mode: Mode,
        limits: Limits,
    ) -> Step<Self, Result<Swept, Failure>> {
        let done = if mode == Mode::DryRun { paths.len() } else { 0 };
        Self { paths, done, span: (limits.span_max as usize).max(1) }.go_on()
    }

    fn go_on(self) -> Step<Self, Result<Swept, Failure>> {
        if self.done < self.paths.len() { Step::Continue(self) } else { Step::Done(Ok(self.paths)) }
    }
}

impl Procedure for Delete {
    type Output = Result<Swept, Failure>;

    fn request(&self) -> Request {
        Request::DeleteFiles(self.paths.iter().skip(self.done).take(self.span).cloned().collect())
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        match response {
            Response::Done => Self { done: self.done + self.span, ..self }.go_on(),
            other => Step::Done(Err(other.fault().into())),
        }
    }
}
