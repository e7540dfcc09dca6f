//! Offers, and the board on which their leader answers. Spec: "Sharing".

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{DecodeError, open, seal};
use crate::commit::{Effect, Group, Task};
use crate::ids::{BranchId, Run, SnapshotId, Uuid};
use crate::share::{Notice, Offer};
use crate::stream::Advance;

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
    /// Those of the groups that are batches of streams, each with its group's index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    advances: Vec<(usize, Arc<Advance>)>,
    #[serde(flatten)]
    details: T,
}

impl<T: Serialize + DeserializeOwned> StoredOffer<T> {
    /// The content of the file.
    pub fn encode(offer: &Offer, details: T) -> String {
        let groups = offer.groups.iter().map(|(_, it)| (it.run, it.tasks.clone())).collect();
        let advances = offer.groups.iter().enumerate();
        let advances =
            advances.filter_map(|(at, (_, it))| Some((at, it.advance.clone()?))).collect();
        seal(&Self { id: offer.id, above: offer.above, groups, advances, details })
    }

    /// Reads the file.
    pub fn decode(bytes: &[u8]) -> Result<(Offer, T), DecodeError> {
        let Self { id, above, groups, advances, details } = open(bytes)?;
        let mut advances = BTreeMap::from_iter(advances);
        let groups = groups.into_iter().enumerate().map(|(at, (run, tasks))| {
            (at, Group { advance: advances.remove(&at), ..Group::new(run, tasks, Effect::Append) })
        });
        let groups: Vec<_> = groups.collect();
        let is_whole = |(_, group): &(usize, Group)| match &group.advance {
            Some(advance) => advance.run(group.run.began) == group.run && group.tasks.len() == 1,
            None => !group.run.job.is_stream(),
        };
        if !groups.iter().all(is_whole) {
            return Err(DecodeError::Damaged("a batch does not match its stream".into()));
        }
        Ok((Offer { id, above, groups }, details))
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
