//! The ledger: a receipt for every committed task of a lineage, each job's fences, and the
//! positions of streams.
//!
//! It is a copy-on-write tree whose root rides in the stamp. Keys are ordered by job, and jobs by
//! their bound, so new jobs touch only the right edge. Every node buffers records, and passes a
//! child its share only when it is full, so a commit rewrites a few nodes however its keys are
//! spread. A lookup reads one path, and skips subtrees that are older than the job.

mod spill;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

pub(crate) use spill::{Edit, Spill};

use crate::claims::Claim;
use crate::files::Owner;
use crate::ids::{
    Attempt, BranchId, Digest, JobId, SnapshotId, SourceHash, TaskHash, TaskKey, Uuid,
};
use crate::names::NameRecord;
use crate::stream::{SourceRecord, StreamRecord};

/// The records of a lineage. It is complete for snapshots above `since`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    pub(crate) since: SnapshotId,
    pub(crate) root: Node,
}

/// Proof that a task is committed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    /// The task.
    pub key: TaskKey,
    /// The snapshot that added its rows.
    pub snapshot: SnapshotId,
    /// The attempt whose files those were.
    pub attempt: Attempt,
    /// How many rows it added.
    pub rows: u64,
    /// Its content, unless the caller opted out.
    pub digest: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) job: JobId,
    pub(crate) item: Item,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Item {
    Abort,
    Overwrite,
    Stream,
    Source(SourceHash),
    Task(TaskHash),
}

impl Key {
    pub(crate) fn abort(job: JobId) -> Self {
        Self { job, item: Item::Abort }
    }

    pub(crate) fn overwrite(job: JobId) -> Self {
        Self { job, item: Item::Overwrite }
    }

    pub(crate) fn task(job: JobId, task: TaskHash) -> Self {
        Self { job, item: Item::Task(task) }
    }

    pub(crate) fn stream(job: JobId) -> Self {
        Self { job, item: Item::Stream }
    }

    pub(crate) fn source(job: JobId, source: SourceHash) -> Self {
        Self { job, item: Item::Source(source) }
    }

    /// That of the record which says whether an attempt's files can still be committed.
    pub(crate) fn of_file(Owner { run, task, .. }: Owner) -> Self {
        match run.job.is_stream() {
            true => Self::source(run.job, SourceHash((task.0 >> 64) as u64)),
            false => Self::task(run.job, task),
        }
    }

    /// The snapshot that `record` counts as being of. A stream's never grow old.
    pub(crate) fn age_of(&self, record: &Record) -> SnapshotId {
        if self.job.is_stream() && !mutant!(ForgetPositions) { LASTING } else { record.snapshot() }
    }

    pub(crate) fn is_one_off(&self) -> bool {
        self.item == Item::Task(TaskHash::ONE_OFF)
    }

    /// All keys of `jobs`.
    pub(crate) fn span(jobs: RangeInclusive<JobId>) -> RangeInclusive<Self> {
        Self::abort(*jobs.start())..=Self::task(*jobs.end(), TaskHash(u128::MAX))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Record {
    /// Runs that began below `below` are fenced.
    Abort {
        snapshot: SnapshotId,
        below: SnapshotId,
    },
    Overwrite {
        snapshot: SnapshotId,
        plan: Digest,
    },
    Task(Receipt),
    Stream(Arc<StreamRecord>),
    Source(Arc<SourceRecord>),
    /// Only a register has these two.
    Name(Arc<NameRecord>),
    Claim {
        snapshot: SnapshotId,
        claim: Arc<Claim>,
    },
}

/// The snapshot that the records of streams count as being of.
const LASTING: SnapshotId = SnapshotId::MAX;

/// The plan of no overwrite. Version 0.1.0 takes a tombstone for one, and so refuses the job too.
const TOMBSTONE: Digest = Digest(0);

impl Record {
    /// What stands in place of a forgotten job's records.
    pub(crate) fn tombstone(snapshot: SnapshotId) -> Self {
        Self::Overwrite { snapshot, plan: TOMBSTONE }
    }

    pub(crate) fn is_tombstone(&self) -> bool {
        matches!(self, Self::Overwrite { plan: TOMBSTONE, .. })
    }

    pub(crate) fn snapshot(&self) -> SnapshotId {
        match self {
            Self::Abort { snapshot, .. }
            | Self::Overwrite { snapshot, .. }
            | Self::Claim { snapshot, .. } => *snapshot,
            Self::Task(receipt) => receipt.snapshot,
            Self::Stream(stream) => stream.snapshot,
            Self::Source(source) => source.snapshot,
            Self::Name(name) => name.snapshot,
        }
    }
}

/// One node of the tree. Its records are newer than any with the same key below it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub(crate) records: BTreeMap<Key, Record>,
    pub(crate) children: Vec<Child>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Child {
    /// It holds the keys from here up to the next child's. The first also holds all below.
    pub(crate) from: Key,
    pub(crate) name: NodeName,
    /// The range of the snapshots that its subtree records.
    pub(crate) oldest: SnapshotId,
    pub(crate) newest: SnapshotId,
    /// 0 for a leaf.
    pub(crate) height: u8,
}

/// Names a spilled node by the try that wrote it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct NodeName {
    /// The branch of that try.
    pub branch_id: BranchId,
    /// The id that it aimed at.
    pub slot: SnapshotId,
    /// Its uuid.
    pub uuid: Uuid,
    /// Which of its nodes this is.
    pub index: u32,
}

/// Spilled nodes that are at hand.
pub type Nodes = BTreeMap<NodeName, Arc<Node>>;

/// Nodes that must be read first.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Missing(pub(crate) BTreeSet<NodeName>);

impl Missing {
    pub(crate) fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

/// A tree deeper than this is damaged: with two children to a node it would hold 2^64 leaves.
pub(crate) const HEIGHT_MAX: u8 = 64;

impl Node {
    /// The nodes right below this one, each with whether it has children of its own.
    pub fn children(&self) -> impl Iterator<Item = (NodeName, bool)> {
        self.children.iter().map(|child| (child.name, child.height > 0))
    }

    /// Whether it or a node below it has a record of a stream.
    pub(crate) fn has_streams(&self) -> bool {
        self.records.last_key_value().is_some_and(|(key, _)| key.job.is_stream())
            || self.children.iter().any(|child| child.newest == LASTING)
    }

    /// The index of the child that holds `key`.
    fn route(&self, key: &Key) -> usize {
        self.children.get(1..).map_or(0, |rest| rest.partition_point(|child| child.from <= *key))
    }
}

impl Ledger {
    pub(crate) fn empty(since: SnapshotId) -> Self {
        Self { since, root: Node::default() }
    }

    /// The ledger is complete for snapshots above this one.
    pub fn since(&self) -> SnapshotId {
        self.since
    }

    /// The part that rides in the stamp.
    pub fn root(&self) -> &Node {
        &self.root
    }

    /// Looks `keys` up, or names the next level of nodes that they need.
    pub(crate) fn find<'a>(
        &'a self,
        keys: impl IntoIterator<Item = Key>,
        nodes: &'a Nodes,
    ) -> Result<Found<'a>, Missing> {
        let (mut found, mut missing) = (Found::default(), Missing::default());
        for key in keys {
            let mut node = &self.root;
            for _ in 0..=HEIGHT_MAX {
                if let Some(record) = node.records.get(&key) {
                    found.0.insert(key, record);
                    break;
                }
                let child = node.children.get(node.route(&key));
                let Some(child) = child.filter(|child| child.newest > key.job.bound_of(0)) else {
                    break;
                };
                let Some(next) = nodes.get(&child.name) else {
                    missing.0.extend((!mutant!(IgnoreSpill)).then_some(child.name));
                    break;
                };
                node = next;
            }
        }
        missing.or(found)
    }

    /// All records in `span`, or the next level of nodes that they need.
    pub(crate) fn range<'a>(
        &'a self,
        span: &RangeInclusive<Key>,
        nodes: &'a Nodes,
    ) -> Result<Found<'a>, Missing> {
        self.gather(span, |child| child.newest > span.start().job.bound_of(0), nodes)
    }

    /// At least the records of the snapshots above `above` and up to `last`.
    pub(crate) fn near<'a>(
        &'a self,
        above: SnapshotId,
        last: SnapshotId,
        nodes: &'a Nodes,
    ) -> Result<Found<'a>, Missing> {
        let is_near = |child: &Child| child.newest.min(last) > above && child.oldest <= last;
        self.gather(&Key::span(JobId::ALL), is_near, nodes)
    }

    fn gather<'a>(
        &'a self,
        span: &RangeInclusive<Key>,
        is_wanted: impl Fn(&Child) -> bool,
        nodes: &'a Nodes,
    ) -> Result<Found<'a>, Missing> {
        let (mut found, mut missing) = (Found::default(), Missing::default());
        let (mut stack, mut visited) = (vec![&self.root], BTreeSet::new());
        while let Some(node) = stack.pop() {
            for (key, record) in node.records.range(span.clone()) {
                found.0.entry(*key).or_insert(record);
            }
            let children = node.children.get(node.route(span.start())..=node.route(span.end()));
            for child in children.unwrap_or_default() {
                if is_wanted(child) && visited.insert(child.name) {
                    match nodes.get(&child.name) {
                        Some(next) => stack.push(next),
                        None => drop(missing.0.insert(child.name)),
                    }
                }
            }
        }
        missing.or(found)
    }
}

/// The records that a lookup found.
#[derive(Debug, Default)]
pub(crate) struct Found<'a>(pub(crate) BTreeMap<Key, &'a Record>);

impl Found<'_> {
    pub(crate) fn receipt(&self, job: JobId, task: TaskHash) -> Option<&Receipt> {
        match self.0.get(&Key::task(job, task)) {
            Some(Record::Task(receipt)) => Some(receipt),
            _ => None,
        }
    }

    pub(crate) fn stream(&self, job: JobId) -> Option<&StreamRecord> {
        match self.0.get(&Key::stream(job)) {
            Some(Record::Stream(stream)) => Some(stream),
            _ => None,
        }
    }

    pub(crate) fn source(&self, key: Key) -> Option<&SourceRecord> {
        match self.0.get(&key) {
            Some(Record::Source(source)) => Some(source),
            _ => None,
        }
    }

    pub(crate) fn sources(&self, job: JobId) -> impl Iterator<Item = &SourceRecord> {
        self.0.range(Key::span(job..=job)).filter_map(|(key, _)| self.source(*key))
    }

    /// The job's runs that began below this are fenced.
    pub(crate) fn aborted_below(&self, job: JobId) -> SnapshotId {
        match self.0.get(&Key::abort(job)) {
            Some(Record::Abort { below, .. }) => *below,
            _ => 0,
        }
    }

    /// Whether a tombstone has replaced the job's records. It is found under the overwrite's key.
    pub(crate) fn is_forgotten(&self, job: JobId) -> bool {
        self.0.get(&Key::overwrite(job)).is_some_and(|record| record.is_tombstone())
    }

    /// The snapshot and plan of the job's overwrite.
    pub(crate) fn overwrite(&self, job: JobId) -> Option<(SnapshotId, Digest)> {
        match self.0.get(&Key::overwrite(job)) {
            Some(Record::Overwrite { snapshot, plan }) => Some((*snapshot, *plan)),
            _ => None,
        }
    }
}
