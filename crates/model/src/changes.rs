//! A log whose entries hold only changes, as Delta's do, with checkpoints that carry the stamp.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use lakelatch_protocol::{Fault, LogEntry, SnapshotId, Stamp, Uuid};

use crate::store::Content;

type Log = BTreeMap<SnapshotId, LogEntry>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Changes {
    /// By id, the entry that each checkpoint was made of, and its files. A checkpoint outlives its
    /// entry until the log is trimmed.
    checkpoints: BTreeMap<SnapshotId, (Uuid, u64)>,
    /// The table's creation is the base of a replay until it is deleted with entry 1.
    is_creation_gone: bool,
    /// The stamp that each foreign entry left in place.
    pub(crate) carried: BTreeMap<Uuid, Stamp>,
    /// The id below which another tool is cleaning up.
    pub(crate) cleaned_below: SnapshotId,
}

impl Changes {
    /// The files of `entry`, from the newest checkpoint and whatever is now in the slots above it.
    pub(crate) fn replay(&self, entry: &LogEntry, log: &Log) -> Option<u64> {
        let at = |id: SnapshotId| if id == entry.id() { Some(entry) } else { log.get(&id) };
        let (from, files) = match self.checkpoints.range(..=entry.id()).next_back() {
            Some((id, (uuid, files))) => (at(*id)?.uuid() == *uuid).then_some((*id, *files))?,
            None => (!self.is_creation_gone).then_some((0, 0))?,
        };
        (from + 1..=entry.id()).try_fold(files, |files, id| {
            let change = Content::of(at(id)?);
            Some(files & !change.removed() | change.added())
        })
    }

    /// Makes entry `id` readable by itself, and returns whether it has a checkpoint now.
    pub(crate) fn checkpoint(&mut self, id: SnapshotId, log: &Log) -> bool {
        let made = log.get(&id).and_then(|entry| Some((entry.uuid(), self.replay(entry, log)?)));
        self.checkpoints.extend(made.map(|made| (id, made)));
        self.checkpoints.contains_key(&id)
    }

    pub(crate) fn stamp_of<'a>(&'a self, entry: &'a LogEntry) -> Option<&'a Stamp> {
        entry.stamp().or_else(|| self.carried.get(&entry.uuid()))
    }

    /// Whether foreign `child` was built on `parent`. A change does not name its parent, so only
    /// the stamp that it carries can tell one of our entries from a late put.
    pub(crate) fn continues(
        &self,
        child: &LogEntry,
        parent: &LogEntry,
        log: &Log,
    ) -> Result<bool, Fault> {
        let uuid = |stamp: Option<&Stamp>| stamp.map(|stamp| stamp.uuid);
        let is_parent = if parent.stamp().is_none() && parent.id() > 1 {
            true
        } else {
            self.replay(child, log).ok_or(Fault::Vanished)?;
            uuid(self.stamp_of(child)) == uuid(parent.stamp())
        };
        Ok(is_parent && !Content::of(child).restores)
    }

    /// The files that entries `ids` add, and those that the entries after each of them remove.
    pub(crate) fn references(
        &self,
        ids: &RangeInclusive<SnapshotId>,
        is_retained: bool,
        log: &Log,
    ) -> Result<u64, Fault> {
        let (first, last) = (*ids.start(), *ids.end());
        let mut files = 0;
        for (id, entry) in log.range(first..=last + 1) {
            let change = Content::of(entry);
            files |= if *id > first { change.removed() } else { 0 };
            if *id > last {
                break;
            }
            files |= change.added();
            // Without the next entry, only a replay can tell what this one holds.
            match self.replay(entry, log).filter(|_| !log.contains_key(&(id + 1))) {
                Some(all) if *id == last => files |= all,
                Some(_) if is_retained => return Err(Fault::Vanished),
                _ => {}
            }
        }
        Ok(files)
    }

    /// An entry has been deleted.
    pub(crate) fn forget(&mut self, id: SnapshotId) {
        self.is_creation_gone |= id <= 1;
    }

    /// Deletes the checkpoints of entries that are gone, if a later one at or below `floor` is left.
    pub(crate) fn trim(&mut self, floor: SnapshotId, log: &Log) {
        let kept = self.checkpoints.range(..=floor).next_back().map_or(0, |(id, _)| *id);
        self.checkpoints.retain(|id, _| *id >= kept || log.contains_key(id));
    }
}
