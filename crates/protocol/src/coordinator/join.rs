//! From an entry of a session to the head. Spec: "Coordinators".
//!
//! 1. Ask the coordinator. If it holds entries, the last is the head.
//! 2. If not, all are backfilled: read the latest from the store, unless that is the entry at hand.
//!
//! The coordinator forgets only what is on the store, and is asked first, so there is no gap.

use std::sync::Arc;

use super::{Backlog, Commits, CoordinatorSession};
use crate::error::Error;
use crate::ids::SnapshotId;
use crate::log::{LogEntry, View};
use crate::procedure::{Procedure, Step};
use crate::request::{Request, Response};

/// Finds the last entry that a coordinator has ratified. It ends with nothing if that has expired.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Join {
    Asking { session: Arc<CoordinatorSession>, from: LogEntry },
    Reading { session: Arc<CoordinatorSession>, id: SnapshotId },
}

type Output = Result<Option<View>, Error>;

fn asked(
    session: Arc<CoordinatorSession>,
    from: &LogEntry,
    commits: Commits,
) -> Step<Join, Output> {
    let (head, latest) = (from.id(), commits.latest.unwrap_or(session.since));
    match commits.pending.last().cloned() {
        _ if latest < head => Step::Done(Err(Error::CoordinatorBehind { latest, head })),
        Some(last) => Step::Done(view(&last, &session, commits.pending)),
        None if latest == head || mutant!(IgnoreLatest) => {
            Step::Done(view(from, &session, Vec::new()))
        }
        None => Step::Continue(Join::Reading { session, id: latest }),
    }
}

fn view(head: &LogEntry, session: &Arc<CoordinatorSession>, pending: Vec<LogEntry>) -> Output {
    let is_ratified = |view: &View| {
        head.is_release() || view.session().is_some_and(|own| own.table == session.table)
    };
    let view = View::of(head).filter(is_ratified).ok_or(Error::Forked { id: head.id() })?;
    Ok(Some(View { backlog: Backlog::of(session.clone(), pending), ..view }))
}

impl Procedure for Join {
    type Output = Output;

    fn request(&self) -> Request {
        match self {
            Self::Asking { session, .. } => Request::GetCommits(session.clone()),
            Self::Reading { id, .. } => Request::Read(*id),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Output> {
        match (self, response) {
            (Self::Asking { session, from }, Response::Commits(commits)) if commits.is_whole() => {
                asked(session, &from, commits)
            }
            (Self::Reading { session, .. }, Response::Entry(read)) => {
                Step::Done(read.map_or(Ok(None), |head| view(&head, &session, Vec::new())))
            }
            (_, other) => Step::Done(Err(Error::Storage(other.fault()))),
        }
    }
}
