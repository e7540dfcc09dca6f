//! What a call wants of the table, and what it is shown.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::Hash;

use crate::commit::Group;
use crate::coordinator::Duty;
use crate::error::{Error, Failure, Puts};
use crate::ids::SnapshotId;
use crate::ledger::{Edit, Missing, Nodes};
use crate::log::{Operation, State, View};
use crate::request::{Change, Fault, Request, Response};

/// What one call wants, as a function of the views that it is shown.
pub trait Intent: Clone + Eq + Hash + Debug {
    type Output;

    /// Decides on a view. It is called again after each [`Need`] is met.
    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need>;

    /// Takes the answer to a request of its own.
    fn hear(&mut self, response: Response) -> Result<(), Fault> {
        Err(response.fault())
    }

    /// Takes the format's rejection of `request`, and returns whether it has other work to go on
    /// with. `failure` is the verdict for whatever it gives up.
    fn take_rejection(&mut self, _request: &Request, _failure: Failure) -> bool {
        false
    }

    /// Whether another process could publish all that it still wants, as far as the `known` view tells.
    fn is_shareable(&self, _known: Option<&View>) -> bool {
        false
    }

    /// Gives up the groups of other processes, and returns its own open ones, by index.
    fn offer(&mut self) -> Vec<(usize, Group)> {
        Vec::new()
    }

    /// What it does about entries that are not backfilled. One without a duty writes nothing.
    fn duty(&self) -> Duty {
        Duty::None
    }

    /// Ends without a decision.
    fn fail(self, failure: Failure) -> Self::Output;
}

/// What an intent decides on.
#[derive(Debug)]
pub struct DecisionInput<'a> {
    pub(crate) view: &'a View,
    /// Whether the view was the head during this call.
    pub(crate) is_fresh: bool,
    pub(crate) nodes: &'a Nodes,
    /// The ids at which a put of this call may have been stored.
    pub(crate) sent: &'a BTreeSet<SnapshotId>,
    /// Once it has made an offer: the id above which another process may publish that.
    pub(crate) offered_above: Option<SnapshotId>,
    /// Whether a catalog swaps, so that names lie in the register.
    pub(crate) swaps: bool,
}

impl DecisionInput<'_> {
    pub(crate) fn failure(&self, error: Error) -> Failure {
        // What was committed up to the horizon may have lost its receipt since, and what a rollback
        // has undone, another can restore.
        let state = self.view.state();
        let is_hidden =
            |id| id <= state.horizon || (id < state.epoch && !mutant!(RestartBehindRollback));
        let is_put_hidden = self.sent.first().is_some_and(|first| is_hidden(*first))
            && !mutant!(RestartBehindHorizon);
        let is_offer_hidden =
            self.offered_above.is_some_and(|above| is_hidden(above.saturating_add(1)))
                && !mutant!(OfferBehindHorizon);
        let puts = if error == Error::Closed && (is_put_hidden || is_offer_hidden) {
            Puts::Open
        } else {
            puts(&error, self.sent, self.offered_above, self.view.id())
        };
        Failure::new(error, puts)
    }

    /// Whether no snapshot can have been made by this call, or for it.
    pub(crate) fn is_unsent(&self) -> bool {
        self.sent.is_empty() && self.offered_above.is_none()
    }

    /// Whether snapshot `id` may have been made by this call, or for it.
    pub(crate) fn may_have_made(&self, id: SnapshotId) -> bool {
        self.sent.contains(&id) || self.offered_above.is_some_and(|above| id > above)
    }

    /// The last snapshot that this call may have made, for an intent that finds its effect in the view.
    pub(crate) fn published(&self) -> Option<SnapshotId> {
        self.sent.last().copied().filter(|id| *id <= self.view.id())
    }
}

/// What became of a call's puts and of its offer, if it ends with `error` on the view `seen`.
pub(super) fn puts(
    error: &Error,
    sent: &BTreeSet<SnapshotId>,
    offered_above: Option<SnapshotId>,
    seen: SnapshotId,
) -> Puts {
    let own = match sent.last() {
        None => Puts::None,
        Some(last) if *last <= seen || mutant!(UnknownIsNotCommitted) => Puts::Resolved,
        Some(_) => Puts::Open,
    };
    // No view rules an offer out, unless every later one refuses it too.
    let is_lasting = matches!(
        error,
        Error::Closed | Error::ContentChanged { .. } | Error::OverwriteChanged { .. }
    );
    match offered_above {
        Some(_) if mutant!(ForgetOffer) => own,
        Some(_) if is_lasting || mutant!(ViewEndsOffer) => own.max(Puts::Resolved),
        Some(_) => Puts::Open,
        None => own,
    }
}

/// A request that must be answered before an intent can decide.
#[derive(Debug)]
pub struct Need(pub(crate) Request);

impl From<Missing> for Need {
    fn from(missing: Missing) -> Self {
        Self(Request::ReadNodes(missing.0.into_iter().collect()))
    }
}

/// What an intent makes of a view.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is only returned, and taken apart at once")]
pub enum Decision<T> {
    Done(T),
    Publish(Plan),
    LookAgain,
}

/// The next snapshot: `state`, with `edit` applied to its ledger.
#[derive(Debug)]
pub struct Plan {
    pub(crate) operation: Operation,
    pub(crate) change: Change,
    pub(crate) state: State,
    pub(crate) edit: Edit,
}
