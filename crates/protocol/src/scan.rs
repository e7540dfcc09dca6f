//! The scan: finds the state that belongs to an entry. Spec: "View".
//!
//! 1. If the entry is stamped, that is its state.
//! 2. Otherwise read the entry below, and ask whether the foreign one continues it. If so, go on
//!    from there; a view known from before ends the walk early.
//! 3. If it is absent or does not match, the scan breaks: nothing is known below this point.

use std::sync::Arc;

use crate::ids::SnapshotId;
use crate::ledger::Ledger;
use crate::log::{Entry, State, View};
use crate::procedure::{Procedure, Step};
use crate::request::{Fault, Request, Response};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scan {
    top: Entry,
    known: Option<View>,
    child: Entry,
    /// The entry below `child`, once it is read.
    parent: Option<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scanned {
    /// The entry that the scan began at, with its state.
    pub(crate) view: View,
    /// The lowest id that the result rests on.
    pub(crate) bottom: SnapshotId,
    pub(crate) broke: bool,
}

type Output = Result<Scanned, Fault>;

impl Scan {
    pub(crate) fn start(top: Entry, known: Option<View>) -> Step<Self, Output> {
        Self { child: top.clone(), top, known, parent: None }.visit()
    }

    fn visit(mut self) -> Step<Self, Output> {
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
        self.parent = known.and_then(View::head).filter(|head| head.id() == id - 1).cloned();
        Step::Continue(self)
    }

    fn broken(self) -> Step<Self, Output> {
        // The child is foreign, so it holds no receipt: the empty ledger is complete from it on.
        let since = self.child.id() - 1;
        let state = Arc::new(State { ledger: Ledger::empty(since), ..State::default() });
        let view = View { head: Some(self.top), state, is_stamped: false };
        Step::Done(Ok(Scanned { view, bottom: since, broke: true }))
    }
}

impl Procedure for Scan {
    type Output = Output;

    fn request(&self) -> Request {
        match self.parent.clone() {
            None => Request::Read(self.child.id() - 1),
            Some(parent) => Request::Continues { child: self.child.clone(), parent },
        }
    }

    fn resume(mut self, response: Response) -> Step<Self, Output> {
        match (self.parent.take(), response) {
            (None, Response::Entry(Some(parent))) => {
                Step::Continue(Self { parent: Some(parent), ..self })
            }
            (Some(child), Response::Bool(continues)) if continues || mutant!(TrustParent) => {
                Self { child, ..self }.visit()
            }
            (None, Response::Entry(None))
            | (Some(_), Response::Bool(_) | Response::Failed(Fault::Vanished)) => self.broken(),
            (_, other) => Step::Done(Err(other.fault())),
        }
    }
}
