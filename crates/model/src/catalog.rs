//! The simulated catalog that swaps. Its snapshots are those of the store's log, and each of its calls is atomic.

use std::collections::BTreeMap;

use lakelatch_protocol::{Ancestor, Ancestry, LogEntry, SnapshotId, Stamp, Uuid};

use crate::store::{Content, Store};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Catalog {
    pub(crate) head: Option<SnapshotId>,
    pub(crate) counter: SnapshotId,
    /// The stamp that it keeps beside the snapshots.
    pub(crate) last: Option<Stamp>,
    /// No move of the head takes it back.
    pub(crate) schema: u64,
    /// The snapshots whose parents are on record. Those that have expired may still be.
    pub(crate) links: BTreeMap<SnapshotId, Link>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    uuid: Uuid,
    parent: Option<SnapshotId>,
    is_own: bool,
    is_copy: bool,
}

impl Catalog {
    /// Takes in a snapshot. One of another branch does not become the head.
    pub(crate) fn add(&mut self, entry: &LogEntry, parent: Option<SnapshotId>, is_copy: bool) {
        self.counter = entry.id();
        self.links.insert(
            entry.id(),
            Link { uuid: entry.uuid(), parent, is_own: entry.stamp().is_some(), is_copy },
        );
    }
}

impl Store {
    pub(crate) fn ancestry(&self, of: Option<SnapshotId>) -> Ancestry {
        let Some(catalog) = &self.catalog else { return Ancestry::default() };
        let top = of.or(catalog.head).and_then(|id| self.log.get(&id));
        let (mut next, mut ancestors) = (top.map(LogEntry::id), Vec::new());
        while let Some((id, link)) = next.and_then(|id| Some((id, catalog.links.get(&id)?))) {
            let stamp = self.log.get(&id).and_then(LogEntry::stamp).cloned();
            let is_last = catalog.last.as_ref().is_some_and(|last| last.uuid == link.uuid);
            if link.is_own && stamp.is_none() && !is_last {
                break;
            }
            next = link.parent.filter(|_| !link.is_own);
            ancestors.push(Ancestor { id, uuid: link.uuid, stamp, is_copy: link.is_copy });
        }
        let (counter, last) = (catalog.counter, catalog.last.clone());
        Ancestry { counter, top: top.cloned(), ancestors, last }
    }

    /// Whether the catalog would add this entry of ours now.
    pub(crate) fn admits(&self, entry: &LogEntry) -> bool {
        let parent = entry.stamp().and_then(|stamp| stamp.parent);
        self.catalog.as_ref().is_some_and(|catalog| entry.id() > catalog.counter)
            && parent == self.head().map(LogEntry::uuid)
    }

    /// Adds an entry on top of the head, and makes it the head.
    pub(crate) fn swap(&mut self, entry: &LogEntry, is_copy: bool) {
        let Some(catalog) = &mut self.catalog else { return };
        catalog.add(entry, catalog.head, is_copy);
        catalog.head = Some(entry.id());
        catalog.schema = catalog.schema.max(Content::of(entry).schema);
        catalog.last = entry.stamp().cloned().or(catalog.last.take());
        self.log.insert(entry.id(), entry.clone());
    }

    /// Removes snapshots that no reference names. With `forgets`, their parents go off the record too.
    pub(crate) fn remove(&mut self, ids: &[SnapshotId], forgets: bool) {
        let Some(catalog) = &mut self.catalog else { return };
        let is_named = |id| catalog.head == Some(id) || self.tags.iter().any(|it| it.id() == id);
        self.log.retain(|id, _| !ids.contains(id) || is_named(*id));
        catalog.links.retain(|id, _| !forgets || self.log.contains_key(id));
    }
}
