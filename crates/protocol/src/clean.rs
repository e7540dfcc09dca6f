//! Cleaning up after abandoned jobs. Spec: "Clean".
//!
//! 1. List all files that carry a mark, and find those that a task may still publish.
//! 2. Fence the runs behind them that have written nothing lately. Age decides nothing else.
//! 3. Sweep the files.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::abort::Fence;
use crate::error::Failure;
use crate::files::{File, Origin};
use crate::garbage::Suspects;
use crate::ids::{JobId, Run, SnapshotId};
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::publish::Decide;
use crate::request::{Request, Response};
use crate::sweep::{Mode, Sweep, Swept};

/// Fences abandoned runs, then removes all garbage that a listing finds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Clean {
    pass: CleanPass,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CleanPass {
    cutoff_ms: i64,
    mode: Mode,
    context: Context,
    files: Arc<[File]>,
    wants_hint: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Listing,
    Judging(Box<Decide<Suspects>>),
    Fencing(Box<Decide<Fence>>),
    Sweeping(Box<Sweep>),
}

type Stepped = Step<Clean, Outcome<Result<Swept, Failure>>>;

impl Clean {
    /// A run counts as abandoned if it has written nothing after `cutoff_ms`.
    pub fn new(cutoff_ms: i64, mode: Mode, context: Context) -> Self {
        let pass = CleanPass { cutoff_ms, mode, context, files: Arc::default(), wants_hint: false };
        Self { pass, phase: Phase::Listing }
    }
}

fn run_of(file: &File) -> Option<Run> {
    match file.origin {
        Origin::Task(owner) => Some(owner.run),
        _ => None,
    }
}

/// For each job, the limit that fences its abandoned runs with `open` files and no active one.
fn abandoned(files: &[File], open: &[File], cutoff_ms: i64) -> Vec<(JobId, SnapshotId)> {
    let mut first_active = BTreeMap::new();
    for run in files.iter().filter(|file| file.modified_ms > cutoff_ms).filter_map(run_of) {
        let began = first_active.entry(run.job).or_insert(run.began);
        *began = run.began.min(*began);
    }
    let mut limits = BTreeMap::new();
    for run in open.iter().filter_map(run_of) {
        if first_active.get(&run.job).is_none_or(|active| run.began < *active) {
            let below = limits.entry(run.job).or_insert(0);
            *below = (run.began + 1).max(*below);
        }
    }
    limits.into_iter().collect()
}

impl CleanPass {
    fn at(self, phase: Phase) -> Stepped {
        Step::Continue(Clean { pass: self, phase })
    }

    fn judged(self, open: &[File]) -> Stepped {
        let limits = abandoned(&self.files, open, self.cutoff_ms);
        if limits.is_empty() || self.mode == Mode::DryRun {
            return self.sweep(limits);
        }
        let fence = Decide::fresh(Fence(limits), self.context.clone());
        self.at(Phase::Fencing(Box::new(fence)))
    }

    fn sweep(mut self, assumed: Vec<(JobId, SnapshotId)>) -> Stepped {
        let files = std::mem::take(&mut self.files);
        // Deleting a scratch file can only make a put fail or an offer go unanswered, so here age is enough.
        let is_left =
            |file: &&File| file.origin == Origin::Scratch && file.modified_ms <= self.cutoff_ms;
        let scratch = files.iter().filter(is_left).map(|file| file.path.clone()).collect();
        let suspects = Suspects { files, assumed, ..Suspects::default() };
        let sweep = Sweep::of(suspects, scratch, self.mode, self.context.clone());
        self.at(Phase::Sweeping(Box::new(sweep)))
    }
}

impl Procedure for Clean {
    type Output = Outcome<Result<Swept, Failure>>;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::Listing => Request::Inventory(None),
            Phase::Judging(judge) => judge.request(),
            Phase::Fencing(fence) => fence.request(),
            Phase::Sweeping(sweep) => sweep.request(),
        }
    }

    fn resume(self, response: Response) -> Stepped {
        let Self { mut pass, phase } = self;
        match (phase, response) {
            (Phase::Listing, Response::Files(files)) => {
                pass.files = files.into();
                let suspects = Suspects { files: pass.files.clone(), ..Suspects::losers() };
                let judge = Decide::fresh(suspects, pass.context.clone());
                pass.at(Phase::Judging(Box::new(judge)))
            }
            (Phase::Judging(judge), response) => match judge.resume(response) {
                Step::Continue(judge) => pass.at(Phase::Judging(Box::new(judge))),
                Step::Done(outcome) => match pass.context.absorb(outcome) {
                    Ok(judged) => pass.judged(&judged.open),
                    Err(failure) => pass.context.end(Err(failure), false),
                },
            },
            (Phase::Fencing(fence), response) => match fence.resume(response) {
                Step::Continue(fence) => pass.at(Phase::Fencing(Box::new(fence))),
                Step::Done(outcome) => {
                    pass.wants_hint = outcome.wants_hint;
                    match pass.context.absorb(outcome) {
                        Ok(()) => pass.sweep(Vec::new()),
                        Err(failure) => pass.context.end(Err(failure), false),
                    }
                }
            },
            (Phase::Sweeping(sweep), response) => match sweep.resume(response) {
                Step::Continue(sweep) => pass.at(Phase::Sweeping(Box::new(sweep))),
                Step::Done(outcome) => {
                    Step::Done(Outcome { wants_hint: pass.wants_hint, ..outcome })
                }
            },
            (Phase::Listing, other) => pass.context.end(Err(other.fault().into()), false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Owner;
    use crate::ids::{Attempt, TaskHash, Token};
    use crate::storage::Path;

    fn file(token: u64, began: SnapshotId, modified_ms: i64) -> File {
        let run = Run { job: JobId { bound: 1, token: Token(token) }, began };
        let origin = Origin::Task(Owner { run, task: TaskHash(0), attempt: Attempt(0) });
        File { path: Path::root(), origin, modified_ms }
    }

    #[test]
    fn an_active_run_is_spared_and_earlier_ones_are_not() {
        let files =
            [file(1, 2, 10), file(1, 5, 10), file(1, 5, 99), file(2, 3, 10), file(3, 4, 99)];
        let limits: Vec<_> = abandoned(&files, &files, 50)
            .into_iter()
            .map(|(job, below)| (job.token.0, below))
            .collect();
        assert_eq!(limits, [(1, 3), (2, 4)]);
    }
}
