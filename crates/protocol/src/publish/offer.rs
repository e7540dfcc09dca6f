//! Leaving a batch to the process that leads, in place of racing it. Spec: "Sharing".
//!
//! 1. Ask for a leader.
//! 2. Put the open groups in the inbox, once. From now on anyone may publish them, at any time.
//! 3. Wait for a notice that answers the offer, and read the snapshot that it names. That is a view.
//! 4. Decide on it as on any other. Without one, or if a group is still wanted, go on alone.

use super::{Call, Decide, Freshness, Intent, Phase, Stepped};
use crate::error::Error;
use crate::ids::{SnapshotId, Uuid};
use crate::log::View;
use crate::procedure::Step;
use crate::request::{Request, Response};
use crate::share::{Notice, Offer};

/// How far a call has come with its one offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Share {
    Barred,
    Allowed,
    /// Its groups may be published above this id.
    Offered(SnapshotId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Offering {
    FindingLeader { has_lost: bool },
    Putting(Offer),
    Waiting(Uuid),
    Reading(Notice),
}

impl Offering {
    pub(super) fn request(&self) -> Request {
        match self {
            Self::FindingLeader { has_lost } => Request::FindLeader { has_lost: *has_lost },
            Self::Putting(offer) => Request::Offer(offer.clone()),
            Self::Waiting(offer) => Request::AwaitNotice(*offer),
            Self::Reading(notice) => match (Request::Read(notice.id()), notice.node) {
                (read, Some(node)) => {
                    Request::Both(Box::new((read, Request::ReadNodes(vec![node]))))
                }
                (read, None) => read,
            },
        }
    }
}

impl<I: Intent> Call<I> {
    pub(super) fn may_offer(&self) -> bool {
        self.share == Share::Allowed && self.intent.is_shareable(self.context.known.as_ref())
    }

    pub(super) fn offered_above(&self) -> Option<SnapshotId> {
        match self.share {
            Share::Offered(above) => Some(above),
            _ => None,
        }
    }

    pub(super) fn find_leader(self, has_lost: bool) -> Decide<I> {
        self.at(Phase::Offering(Offering::FindingLeader { has_lost }))
    }

    /// Offers the open groups to a leader that has reached snapshot `head`.
    fn offer(mut self, head: SnapshotId, has_lost: bool) -> Stepped<I> {
        let groups = self.intent.offer();
        if groups.is_empty() {
            return self.fail(Error::Contended);
        }
        // The higher this is, the more the owner can tell from a later view.
        let above = head.max(self.context.known.as_ref().map_or(0, View::id) + u64::from(has_lost));
        self.share = Share::Offered(above);
        self.context.nonce = self.context.nonce.wrapping_add(1);
        let offer = Offer { id: Uuid(self.context.nonce), above, groups };
        Step::Continue(self.at(Phase::Offering(Offering::Putting(offer))))
    }

    pub(super) fn offering(mut self, phase: Offering, response: Response) -> Stepped<I> {
        let next = match (phase, response) {
            (Offering::FindingLeader { has_lost }, Response::Id(Some(head))) => {
                return self.offer(head, has_lost);
            }
            (Offering::FindingLeader { has_lost: false }, _) => self.start(None),
            (Offering::FindingLeader { has_lost: true }, _) => self.pause_after_loss(),
            (Offering::Putting(offer), Response::Done) => {
                self.at(Phase::Offering(Offering::Waiting(offer.id)))
            }
            (Offering::Waiting(offer), Response::Notice(Some(notice))) if notice.answers(offer) => {
                self.at(Phase::Offering(Offering::Reading(notice)))
            }
            (phase @ Offering::Reading(_), Response::Both(both)) => {
                if let Response::Nodes(nodes) = both.1 {
                    self.nodes.extend(nodes);
                }
                return self.offering(phase, both.0);
            }
            (Offering::Reading(notice), Response::Entry(Some(read))) => match notice.view(&read) {
                Some(view) => return self.decide(view, Freshness::Fresh),
                None => self.look(),
            },
            _ => self.look(),
        };
        Step::Continue(next)
    }
}
