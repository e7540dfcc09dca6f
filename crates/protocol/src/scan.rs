//! The scan: finds the state that belongs to an entry. Spec: "View".
//!
//! 1. If the entry is stamped, that is its state.
//! 2. Otherwise read the entry below, and ask whether the foreign one continues it. If so, go on
//!    from there; a view known from before ends the walk early.
//! 3. If it is absent or does not match, ask for the stamp that the table carries. Without one, the
//!    scan breaks: nothing is known below this point.

use std::sync::Arc;

use crate::ids::SnapshotId;
use crate::ledger::Ledger;
use crate::log::{LogEntry, Stamp, State, View};
use crate::procedure::{Procedure, Step};
use crate::request::{Fault, Request, Response};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scan {
    top: LogEntry,
    known: Option<View>,
    child: LogEntry,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Reading,
    /// It holds the entry below `child`.
    Comparing(LogEntry),
    AskingCarried,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scanned {
    /// The entry that the scan began at, with its state.
    pub(crate) view: View,
    /// The lowest id that the result rests on.
    pub(crate) bottom: SnapshotId,
    pub(crate) broke: bool,
}

impl Scanned {
    /// The scan of one of our own entries, which takes no step.
    pub(crate) fn of(entry: &LogEntry) -> Option<Self> {
        Some(Self { view: View::of(entry)?, bottom: entry.id(), broke: false })
    }
}

type Output = Result<Scanned, Fault>;

impl Scan {
    pub(crate) fn start(top: LogEntry, known: Option<View>) -> Step<Self, Output> {
        Self { child: top.clone(), top, known, phase: Phase::Reading }.visit()
    }

    fn visit(self) -> Step<Self, Output> {
        let id = self.child.id();
        let known = self.known.as_ref();
        let found = View::of(&self.child)
            .or_else(|| known.filter(|known| self.child.is(known.head())).cloned());
        if let Some(found) = found {
            let view = View { head: Some(self.top), ..found };
            return Step::Done(Ok(Scanned { view, bottom: id, broke: false }));
        }
        if id <= 1 {
            let view = View { head: Some(self.top), ..View::default() };
            return Step::Done(Ok(Scanned { view, bottom: id, broke: false }));
        }
        let parent = known.and_then(View::head).filter(|head| head.id() == id - 1).cloned();
        self.at(parent.map_or(Phase::Reading, Phase::Comparing))
    }

    fn at(self, phase: Phase) -> Step<Self, Output> {
        Step::Continue(Self { phase, ..self })
    }

    /// Ends at the child, which is foreign, with the stamp that the table carries, if any.
    fn end(self, carried: Option<Stamp>) -> Step<Self, Output> {
        let (id, is_stamped) = (self.child.id(), carried.is_some());
        // The child holds no receipt, so the empty ledger is complete from it on.
        let lost = || Arc::new(State { ledger: Ledger::empty(id - 1), ..State::default() });
        let state = carried.map_or_else(lost, |stamp| stamp.state);
        let view = View::on_store(self.top, state, is_stamped);
        let bottom = if is_stamped { id } else { id - 1 };
        Step::Done(Ok(Scanned { view, bottom, broke: !is_stamped }))
    }
}

impl Procedure for Scan {
    type Output = Output;

    fn request(&self) -> Request {
        let child = self.child.clone();
        match &self.phase {
            Phase::Reading => Request::Read(child.id() - 1),
            Phase::Comparing(parent) => Request::Continues { child, parent: parent.clone() },
            Phase::AskingCarried => Request::Carried { top: self.top.clone(), lowest: child },
        }
    }

    fn resume(self, response: Response) -> Step<Self, Output> {
        match (self.phase.clone(), response) {
            (Phase::Reading, Response::Entry(Some(parent))) => self.at(Phase::Comparing(parent)),
            (Phase::Comparing(child), Response::Bool(continues))
                if continues || mutant!(TrustParent) =>
            {
                Self { child, ..self }.visit()
            }
            (Phase::Reading, Response::Entry(None))
            | (Phase::Comparing(_), Response::Bool(_) | Response::Failed(Fault::Vanished)) => {
                self.at(Phase::AskingCarried)
            }
            (Phase::AskingCarried, Response::Stamp(carried)) => {
                self.end(carried.filter(|_| !mutant!(IgnoreCarried)))
            }
            (Phase::AskingCarried, Response::Failed(Fault::Vanished)) => self.end(None),
            (_, other) => Step::Done(Err(other.fault())),
        }
    }
}
