//! The model's table on its own, so that its answers can be compared with those of a real format.

use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{LogEntry, Request, Response, SnapshotId};

use crate::scenario::{Foreign, Op, SETUP, Scenario};
use crate::serve::serve;
use crate::store::{Content, bit_of, bits};
use crate::values::Edit;
use crate::world::World;

/// The actor whose merge stays open while others commit.
const MERGER: usize = 0;

/// The ways in which the model's table keeps its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
    /// Each entry lists all files, through manifests of its own.
    Snapshots,
    /// Each entry holds only what changed, and checkpoints carry the stamp.
    Changes,
    /// A catalog holds the entries, and swaps the head.
    Catalog,
}

/// Something that a script does to a table. It writes at most one data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Appends a row whose key the model does not follow. Any merge conflicts with it.
    Append,
    /// Appends a row with the key 0 or 1.
    Insert(usize),
    /// Replaces all rows with such a row.
    Overwrite,
    /// Rewrites all files as one.
    Compact,
    /// Another tool appends such a row.
    ForeignAppend,
    /// Another tool commits the files of an older snapshot again.
    ForeignRestore(SnapshotId),
    /// Another tool deletes the snapshots below this one.
    ForeignExpire(SnapshotId),
    /// Another tool tags a snapshot.
    Tag(SnapshotId),
    /// Another tool's stream has yet to read this snapshot.
    Consume(SnapshotId),
}

/// Something that another tool does in a catalog. It writes no data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatalogChange {
    /// Commits no change, with a copy of the head's stamp.
    Commit,
    /// The same, to another branch.
    Branch,
    /// Makes this snapshot the head.
    Move(SnapshotId),
    /// Commits again what this snapshot added. The head must be its parent.
    Pick(SnapshotId),
    /// Tags a snapshot.
    Tag(SnapshotId),
    /// Removes the snapshots below this one, which stay on record.
    Remove(SnapshotId),
    /// Removes them, and all record of them.
    Purge(SnapshotId),
}

/// A simulated table, which answers requests as it does in the model checker.
#[derive(Debug)]
pub struct ModelTable {
    scenario: Scenario,
    world: World,
    tasks: u8,
}

impl ModelTable {
    /// An empty table.
    pub fn new(kind: LogKind) -> Self {
        let scenario = match kind {
            LogKind::Snapshots => Scenario::new("table").with_metadata(),
            LogKind::Changes => Scenario::new("table").of_changes(),
            LogKind::Catalog => Scenario::new("table").swapping().with_metadata(),
        };
        Self { world: World::empty(&scenario), scenario, tasks: 0 }
    }

    /// Makes one change, with the shipped procedures if it is ours.
    pub fn apply(&mut self, change: Change) {
        let (write, commit) = match change {
            Change::Append => (Op::Write(self.next_task()), Op::Commit),
            Change::Insert(key) => (Op::WriteEdit(self.next_task(), Edit::Insert(key)), Op::Commit),
            Change::Overwrite => (Op::Write(self.next_task()), Op::Overwrite),
            Change::Compact => (Op::WriteCompacted, Op::Compact),
            Change::ForeignAppend => return self.run_foreign(Foreign::Commit),
            Change::ForeignRestore(id) => return self.run_foreign(Foreign::Restore(id)),
            Change::ForeignExpire(id) => return self.run_foreign(Foreign::Expire(id)),
            Change::Tag(id) => return self.run_foreign(Foreign::Tag(id)),
            Change::Consume(id) => return self.run_foreign(Foreign::Consume(id)),
        };
        self.run(SETUP, &[Op::GoCold, Op::BeginAnonymous, write, commit]);
    }

    /// Has another tool make one change.
    pub fn apply_in_catalog(&mut self, change: CatalogChange) {
        self.run_foreign(match change {
            CatalogChange::Commit => Foreign::CopyStamp,
            CatalogChange::Branch => Foreign::Branch,
            CatalogChange::Move(id) => Foreign::Move(id),
            CatalogChange::Pick(id) => Foreign::Pick(id),
            CatalogChange::Tag(id) => Foreign::Tag(id),
            CatalogChange::Remove(floor) => Foreign::Remove(floor),
            CatalogChange::Purge(floor) => Foreign::Purge(floor),
        });
    }

    /// Computes a merge that updates the rows with `key`, or else inserts one.
    pub fn begin_merge(&mut self, key: usize) {
        let write = Op::WriteEdit(self.next_task(), Edit::Rewrite { key, column: 0 });
        self.run(MERGER, &[Op::GoCold, Op::BeginAnonymous, write]);
    }

    /// Commits that merge, and returns whether it must be computed again.
    pub fn merge_conflicts(&mut self) -> bool {
        self.run(MERGER, &[Op::Merge]);
        self.world.actors[MERGER].recompute.is_some()
    }

    /// Carries out a request.
    pub fn answer(&mut self, request: &Request) -> Response {
        let World { actors, store, ghost, .. } = &mut self.world;
        serve(request, &actors[SETUP], store, ghost)
    }

    /// The numbers of an entry's data files, unless it can no longer be read.
    pub fn files_of(&self, entry: &LogEntry) -> Option<Vec<usize>> {
        let numbers = bits(Content::of(entry).files).map(|bit| self.number(bit));
        self.world.store.is_readable(entry).then(|| numbers.collect())
    }

    /// How many data files were written before this one, if it is a data file.
    pub fn number_of(&self, path: &Path) -> Option<usize> {
        bit_of(path).map(|bit| self.number(bit))
    }

    fn number(&self, bit: u32) -> usize {
        self.world.store.data.range(..bit).count()
    }

    fn next_task(&mut self) -> u8 {
        self.tasks += 1;
        self.tasks
    }

    fn run(&mut self, actor: usize, ops: &[Op]) {
        ops.iter().for_each(|op| self.world.run(actor, *op, &self.scenario));
    }

    fn run_foreign(&mut self, op: Foreign) {
        self.run(SETUP, &[Op::Foreign(op)]);
    }
}
