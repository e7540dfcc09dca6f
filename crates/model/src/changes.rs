//! A log whose entries hold only changes, as Delta's do, with checkpoints that carry the stamp.

use std::collections::BTreeMap;

use lakelatch_protocol::{Entry, SnapshotId, Stamp, Uuid};

use crate::store::Content;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Changes {
    /// The files as of some ids. Id 0 is the table's creation.
    pub(crate) checkpoints: BTreeMap<SnapshotId, u64>,
    /// The stamp that each foreign entry left in place.
    pub(crate) carried: BTreeMap<Uuid, Stamp>,
}

impl Changes {
    pub(crate) fn new() -> Self {
        Self { checkpoints: [(0, 0)].into(), carried: BTreeMap::new() }
    }

    /// The files of `entry`, from the newest checkpoint and whatever is now in the slots above it.
    pub(crate) fn replay(&self, entry: &Entry, log: &BTreeMap<SnapshotId, Entry>) -> Option<u64> {
        let (from, files) = self.checkpoints.range(..=entry.id()).next_back()?;
        (from + 1..=entry.id()).try_fold(*files, |files, id| {
            let change = Content::of(if id == entry.id() { entry } else { log.get(&id)? });
            Some(files & !(change.base & !change.files) | change.files & !change.base)
        })
    }

    pub(crate) fn stamp_of<'a>(&'a self, entry: &'a Entry) -> Option<&'a Stamp> {
        entry.stamp().or_else(|| self.carried.get(&entry.uuid()))
    }

    /// An entry has been deleted.
    pub(crate) fn forget(&mut self, id: SnapshotId) {
        self.checkpoints.retain(|at, _| *at > id);
    }
}
