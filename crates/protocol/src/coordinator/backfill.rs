//! Copying ratified entries to the store. Spec: "Backfill".
//!
//! 1. For each entry, upward: read its slot. If it is absent, copy the entry there. If it holds
//!    anything else, the table has forked: stop.
//! 2. Tell the coordinator, which may then forget them.
//!
//! Every copy of an entry has the same bytes, so any number of processes may do this at once, on a
//! store with or without a conditional put.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Backlog, CoordinatorSession};
use crate::error::Error;
use crate::ids::SnapshotId;
use crate::log::LogEntry;
use crate::procedure::{Limits, Procedure, Step};
use crate::request::{Fault, Pause, PutReply, Request, Response};

/// Backfills a table's ratified entries up to an id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Backfill {
    session: Arc<CoordinatorSession>,
    last: SnapshotId,
    /// What is left to copy after the entry in the phase.
    rest: VecDeque<LogEntry>,
    faults: u16,
    faults_max: u16,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Asking,
    Reading(LogEntry),
    Copying(LogEntry),
    Pausing(LogEntry),
    Marking,
}

type Stepped = Step<Backfill, Result<(), Error>>;

impl Backfill {
    /// Backfills up to `last`, which must be ratified.
    pub fn new(session: Arc<CoordinatorSession>, last: SnapshotId, limits: Limits) -> Self {
        let (rest, faults_max) = (VecDeque::new(), limits.faults_max);
        Self { session, last, rest, faults: 0, faults_max, phase: Phase::Asking }
    }

    pub(crate) fn of(backlog: &Backlog, limits: Limits) -> Self {
        let last = backlog.entries.last().map_or(0, LogEntry::id);
        Self::new(backlog.session.clone(), last, limits).copy(backlog.entries.iter().cloned())
    }

    fn copy(self, entries: impl Iterator<Item = LogEntry>) -> Self {
        let mut rest: VecDeque<_> = entries.filter(|entry| entry.id() <= self.last).collect();
        if mutant!(BackfillDownward) {
            rest.make_contiguous().reverse();
        }
        if mutant!(MarkUncopied) {
            rest.clear();
        }
        Self { rest, ..self }.next()
    }

    fn next(mut self) -> Self {
        let phase = self.rest.pop_front().map_or(Phase::Marking, Phase::Reading);
        Self { phase, faults: 0, ..self }
    }

    fn at(self, phase: Phase) -> Stepped {
        Step::Continue(Self { phase, ..self })
    }
}

impl Procedure for Backfill {
    type Output = Result<(), Error>;

    fn request(&self) -> Request {
        let session = self.session.clone();
        match &self.phase {
            Phase::Asking => Request::GetCommits(session),
            Phase::Reading(entry) => Request::Read(entry.id()),
            Phase::Copying(entry) => Request::Copy(entry.clone()),
            Phase::Pausing(_) => Request::Pause(Pause::Fault(self.faults.into())),
            Phase::Marking => Request::MarkBackfilled { session, id: self.last },
        }
    }

    fn resume(self, response: Response) -> Stepped {
        match (self.phase.clone(), response) {
            (Phase::Asking, Response::Commits(commits)) if commits.is_whole() => {
                if self.last > commits.latest.unwrap_or(self.session.since) {
                    Step::Done(Err(Error::NoSuchSnapshot { id: self.last }))
                } else if commits.pending.first().is_none_or(|first| first.id() > self.last) {
                    Step::Done(Ok(()))
                } else {
                    Step::Continue(self.copy(commits.pending.into_iter()))
                }
            }
            (Phase::Reading(entry), Response::Entry(None)) => self.at(Phase::Copying(entry)),
            (Phase::Reading(entry), Response::Entry(Some(read))) => {
                let is_same = entry.is(Some(&read)) && entry.body() == read.body();
                if is_same || mutant!(BackfillUncompared) {
                    Step::Continue(self.next())
                } else {
                    Step::Done(Err(Error::Forked { id: entry.id() }))
                }
            }
            (Phase::Copying(_), Response::Put(PutReply::Created)) => Step::Continue(self.next()),
            // The slot may hold this copy, another's, a fork, or nothing yet. Reading tells.
            (Phase::Copying(entry), Response::Put(reply)) => {
                let again = Self { faults: self.faults + 1, ..self };
                match (again.faults, reply) {
                    (1, PutReply::Exists) => again.at(Phase::Reading(entry)),
                    (faults, _) if faults <= again.faults_max => again.at(Phase::Pausing(entry)),
                    _ => Step::Done(Err(Error::Storage(Fault::Transient))),
                }
            }
            (Phase::Pausing(entry), _) => self.at(Phase::Reading(entry)),
            (Phase::Marking, Response::Done) => Step::Done(Ok(())),
            (_, other) => Step::Done(Err(Error::Storage(other.fault()))),
        }
    }
}
