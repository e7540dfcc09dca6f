//! How a staged snapshot becomes the head: put and confirmed, ratified and backfilled, or swapped.

use std::sync::Arc;

use super::{Call, Consulted, Freshness, Intent, Next, Phase, Stepped};
use crate::coordinator::{Backlog, CoordinatorSession, Duty};
use crate::error::Error;
use crate::log::{LogEntry, Operation, View};
use crate::procedure::Step;
use crate::request::{Fault, PutReply};

impl<I: Intent> Call<I> {
    /// The parent says who decides the next id.
    pub(super) fn sending(&self, next: Next) -> Phase {
        let stamp = next.parent.as_ref().and_then(LogEntry::stamp);
        match stamp.and_then(|stamp| stamp.state.session.clone()) {
            _ if self.context.swaps() => Phase::Swapping(next),
            Some(session) if !self.is_on_store_alone && !mutant!(BypassCoordinator) => {
                Phase::Ratifying { session, entry: next.entry }
            }
            _ => Phase::Putting(next),
        }
    }

    fn note_sent(&mut self, entry: &LogEntry, reply: PutReply) {
        let is_lost =
            reply == PutReply::Exists || (reply == PutReply::Contested && mutant!(TrustConflict));
        // An adoption holds nothing of the intent's.
        if !is_lost && entry.stamp().is_none_or(|stamp| stamp.operation != Operation::Adopt) {
            self.sent.insert(entry.id());
            self.seen = 0;
        }
    }

    pub(super) fn ratified(
        mut self,
        session: Arc<CoordinatorSession>,
        entry: LogEntry,
        reply: PutReply,
    ) -> Stepped<I> {
        self.note_sent(&entry, reply);
        match (reply, View::of(&entry)) {
            (PutReply::Created, Some(view)) => {
                // The known view is that of the entry's parent.
                let before = self.context.known.as_ref().map_or(&[][..], View::pending);
                let backlog = Backlog::of(session, [before, &[entry]].concat());
                self.faults = 0;
                self.decide(View { backlog, ..view }, Freshness::Fresh)
            }
            (PutReply::Created, None) => self.fail(Error::Storage(Fault::Permanent)),
            (PutReply::Exists | PutReply::Contested, _) => self.lost_race(),
            // As after a put: the next view shows it, or leads to a commit that competes with it.
            (PutReply::Unknown, _) => self.faulted(Fault::Transient, None),
        }
    }

    pub(super) fn put(mut self, next: Next, reply: PutReply) -> Stepped<I> {
        self.note_sent(&next.entry, reply);
        match reply {
            PutReply::Created if mutant!(NoConfirm) && next.parent.is_some() => {
                self.confirmed(&next)
            }
            PutReply::Created if next.parent.as_ref().is_some_and(LogEntry::vouches) => {
                Step::Continue(self.at(Phase::Confirming(next)))
            }
            PutReply::Created if mutant!(ConfirmFirstPut) => self.confirmed(&next),
            // There is no parent to show that the id had not been used and freed before.
            PutReply::Created => Step::Continue(self.look()),
            PutReply::Exists | PutReply::Contested => self.lost_race(),
            PutReply::Unknown if mutant!(ResendPut) => {
                Step::Continue(self.at(Phase::Putting(next)))
            }
            // Whether or when it lands, it can only land at this id, on the view it was made for.
            // So the next view either shows it, or leads to a put that competes with it.
            PutReply::Unknown => self.faulted(Fault::Transient, None),
        }
    }

    /// A catalog never frees an id, so what it has added was the head.
    pub(super) fn swapped(mut self, next: &Next, reply: PutReply) -> Stepped<I> {
        self.note_sent(&next.entry, reply);
        match reply {
            PutReply::Created => self.confirmed(next),
            PutReply::Exists | PutReply::Contested => self.lost_race(),
            PutReply::Unknown => self.faulted(Fault::Transient, None),
        }
    }

    pub(super) fn confirmed(mut self, next: &Next) -> Stepped<I> {
        self.faults = 0;
        match View::of(&next.entry) {
            Some(view) => self.decide(view, Freshness::Fresh),
            None => self.fail(Error::Storage(Fault::Permanent)),
        }
    }

    /// Whether the call cannot go on until the store has all of `view`.
    fn needs_backfill(&self, view: &View) -> bool {
        let follows_release = view.session().is_none() && !mutant!(PutOnPendingRelease);
        self.intent.duty() == Duty::Always || follows_release
    }

    /// Whether the backlog of `view` is backfilled before the intent decides on it.
    pub(super) fn backfills_first(&self, view: &View) -> bool {
        let is_due = view.backlog.as_ref().is_some_and(Backlog::is_due)
            && self.has_backfilled != Some(false);
        let is_ending =
            || matches!(self.clone().consult(view.clone(), Freshness::Fresh), Consulted::Done(_));
        self.intent.duty() != Duty::None && (self.needs_backfill(view) || (is_due && is_ending()))
    }

    pub(super) fn backfilled(mut self, view: View, result: Result<(), Error>) -> Stepped<I> {
        self.has_backfilled = Some(result.is_ok());
        match result {
            Ok(()) => self.decide(View { backlog: None, ..view }, Freshness::Fresh),
            // What is ratified is committed, whenever the store gets it.
            Err(Error::Storage(_)) if !self.needs_backfill(&view) => {
                self.decide(view, Freshness::Fresh)
            }
            Err(error) => self.fail(error),
        }
    }
}
