//! From an entry of a tenure to the head. Spec: "Coordinators".
//!
//! 1. Ask the coordinator. If it holds entries, the last is the head.
//! 2. If not, all are backfilled: read the latest from the store, unless that is the entry at hand.
//!
//! The coordinator forgets only what is on the store, and is asked first, so there is no gap.

use std::sync::Arc;

use super::{Backlog, Commits, Tenure};
use crate::error::Error;
use crate::ids::SnapshotId;
use crate::log::{Entry, View};
use crate::procedure::{Procedure, Step};
use crate::request::{Request, Response};

/// Finds the last entry that a coordinator has ratified. It ends with nothing if that has expired.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Join {
    Asking { tenure: Arc<Tenure>, from: Entry },
    Reading { tenure: Arc<Tenure>, id: SnapshotId },
}

type Output = Result<Option<View>, Error>;

fn asked(tenure: Arc<Tenure>, from: &Entry, commits: Commits) -> Step<Join, Output> {
    let (head, latest) = (from.id(), commits.latest.unwrap_or(tenure.since));
    match commits.pending.last().cloned() {
        _ if latest < head => Step::Done(Err(Error::CoordinatorBehind { latest, head })),
        Some(last) => Step::Done(view(&last, &tenure, commits.pending)),
        None if latest == head || mutant!(IgnoreLatest) => {
            Step::Done(view(from, &tenure, Vec::new()))
        }
        None => Step::Continue(Join::Reading { tenure, id: latest }),
    }
}

fn view(head: &Entry, tenure: &Arc<Tenure>, pending: Vec<Entry>) -> Output {
    let is_ratified = |view: &View| {
        head.is_release() || view.tenure().is_some_and(|own| own.table == tenure.table)
    };
    let view = View::of(head).filter(is_ratified).ok_or(Error::Forked { id: head.id() })?;
    Ok(Some(View { backlog: Backlog::of(tenure.clone(), pending), ..view }))
}

impl Procedure for Join {
    type Output = Output;

    fn request(&self) -> Request {
        match self {
            Self::Asking { tenure, .. } => Request::GetCommits(tenure.clone()),
            Self::Reading { id, .. } => Request::Read(*id),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Output> {
        match (self, response) {
            (Self::Asking { tenure, from }, Response::Commits(commits)) if commits.is_whole() => {
                asked(tenure, &from, commits)
            }
            (Self::Reading { tenure, .. }, Response::Entry(read)) => {
                Step::Done(read.map_or(Ok(None), |head| view(&head, &tenure, Vec::new())))
            }
            (_, other) => Step::Done(Err(Error::Storage(other.fault()))),
        }
    }
}
