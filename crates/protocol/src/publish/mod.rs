//! The loop behind every decision: view, decide, publish, confirm. Spec: "Publish".
//!
//! 1. Take a view, and let the intent decide on it. It may first ask for more.
//! 2. If it wants a new snapshot, stage that under a fresh uuid, and put it at the next id, once.
//! 3. If the put created it, read the parent again. If that still stands, the new snapshot was the
//!    head: it is the next view. After anything else, take a new view.
//! 4. Let the intent decide again. It sees its own effect in the state, or it does not.
//!
//! So no answer to a put is ever taken as the outcome. Only views are.
//!
//! If the view names a coordinator, that ratifies the snapshot instead, and its answer confirms it.
//! Before an intent ends on a view with a backlog, it backfills as its duty is. Where a catalog
//! [swaps](crate::swap), that confirms the snapshot too.
//!
//! A commit may start from a view that is merely known. That view chooses what to publish and
//! nothing else, and its head is read again before the put. It may also [`offer`] its groups to
//! another process.

mod intent;
mod offer;
mod send;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::intent::puts;
pub(crate) use self::intent::{Decision, DecisionInput, Intent, Need, Plan};
use self::offer::{Offering, Share};
use crate::coordinator::{Backfill, CoordinatorSession, Duty};
use crate::error::{Error, Failure};
use crate::ids::{SnapshotId, Uuid};
use crate::ledger::{Edit, Missing, NodeName, Nodes, Spill};
use crate::log::{LogEntry, Stamp, View};
use crate::procedure::{Context, Outcome, Procedure, Step};
use crate::request::{Draft, Fault, Pause, Request, Response};
use crate::share::Sharing;
use crate::view::TakeView;
use crate::{names, swap};

/// Runs an intent to its end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decide<I> {
    call: Call<I>,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Call<I> {
    intent: I,
    /// Its nonce is counted up with each try, and `known` is the last view that was real.
    context: Context,
    nodes: Nodes,
    sent: BTreeSet<SnapshotId>,
    /// The head of the last fresh view that lacked the intent's effect, unless a put has followed.
    seen: SnapshotId,
    /// How many races it has lost.
    losses: u16,
    /// How many faults it has met since it last won or lost a race.
    faults: u16,
    /// The head whose metadata was last found missing.
    vanished: Option<Uuid>,
    /// Whether its last backfill succeeded, if it has made one. After a failure it makes no more.
    has_backfilled: Option<bool>,
    is_on_store_alone: bool,
    share: Share,
}

/// Why a view may be built on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Freshness {
    /// It was taken during this call.
    Fresh,
    /// It was real once.
    Known,
    /// Another commit of this process has created it, and is confirming it.
    Promised,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Viewing(TakeView),
    Asking {
        view: View,
        freshness: Freshness,
        request: Request,
    },
    Staging {
        draft: Arc<Draft>,
        freshness: Freshness,
    },
    /// `next` is staged on the predecessor's promise, unless that gave nothing to publish.
    Succeeding {
        next: Option<Next>,
    },
    Putting(Next),
    Confirming(Next),
    Swapping(Next),
    Ratifying {
        session: Arc<CoordinatorSession>,
        entry: LogEntry,
    },
    Backfilling {
        view: View,
        backfill: Backfill,
    },
    Offering(Offering),
    Pausing(Pause),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Next {
    parent: Option<LogEntry>,
    entry: LogEntry,
}

/// What follows from showing an intent a view.
enum Consulted<T> {
    /// It needs to know more, or has a snapshot to stage.
    Next(Phase),
    Done(T),
    LookAgain,
}

type Stepped<I> = Step<Decide<I>, Outcome<<I as Intent>::Output>>;

impl<I: Intent> Decide<I> {
    /// Starts with a fresh view.
    pub(crate) fn fresh(intent: I, context: Context) -> Self {
        Call::new(intent, context).look()
    }

    /// Starts with a view of the store, and puts there, whatever coordinator the table names.
    pub(crate) fn on_store_alone(intent: I, context: Context) -> Self {
        Call { is_on_store_alone: true, ..Call::new(intent, context) }.look()
    }

    /// Starts from the known view, or from the one that a predecessor has `promised`.
    pub(crate) fn eager(
        intent: I,
        context: Context,
        promised: Option<View>,
        sharing: Sharing,
    ) -> Self {
        let share = if sharing == Sharing::Never { Share::Barred } else { Share::Allowed };
        let call = Call { share, ..Call::new(intent, context) };
        if sharing == Sharing::AtOnce && promised.is_none() && call.may_offer() {
            call.find_leader(false)
        } else {
            call.start(promised)
        }
    }

    /// The view that the snapshot just created will be, if it is confirmed.
    pub fn promise(&self) -> Option<View> {
        match &self.phase {
            Phase::Confirming(next) => View::of(&next.entry),
            Phase::Backfilling { view, .. } => Some(view.clone()),
            _ => None,
        }
    }
}

impl<I: Intent> Call<I> {
    fn new(intent: I, context: Context) -> Self {
        let (nodes, sent, seen, losses, faults, vanished) = Default::default();
        let (has_backfilled, is_on_store_alone) = (None, false);
        Self {
            intent,
            context,
            nodes,
            sent,
            seen,
            losses,
            faults,
            vanished,
            has_backfilled,
            is_on_store_alone,
            share: Share::Barred,
        }
    }

    fn start(self, promised: Option<View>) -> Decide<I> {
        let start = match promised {
            Some(view) => Some((view, Freshness::Promised)),
            None => self.context.known.clone().map(|view| (view, Freshness::Known)),
        };
        match start.filter(|(view, _)| view.head.is_some()) {
            Some((view, freshness)) => self.speculate(view, freshness),
            None => self.look(),
        }
    }

    fn at(self, phase: Phase) -> Decide<I> {
        Decide { call: self, phase }
    }

    fn look(mut self) -> Decide<I> {
        self.nodes.clear();
        let view = if self.is_on_store_alone {
            TakeView::on_store_alone(self.context.limits)
        } else {
            self.context.take_view()
        };
        self.at(Phase::Viewing(view))
    }

    /// Shows the intent a view, and turns its plan, if any, into the next phase.
    fn consult(&mut self, view: View, freshness: Freshness) -> Consulted<I::Output> {
        let is_fresh = freshness == Freshness::Fresh || mutant!(StaleAcknowledgement);
        let (nodes, sent, offered_above) = (&self.nodes, &self.sent, self.offered_above());
        let swaps = self.context.swaps();
        let input = DecisionInput { view: &view, is_fresh, nodes, sent, offered_above, swaps };
        let decision = match swap::adoption(&view).filter(|_| self.intent.duty() != Duty::None) {
            Some(plan) => Ok(Decision::Publish(plan)),
            None => self.intent.decide(&input),
        };
        let drafted = match decision {
            Ok(Decision::Done(output)) => return Consulted::Done(output),
            Ok(Decision::LookAgain) => return Consulted::LookAgain,
            Ok(Decision::Publish(plan)) => self.draft(&view, plan).map_err(Need::from),
            Err(need) => Err(need),
        };
        Consulted::Next(match drafted {
            Ok(draft) => Phase::Staging { draft: Arc::new(draft), freshness },
            Err(Need(request)) => Phase::Asking { view, freshness, request },
        })
    }

    fn draft(&mut self, view: &View, plan: Plan) -> Result<Draft, Missing> {
        let Plan { operation, change, mut state, edit } = plan;
        let (id, uuid) = (view.id() + 1, Uuid(self.context.nonce.wrapping_add(1)));
        let first = NodeName { branch_id: self.context.branch_id, slot: id, uuid, index: 0 };
        let mut spill = Spill::new(first, &self.nodes, self.context.limits);
        let (edit, naming) = match self.context.swaps() {
            true => names::split(edit, view, &self.nodes)?,
            false => (edit, Edit::Keep),
        };
        state.ledger = state.ledger.apply(edit, &mut spill)?;
        state.register = state.register.apply(naming, &mut spill)?;
        let nodes = spill.into_written();
        self.context.nonce = uuid.0;
        let parent = view.head.clone();
        let stamp = Stamp {
            uuid,
            parent: parent.as_ref().map(LogEntry::uuid),
            operation,
            state: state.into(),
            last_foreign: Some(view.last_foreign()),
            tally: None,
        };
        Ok(Draft { parent, id, stamp, change, nodes })
    }

    /// Goes on from a view that is not fresh, and so can end nothing.
    fn speculate(mut self, view: View, freshness: Freshness) -> Decide<I> {
        // The store may not have a release yet, or may have it back after it has expired.
        if view.head().is_some_and(LogEntry::is_release) {
            return self.look();
        }
        match self.consult(view, freshness) {
            Consulted::Next(phase) => self.at(phase),
            _ if freshness == Freshness::Promised => self.at(Phase::Succeeding { next: None }),
            _ => self.look(),
        }
    }

    fn decide(mut self, view: View, freshness: Freshness) -> Stepped<I> {
        if freshness != Freshness::Fresh {
            return Step::Continue(self.speculate(view, freshness));
        }
        let (id, is_adrift) = (view.id(), view.is_adrift);
        self.context.known = Some(view.clone());
        if let Some(backlog) = view.backlog.as_ref().filter(|_| self.backfills_first(&view)) {
            let backfill = Backfill::of(backlog, self.context.limits);
            return Step::Continue(self.at(Phase::Backfilling { view, backfill }));
        }
        match self.consult(view, freshness) {
            Consulted::Next(phase) => {
                // Until the intent has read all that it needs, the view may still hold its effect.
                if (matches!(phase, Phase::Staging { .. }) && !is_adrift) || mutant!(GivenUpUnread)
                {
                    self.seen = id;
                }
                Step::Continue(self.at(phase))
            }
            Consulted::Done(value) => {
                let wants_hint = !self.sent.is_empty() || self.has_backfilled == Some(true);
                Step::Done(Outcome { value, view: self.context.known, wants_hint })
            }
            Consulted::LookAgain => Step::Continue(self.look()),
        }
    }

    fn failure(&self, error: Error) -> Failure {
        let puts = puts(&error, &self.sent, self.offered_above(), self.seen);
        Failure::new(error, puts)
    }

    fn fail(self, error: Error) -> Stepped<I> {
        let failure = self.failure(error);
        Step::Done(Outcome::bare(self.intent.fail(failure)))
    }

    fn lost_race(mut self) -> Stepped<I> {
        self.losses += 1;
        self.faults = 0;
        if self.losses > self.context.limits.losses_max {
            return self.fail(Error::Contended);
        }
        Step::Continue(if self.may_offer() {
            self.find_leader(true)
        } else {
            self.pause_after_loss()
        })
    }

    fn pause_after_loss(self) -> Decide<I> {
        let pause = Pause::Contention(self.losses.into());
        self.at(Phase::Pausing(pause))
    }

    /// Goes on after a request about `head` failed.
    fn faulted(mut self, fault: Fault, head: Option<&LogEntry>) -> Stepped<I> {
        let head = head.map(LogEntry::uuid);
        match fault {
            Fault::Transient if self.faults < self.context.limits.faults_max => {
                self.faults += 1;
                let pause = Pause::Fault(self.faults.into());
                Step::Continue(self.at(Phase::Pausing(pause)))
            }
            // Expiry passes an entry only once it is not the head. Twice on one head is damage.
            Fault::Vanished if self.vanished != head => {
                self.vanished = head;
                self.lost_race()
            }
            _ => self.fail(Error::Storage(fault)),
        }
    }

    /// Goes on after the format has rejected `request`.
    fn rejected(mut self, request: &Request) -> Stepped<I> {
        let error = Error::Storage(Fault::Permanent);
        let failure = self.failure(error.clone());
        if self.intent.take_rejection(request, failure) {
            Step::Continue(self.look())
        } else {
            self.fail(error)
        }
    }

    fn answered(mut self, view: View, freshness: Freshness, response: Response) -> Stepped<I> {
        let heard = match response {
            Response::Nodes(nodes) => {
                let before = self.nodes.len();
                self.nodes.extend(nodes);
                if self.nodes.len() > before { Ok(()) } else { Err(Fault::Permanent) }
            }
            response => self.intent.hear(response),
        };
        match heard {
            Ok(()) => self.decide(view, freshness),
            Err(fault) => self.faulted(fault, view.head()),
        }
    }

    fn staged(
        mut self,
        draft: &Arc<Draft>,
        freshness: Freshness,
        response: Response,
    ) -> Stepped<I> {
        let parent = draft.parent.clone();
        let staged = match response {
            Response::Both(both) => match (both.1, &parent) {
                (Response::Entry(read), Some(parent)) if parent.is(read.as_ref()) => both.0,
                (Response::Entry(_), _) => {
                    self.context.known = None;
                    return Step::Continue(self.look());
                }
                (other, _) => Response::Failed(other.fault()),
            },
            response => response,
        };
        let entry = match staged {
            Response::Staged(entry) => entry,
            Response::Rejected => return self.rejected(&Request::Stage(draft.clone())),
            other => return self.faulted(other.fault(), parent.as_ref()),
        };
        // With the new nodes at hand, deciding on the confirmed entry reads nothing.
        self.nodes.extend(draft.nodes.clone());
        let next = Next { parent, entry };
        let phase = if freshness == Freshness::Promised && !mutant!(PutOnUnconfirmed) {
            Phase::Succeeding { next: Some(next) }
        } else {
            self.sending(next)
        };
        Step::Continue(self.at(phase))
    }

    fn succeeded(mut self, next: Option<Next>, predecessor: Option<View>) -> Decide<I> {
        let Some(predecessor) = predecessor else { return self.look() };
        let is_kept =
            |next: &Next| next.parent.as_ref().is_some_and(|it| it.is(predecessor.head()));
        let next = next.filter(is_kept);
        self.context.known = Some(predecessor.clone());
        match next {
            Some(next) => {
                let phase = self.sending(next);
                self.at(phase)
            }
            None if predecessor.head.is_some() => self.speculate(predecessor, Freshness::Known),
            None => self.look(),
        }
    }
}

/// Whether a known parent is read again before the put. A coordinator checks the parent itself.
fn is_reread(draft: &Draft) -> bool {
    let stamp = draft.parent.as_ref().and_then(LogEntry::stamp);
    stamp.is_none_or(|stamp| stamp.state.session.is_none()) && !mutant!(NoRereadBeforePut)
}

impl<I: Intent> Procedure for Decide<I> {
    type Output = Outcome<I::Output>;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::Viewing(view) => view.request(),
            Phase::Asking { request, .. } => request.clone(),
            Phase::Staging { draft, freshness: Freshness::Known }
                if is_reread(draft) && !self.call.context.swaps() =>
            {
                let reread = Request::Read(draft.id - 1);
                Request::Both(Box::new((Request::Stage(draft.clone()), reread)))
            }
            Phase::Staging { draft, .. } => Request::Stage(draft.clone()),
            Phase::Succeeding { .. } => Request::AwaitPredecessor,
            Phase::Putting(next) => Request::Put(next.entry.clone()),
            Phase::Swapping(next) => Request::Swap(next.entry.clone()),
            Phase::Confirming(next) => Request::Read(next.entry.id() - 1),
            Phase::Ratifying { session, entry } => {
                Request::Ratify { session: session.clone(), entry: entry.clone() }
            }
            Phase::Backfilling { backfill, .. } => backfill.request(),
            Phase::Offering(offering) => offering.request(),
            Phase::Pausing(pause) => Request::Pause(*pause),
        }
    }

    fn resume(self, response: Response) -> Stepped<I> {
        let Self { call, phase } = self;
        match (phase, response) {
            (Phase::Viewing(view), response) => match view.resume(response) {
                Step::Continue(view) => Step::Continue(call.at(Phase::Viewing(view))),
                Step::Done(Ok(view)) => call.decide(view, Freshness::Fresh),
                Step::Done(Err(error)) => call.fail(error),
            },
            (Phase::Asking { request, .. }, Response::Rejected) => call.rejected(&request),
            (Phase::Asking { view, freshness, .. }, response) => {
                call.answered(view, freshness, response)
            }
            (Phase::Staging { draft, freshness }, response) => {
                call.staged(&draft, freshness, response)
            }
            (Phase::Succeeding { next }, Response::View(predecessor)) => {
                Step::Continue(call.succeeded(next, predecessor))
            }
            (Phase::Putting(next), Response::Put(reply)) => call.put(next, reply),
            (Phase::Swapping(next), Response::Put(reply)) => call.swapped(&next, reply),
            (Phase::Confirming(next), Response::Entry(read)) => match &next.parent {
                Some(parent) if parent.is(read.as_ref()) => call.confirmed(&next),
                _ => call.lost_race(),
            },
            (Phase::Ratifying { session, entry }, Response::Put(reply)) => {
                call.ratified(session, entry, reply)
            }
            (Phase::Backfilling { view, backfill }, response) => match backfill.resume(response) {
                Step::Continue(backfill) => {
                    Step::Continue(call.at(Phase::Backfilling { view, backfill }))
                }
                Step::Done(result) => call.backfilled(view, result),
            },
            (Phase::Offering(offering), response) => call.offering(offering, response),
            (Phase::Pausing(_), _) => Step::Continue(call.look()),
            (_, other) => call.faulted(other.fault(), None),
        }
    }
}
