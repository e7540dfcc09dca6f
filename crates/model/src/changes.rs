//! A log whose entries hold only changes, as Delta's do, with checkpoints that carry the stamp.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use lakelatch_protocol::{Fault, LogEntry, SnapshotId, Stamp, Uuid};

use crate::store::Content;

type Log = BTreeMap<SnapshotId, LogEntry>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Changes {
    /// By id. A checkpoint outlives its entry until the log is trimmed.
    checkpoints: BTreeMap<SnapshotId, Checkpoint>,
    /// The table's creation is the base of a replay until it is deleted with entry 1.
    is_creation_gone: bool,
    /// The stamp that each foreign entry left in place.
    pub(crate) carried: BTreeMap<Uuid, Stamp>,
    /// The id below which another tool is cleaning up.
    pub(crate) cleaned_below: SnapshotId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Checkpoint {
    /// The entry that it was made of.
    uuid: Uuid,
    files: u64,
    /// Files that this entry or an earlier one removed.
    tombstones: u64,
}

/// Whether a checkpoint lists the files that were removed. That of our expiry does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tombstones {
    Kept,
    Dropped,
}

impl Changes {
    /// The files of `entry`, if it can be read.
    pub(crate) fn replay(&self, entry: &LogEntry, log: &Log) -> Option<u64> {
        self.state(entry, log).map(|state| state.files)
    }

    /// The newest checkpoint, with whatever is now in the slots above it applied, up to `entry`.
    fn state(&self, entry: &LogEntry, log: &Log) -> Option<Checkpoint> {
        let at = |id: SnapshotId| if id == entry.id() { Some(entry) } else { log.get(&id) };
        let (from, mut files, mut removed) = match self.checkpoints.range(..=entry.id()).next_back()
        {
            Some((id, base)) if at(*id)?.uuid() == base.uuid => (*id, base.files, base.tombstones),
            None if !self.is_creation_gone => (0, 0, 0),
            _ => return None,
        };
        for id in from + 1..=entry.id() {
            let change = Content::of(at(id)?);
            files = files & !change.removed() | change.added();
            removed |= change.removed();
        }
        Some(Checkpoint { uuid: entry.uuid(), files, tombstones: removed & !files })
    }

    /// Makes entry `id` readable by itself, and returns whether it has a checkpoint now.
    pub(crate) fn checkpoint(&mut self, id: SnapshotId, tombstones: Tombstones, log: &Log) -> bool {
        if let Some(mut made) = log.get(&id).and_then(|entry| self.state(entry, log)) {
            if tombstones == Tombstones::Dropped {
                made.tombstones = 0;
            }
            self.checkpoints.insert(id, made);
        }
        self.checkpoints.contains_key(&id)
    }

    /// The files that the `oldest` entry and its checkpoint know to have been removed.
    pub(crate) fn leftovers(&self, oldest: &LogEntry) -> u64 {
        let checkpoint = self.checkpoints.get(&oldest.id());
        Content::of(oldest).removed() | checkpoint.map_or(0, |it| it.tombstones)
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
