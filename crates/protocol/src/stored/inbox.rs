//! Offers, and the board on which their leader answers. Spec: "Sharing".

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{DecodeError, open, seal};
use crate::commit::{Effect, Group, Task};
use crate::ids::{BranchId, Run, SnapshotId, Uuid};
use crate::share::{Notice, Offer};

/// The folder of the offers of all branches.
pub const INBOX_FOLDER: &str = "_lakelatch/inbox";

/// How the file names of a branch's offers begin. The offer's id follows.
pub fn offer_prefix(branch_id: BranchId) -> String {
    format!("{branch_id}-")
}

/// Where a branch's leader answers offers.
pub fn board_path(branch_id: BranchId) -> String {
    format!("_lakelatch/board-{branch_id}")
}

/// An offer, with what its owner's driver adds for the leader's: the tasks' files and its terms.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredOffer<T> {
    id: Uuid,
    above: SnapshotId,
    groups: Vec<(Run, Vec<Task>)>,
    #[serde(flatten)]
    details: T,
}

impl<T: Serialize + DeserializeOwned> StoredOffer<T> {
    /// The content of the file.
    pub fn encode(offer: &Offer, details: T) -> String {
        let groups = offer.groups.iter().map(|(_, it)| (it.run, it.tasks.clone())).collect();
        seal(&Self { id: offer.id, above: offer.above, groups, details })
    }

    /// Reads the file.
    pub fn decode(bytes: &[u8]) -> Result<(Offer, T), DecodeError> {
        let Self { id, above, groups, details } = open(bytes)?;
        let groups = groups.into_iter().map(|(run, tasks)| Group::new(run, tasks, Effect::Append));
        Ok((Offer { id, above, groups: groups.enumerate().collect() }, details))
    }
}

/// Who leads, and what it has answered. Only its notices bear on a promise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Board {
    /// The process that leads, unless it has resigned.
    pub leader: Option<Uuid>,
    /// When this was written, by the leader's clock.
    pub written_ms: i64,
    /// How long after an offer its notice usually comes.
    pub wait_ms: u64,
    /// How long a follower should wait for the board to change.
    pub patience_ms: u64,
    /// Whether the leader's snapshots survive power loss.
    pub is_synced: bool,
    /// The latest snapshot that the leader knows of.
    pub head: SnapshotId,
    /// How many notices there have been.
    pub count: u64,
    /// The last of them, oldest first.
    pub notices: Vec<Notice>,
}

impl Board {
    /// The content of the file.
    pub fn encode(&self) -> String {
        seal(self)
    }

    /// Reads the file.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        open(bytes)
    }
}
