//! What processes send each other to share a snapshot. Spec: "Sharing".

use serde::{Deserialize, Serialize};

use crate::commit::Group;
use crate::ids::{SnapshotId, Uuid};
use crate::ledger::NodeName;
use crate::log::{LogEntry, View};

/// When a commit asks whether another process would publish its groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sharing {
    /// Never.
    Never,
    /// After each race that it loses.
    AfterLoss,
    /// Also before its first try.
    AtOnce,
}

/// Appends that any process may publish, at any later time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Offer {
    /// It is random, and made during the owner's call.
    pub id: Uuid,
    /// They are published only above this id.
    pub above: SnapshotId,
    /// Each with its index in the owner's batch.
    pub groups: Vec<(usize, Group)>,
}

impl Offer {
    /// The groups as a leader commits them.
    pub fn into_guests(self) -> Vec<Group> {
        let offered_above = Some(self.above);
        self.groups.into_iter().map(|(_, group)| Group { offered_above, ..group }).collect()
    }
}

/// A leader's word that a snapshot was the head after it had found some offers.
///
/// It holds no verdict. Each owner judges its own groups on that snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notice {
    offers: Vec<Uuid>,
    id: SnapshotId,
    uuid: Uuid,
    /// The top node of its ledger, which an owner can then read at the same time.
    pub(crate) node: Option<NodeName>,
}

impl Notice {
    /// `view` must be that of a call which began after the `offers` were found.
    pub fn new(offers: Vec<Uuid>, view: &View) -> Option<Self> {
        let node = view.state().ledger.root().children().next().map(|(name, _)| name);
        // The snapshot alone must give the whole view.
        let head = view.head().filter(|head| head.id() == view.id() && !view.is_adrift);
        head.map(|head| Self { offers, id: head.id(), uuid: head.uuid(), node })
    }

    /// The snapshot's id.
    pub fn id(&self) -> SnapshotId {
        self.id
    }

    /// Whether the snapshot was the head after `offer` was made.
    pub fn answers(&self, offer: Uuid) -> bool {
        self.offers.contains(&offer) || mutant!(TrustAnyNotice)
    }

    /// The view that it vouches for, if `read` is that very snapshot and holds its state.
    pub(crate) fn view(&self, read: &LogEntry) -> Option<View> {
        // What follows a release depends on whether its coordinator still holds it.
        let is_vouched = (read.uuid() == self.uuid || mutant!(NoticeById)) && !read.is_release();
        View::of(read).filter(|_| is_vouched)
    }
}
