//! The simulated table: a log, data files that hold rows, metadata, pins and tags.
//!
//! It stands in for both the store and the table format. Sets of files and of rows are bit masks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use lakelatch_protocol::ledger::{Node, NodeName};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{
    Fault, File, GcRoot, Guard, JobId, LogEntry, Notice, Offer, Origin, RetentionLimits,
    SnapshotId, Stamp, Uuid,
};

use crate::catalog::Catalog;
use crate::changes::{Changes, Tombstones};
use crate::coordinator::Coordinator;
use crate::values::Values;

/// What the model's format keeps in an entry's body, with the facts that the promises need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Content {
    /// The files that it was built on.
    pub(crate) base: u64,
    pub(crate) files: u64,
    /// The rows ever added in this lineage and not rolled back, overwritten ones included.
    pub(crate) applied: u64,
    /// The token of the job whose overwrite is the latest.
    pub(crate) overwriter: u64,
    /// How many of our rollbacks lie at or below it.
    pub(crate) rollbacks: u64,
    pub(crate) floor: SnapshotId,
    /// Whether it restores an older snapshot.
    pub(crate) restores: bool,
    /// The table that the edits of this lineage give, one after the other, packed.
    pub(crate) serial: u64,
    /// The files with values and the ids that added them, ten bits each, the newest lowest.
    pub(crate) numbers: u64,
    /// Where buckets are added as keys come, the keys that each has, and the files of the second.
    pub(crate) keys: u64,
    pub(crate) second_bucket: u64,
    /// Its schema. A rollback keeps that of the head.
    pub(crate) schema: u64,
}

impl Content {
    pub(crate) fn of(entry: &LogEntry) -> Self {
        let mut words = entry.body().as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let [
            base,
            files,
            applied,
            overwriter,
            rollbacks,
            floor,
            restores,
            serial,
            numbers,
            keys,
            second_bucket,
            schema,
        ] = std::array::from_fn(|_| words.next().unwrap_or(0));
        Self {
            base,
            files,
            applied,
            overwriter,
            rollbacks,
            floor,
            restores: restores != 0,
            serial,
            numbers,
            keys,
            second_bucket,
            schema,
        }
    }

    pub(crate) fn encode(self) -> Bytes {
        let Self {
            base,
            files,
            applied,
            overwriter,
            rollbacks,
            floor,
            restores,
            serial,
            numbers,
            keys,
            second_bucket,
            schema,
        } = self;
        let words = [
            base,
            files,
            applied,
            overwriter,
            rollbacks,
            floor,
            restores.into(),
            serial,
            numbers,
            keys,
            second_bucket,
            schema,
        ];
        let used = words.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1);
        words[..used].iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub(crate) fn added(self) -> u64 {
        self.files & !self.base
    }

    pub(crate) fn removed(self) -> u64 {
        self.base & !self.files
    }

    pub(crate) fn number(&mut self, bit: u32, id: SnapshotId) {
        assert!(self.numbers >> 50 == 0 && id < 16, "the script commits too many edits");
        self.numbers = self.numbers << 10 | u64::from(bit) << 4 | id;
    }

    /// Its files that hold values, in commit order, each with the id that added it.
    pub(crate) fn numbered(self) -> impl Iterator<Item = (u32, u8)> {
        let numbers = (0..6).rev().map(move |at| self.numbers >> (at * 10) & 0x3ff);
        let numbers = numbers.map(|packed| (packed as u32 >> 4, packed as u8 & 0xf));
        numbers.filter(move |(bit, id)| *id > 0 && self.files & 1 << bit != 0)
    }

    /// The content of an entry on top of `parent` that changes nothing.
    pub(crate) fn after(parent: Option<&LogEntry>) -> Self {
        let parent = parent.map(Self::of).unwrap_or_default();
        Self { base: parent.files, restores: false, ..parent }
    }

    /// The same, but with the files of `target`.
    pub(crate) fn restoring(self, target: &LogEntry) -> Self {
        let Self { files, applied, overwriter, serial, numbers, keys, second_bucket, .. } =
            Self::of(target);
        Self {
            files,
            applied,
            overwriter,
            serial,
            numbers,
            keys,
            second_bucket,
            restores: true,
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DataFile {
    pub(crate) origin: Origin,
    pub(crate) rows: u64,
    /// Those of its rows that it took over from files which it replaces.
    pub(crate) kept: u64,
    pub(crate) values: Values,
    /// How many of our rollbacks there were when its run had begun.
    pub(crate) rollbacks: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub(crate) log: BTreeMap<SnapshotId, LogEntry>,
    /// Every data file ever written, by its bit.
    pub(crate) data: BTreeMap<u32, DataFile>,
    /// Those that exist.
    pub(crate) present: u64,
    /// Those that no snapshot may hold.
    pub(crate) bad: u64,
    pub(crate) has_metadata: bool,
    /// The manifest of each try, with the id that it aimed at.
    pub(crate) manifests: BTreeMap<Uuid, SnapshotId>,
    pub(crate) nodes: BTreeMap<NodeName, Arc<Node>>,
    pub(crate) pins: BTreeMap<(Arc<str>, u32), JobId>,
    /// The marks of the one stream.
    pub(crate) marks: BTreeSet<SnapshotId>,
    /// The schemas after the first, unless the log holds them.
    pub(crate) schemas: Vec<u64>,
    pub(crate) tags: Vec<LogEntry>,
    pub(crate) guards: BTreeMap<Guard, LogEntry>,
    pub(crate) consumer: Option<SnapshotId>,
    pub(crate) garbage: BTreeMap<Path, Arc<[File]>>,
    /// Present if entries hold only changes.
    pub(crate) changes: Option<Changes>,
    pub(crate) inbox: BTreeMap<Uuid, Offer>,
    pub(crate) board: Option<Notice>,
    pub(crate) coordinator: Coordinator,
    /// Present if the commit point swaps.
    pub(crate) catalog: Option<Catalog>,
    pub(crate) ignores_conditions: bool,
}

pub(crate) fn bits(mask: u64) -> impl Iterator<Item = u32> {
    let rest = std::iter::successors(Some(mask), |rest| Some(rest & rest.wrapping_sub(1)));
    rest.take_while(|rest| *rest != 0).map(u64::trailing_zeros)
}

pub(crate) fn path(text: &str) -> Path {
    Path::parse(text).unwrap_or_default()
}

/// Which data file a path names, if it names one.
pub(crate) fn bit_of(path: &Path) -> Option<u32> {
    path.as_str().split('/').find_map(|segment| segment.strip_prefix("data-"))?.parse().ok()
}

fn file(text: &str, origin: Origin) -> File {
    File { path: path(text), origin, modified_ms: 0 }
}

fn manifest_file(uuid: Uuid, slot: SnapshotId) -> File {
    file(&format!("manifest-{uuid:?}"), Origin::Slot(slot))
}

fn offer_file(id: Uuid) -> File {
    file(&format!("offer-{id:?}"), Origin::Scratch)
}

fn node_file(name: NodeName) -> File {
    file(&format!("node-{:?}-{}", name.uuid, name.index), Origin::Slot(name.slot))
}

impl Store {
    /// The highest entry on the store.
    pub(crate) fn top(&self) -> Option<&LogEntry> {
        self.log.values().next_back()
    }

    pub(crate) fn head(&self) -> Option<&LogEntry> {
        match &self.catalog {
            Some(catalog) => self.log.get(&catalog.head?),
            None => self.coordinator.head(self.top()),
        }
    }

    /// Whether what is read about an entry depends on when it is read.
    pub(crate) fn is_perishable(&self) -> bool {
        self.has_metadata || self.changes.is_some()
    }

    /// Makes entry `id` readable by itself, and returns whether it could be read.
    pub(crate) fn checkpoint(&mut self, id: SnapshotId, tombstones: Tombstones) -> bool {
        self.changes.as_mut().is_none_or(|changes| changes.checkpoint(id, tombstones, &self.log))
    }

    pub(crate) fn head_content(&self) -> Content {
        self.head().map(Content::of).unwrap_or_default()
    }

    pub(crate) fn write(&mut self, bit: u32, file: DataFile) {
        self.data.insert(bit, file);
        self.present |= 1 << bit;
    }

    pub(crate) fn rows(&self, files: u64) -> impl Iterator<Item = u64> {
        bits(files).map(|bit| self.data[&bit].rows)
    }

    /// Ours lie in `folder`, which a listing and a reference spell differently. Other tools' files
    /// all have one name, each in a folder of its own.
    fn data_files(&self, mask: u64, folder: &'static str) -> impl Iterator<Item = File> {
        bits(mask).map(move |bit| match self.data[&bit].origin {
            Origin::Other => file(&format!("data-{bit}/part"), Origin::Other),
            origin => file(&format!("{folder}/data-{bit}"), origin),
        })
    }

    /// Whether an entry's manifest can still be read. Those of other tools always can.
    pub(crate) fn is_readable(&self, entry: &LogEntry) -> bool {
        if let Some(changes) = &self.changes {
            return changes.replay(entry, &self.log).is_some();
        }
        let is_ours = entry.stamp().is_some_and(|stamp| stamp.uuid == entry.uuid());
        !self.has_metadata || !is_ours || self.manifests.contains_key(&entry.uuid())
    }

    /// The nodes that a stamp references, and whether all of them exist.
    pub(crate) fn nodes_of(&self, stamp: Option<&Stamp>) -> (BTreeSet<NodeName>, bool) {
        let (mut names, mut is_whole) = (BTreeSet::new(), true);
        let mut open: Vec<&Node> = stamp
            .iter()
            .flat_map(|it| [it.state.ledger.root(), it.state.register.root()])
            .collect();
        while let Some(node) = open.pop() {
            for (name, _) in node.children() {
                names.insert(name);
                open.extend(self.nodes.get(&name).map(Arc::as_ref));
                is_whole &= self.nodes.contains_key(&name);
            }
        }
        (names, is_whole)
    }

    /// Adds what can be read of an entry's references, and returns whether that is all of them.
    fn gather(&self, entry: &LogEntry, files: &mut Vec<File>) -> bool {
        let (nodes, is_whole) = self.nodes_of(entry.stamp());
        files.extend(nodes.into_iter().map(node_file));
        if self.has_metadata && entry.stamp().is_some() {
            files.push(manifest_file(entry.uuid(), entry.id()));
        }
        if self.is_readable(entry) {
            files.extend(self.data_files(Content::of(entry).files, "p"));
        }
        is_whole && self.is_readable(entry)
    }

    pub(crate) fn references(&self, root: &GcRoot) -> Result<Vec<File>, Fault> {
        if let (Some(changes), GcRoot::Retained(ids) | GcRoot::Expired(ids)) = (&self.changes, root)
        {
            let is_retained = matches!(root, GcRoot::Retained(_));
            let mut files = changes.references(ids, is_retained, &self.log)?;
            // What was removed up to the oldest entry belongs to none, and may have been left
            // behind.
            let oldest =
                self.log.range(ids.start()..=&(ids.end() + 1)).next().filter(|_| !is_retained);
            files |= oldest.map_or(0, |(_, entry)| changes.leftovers(entry) & self.present);
            return Ok(self.data_files(files, "p").collect());
        }
        let guards = |keep: &dyn Fn(&Guard) -> bool| {
            self.guards.iter().filter(|(guard, _)| keep(guard)).map(|(_, entry)| entry).collect()
        };
        let entries =
            |ids: &RangeInclusive<_>| self.log.range(ids.clone()).map(|it| it.1).collect();
        let (strict, lenient): (Vec<_>, Vec<_>) = match root {
            GcRoot::Entry(entry) => (vec![entry], Vec::new()),
            GcRoot::Retained(ids) => (entries(ids), Vec::new()),
            GcRoot::Expired(ids) => (Vec::new(), entries(ids)),
            GcRoot::Guards(named) => (Vec::new(), guards(&|guard| named.contains(guard))),
            GcRoot::Outside(dropped) => {
                (self.tags.iter().collect(), guards(&|guard| !dropped.contains(guard)))
            }
            GcRoot::Catalog(doomed) => {
                let is_kept = |entry: &&LogEntry| !doomed.contains(&entry.id());
                (self.log.values().filter(is_kept).collect(), Vec::new())
            }
        };
        let mut files = Vec::new();
        if let (GcRoot::Catalog(_), Some(catalog)) = (root, &self.catalog) {
            files.extend(self.nodes_of(catalog.last.as_ref()).0.into_iter().map(node_file));
        }
        for entry in lenient {
            self.gather(entry, &mut files);
        }
        let is_whole = strict.into_iter().all(|entry| self.gather(entry, &mut files));
        if is_whole { Ok(files) } else { Err(Fault::Vanished) }
    }

    pub(crate) fn inventory(&self, job: Option<JobId>) -> Vec<File> {
        let data = self.data_files(self.present, "P").filter(|file| match file.origin {
            Origin::Task(owner) => job.is_none_or(|job| owner.run.job == job),
            _ => false,
        });
        let manifests = self.manifests.iter().map(|(uuid, slot)| manifest_file(*uuid, *slot));
        let nodes = self.nodes.keys().copied().map(node_file);
        let offers = self.inbox.keys().copied().map(offer_file);
        data.chain(manifests.chain(nodes).chain(offers).filter(|_| job.is_none())).collect()
    }

    pub(crate) fn retention_limits(&self) -> RetentionLimits {
        RetentionLimits { consumer: self.consumer, guards: self.guards.keys().copied().collect() }
    }

    pub(crate) fn delete(&mut self, path: &Path) {
        if let Some(bit) = bit_of(path) {
            self.present &= !(1 << bit);
            return;
        }
        self.manifests.retain(|uuid, slot| manifest_file(*uuid, *slot).path != *path);
        self.nodes.retain(|name, _| node_file(*name).path != *path);
        self.inbox.retain(|id, _| offer_file(*id).path != *path);
        self.garbage.remove(path);
    }
}
