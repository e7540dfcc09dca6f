//! What a scenario is made of: actors with scripts, a prelude, and budgets for faults.

use lakelatch_protocol::{CommitPoint, Limits, Sharing, SnapshotId};

use crate::consumer::Offsets;
use crate::promises::{Event, Promise};
use crate::values::Edit;

/// One line of an actor's script.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    /// Begin a run of a named job.
    Begin(&'static str),
    BeginAnonymous,
    /// Begin an anonymous run from the cached head.
    BeginAtOnce,
    /// Work for the run of another actor, from its cached head.
    Join(usize),
    /// Take over the tasks that another actor has prepared, perhaps in another run.
    TakeOver(usize),
    /// Take a view, and cache it.
    Look,
    /// Drop the cached view.
    GoCold,
    /// Write the one file of a new attempt at a task.
    Write(u8),
    /// Write a file with the rows of all files in the cached head.
    WriteCompacted,
    /// Write the file of a task that means this edit, computed on the cached head.
    WriteEdit(u8, Edit),
    /// The same, for a keyed table whose rows are ordered by the numbers that writers give them.
    WriteNumbered(u8, Edit),
    /// Write a file that the format rejects, as one with outdated columns is.
    WriteBad(u8),
    /// Read the stream's positions, and go on from there.
    Locate,
    /// Write a batch of the next so many offsets of each source. It begins at the cached head.
    Consume([u8; 2]),
    /// The same for offsets that turn out to hold no rows.
    ConsumeGap([u8; 2]),
    /// Write a batch of these very offsets.
    ConsumeRange(Offsets),
    /// Set the position of the first source.
    Seek(u8),
    DropStream,
    /// Make the change of the schema with this number.
    Alter(u8),
    /// Treat the prepared files as another process's.
    Receive,
    /// Commit the prepared tasks in one snapshot.
    Commit,
    /// Commit them as a batch, each in a group of its own.
    CommitEach,
    /// Like `CommitEach`, staged while another actor's commit is being put.
    Succeed(usize),
    /// Like `CommitEach`, but it finds a leader when it asks for one.
    Offer(Sharing),
    /// Take this for the leader's latest snapshot.
    Hear(SnapshotId),
    /// Read the inbox, and commit what it holds along with the prepared tasks.
    Lead,
    /// Put the notice of that commit on the board.
    Post,
    /// Delete the offers that it has read.
    ClearInbox,
    Overwrite,
    Compact,
    Merge,
    /// Commit, unless a file was added since the base.
    CommitChecked,
    /// If the merge before may be computed again, go back to its write or to its begin.
    Recompute,
    /// End the script unless the last commit may be written again as a new job.
    StopUnlessRestartable,
    /// Begin again if the last commit allows it, as a new job or a new run, or else end the script.
    BeginAgain,
    /// Delete the files of the last commit, if it failed in a way that allows it.
    Discard,
    /// Announce the cached head.
    Announce,
    /// Ask whether a task is in the table.
    LookUp(u8),
    /// Claim the one file of another writer, and find who else has.
    Claim,
    Finish,
    /// The same, after a commit may have rewritten files.
    FinishRewritten,
    Abort,
    Reset(&'static str),
    /// Clean, with every run counted as abandoned.
    Clean,
    Rollback(SnapshotId),
    Expire(SnapshotId),
    /// Expire, and forget the receipts below the floor.
    Forget(SnapshotId),
    /// Expire, and forget every job that may be forgotten.
    ForgetIdle(SnapshotId),
    /// Expire as on a full disk.
    ExpireFull(SnapshotId),
    /// Register with the coordinator, with this size of batch.
    Register(u32),
    Release,
    ForceRelease,
    Backfill,
    Foreign(Foreign),
}

/// What another tool does.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Foreign {
    /// Append a file.
    Commit,
    /// Commit no change, with a copy of the head's stamp.
    CopyStamp,
    /// Restore a snapshot as a commit, with a copy of its stamp.
    Restore(SnapshotId),
    /// Delete the snapshots below this one, upward, but never the head.
    Expire(SnapshotId),
    /// Delete the snapshots above this one, from the top down.
    RollbackDownward(SnapshotId),
    /// Delete the snapshots above this one, from the bottom up.
    RollbackUpward(SnapshotId),
    Tag(SnapshotId),
    Consume(SnapshotId),
    /// Destroy the coordinator, which must hold no pending commit.
    LoseCoordinator,
    /// Make this snapshot a catalog's head, back or forward. With 0 there is none, as in a replaced table.
    Move(SnapshotId),
    /// Add a snapshot to another branch of a catalog.
    Branch,
    /// Commit the files that this snapshot added again, unless the head has its rows.
    Pick(SnapshotId),
    /// Have a catalog remove the snapshots below this one. Their parents stay on record.
    Remove(SnapshotId),
    /// The same, and they go off the record.
    Purge(SnapshotId),
    /// Delete all files that are Lakelatch's own.
    RemoveOrphans,
}

/// How often each fault may happen. A stalled process needs no budget: it is just not scheduled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Budget {
    /// A write takes effect, and its reply is lost.
    pub(crate) lost_replies: u8,
    /// A write times out, and takes effect at any later time, or never.
    pub(crate) timeouts: u8,
    /// A request fails with no effect.
    pub(crate) failures: u8,
    /// A listing misses the head.
    pub(crate) misses: u8,
    /// The hint is absent, or names any snapshot.
    pub(crate) bad_hints: u8,
    /// A process dies, and its script is run again from nothing.
    pub(crate) crashes: u8,
}

#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    /// Run first, in order and without faults. Each actor keeps its run, files and cached view.
    pub(crate) prelude: Vec<(usize, Op)>,
    /// Run concurrently.
    pub(crate) scripts: Vec<Vec<Op>>,
    pub(crate) budget: Budget,
    pub(crate) limits: Limits,
    pub(crate) commit_point: CommitPoint,
    /// Whether manifests and ledger nodes are files that can be collected.
    pub(crate) has_metadata: bool,
    /// Whether entries hold only changes.
    pub(crate) is_of_changes: bool,
    /// Whether the store overwrites where it should refuse.
    pub(crate) ignores_conditions: bool,
    /// The promises that the spec does not make here.
    pub(crate) waived: Vec<Promise>,
    /// What must happen on some path.
    pub(crate) reaches: Vec<Event>,
    /// Whether it is left to the full check.
    pub(crate) is_slow: bool,
}

/// The task of a one-off job.
pub(crate) const ONE_OFF: u8 = 9;

/// The actor that only acts in preludes.
pub(crate) const SETUP: usize = 4;

impl Scenario {
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name,
            prelude: Vec::new(),
            scripts: Vec::new(),
            budget: Budget::default(),
            limits: Limits {
                rounds_max: 12,
                losses_max: 12,
                grace: 0,
                span_max: 1,
                ..Limits::default()
            },
            commit_point: CommitPoint::Put,
            has_metadata: false,
            is_of_changes: false,
            ignores_conditions: false,
            waived: Vec::new(),
            reaches: Vec::new(),
            is_slow: false,
        }
    }

    /// Starts with `count` snapshots of ours, each an anonymous append.
    pub(crate) fn history(mut self, count: u8) -> Self {
        for task in 0..count {
            self = self.first(SETUP, &[Op::BeginAnonymous, Op::Write(10 + task), Op::Commit]);
        }
        self
    }

    pub(crate) fn first(mut self, actor: usize, ops: &[Op]) -> Self {
        self.prelude.extend(ops.iter().map(|op| (actor, *op)));
        self
    }

    pub(crate) fn actor(mut self, script: &[Op]) -> Self {
        self.scripts.push(script.to_vec());
        self
    }

    pub(crate) fn faults(mut self, set: impl FnOnce(&mut Budget)) -> Self {
        set(&mut self.budget);
        self
    }

    pub(crate) fn with_metadata(self) -> Self {
        Self { has_metadata: true, ..self }
    }

    pub(crate) fn of_changes(self) -> Self {
        Self { is_of_changes: true, ..self }
    }

    pub(crate) fn swapping(self) -> Self {
        Self { commit_point: CommitPoint::Swap, ..self }
    }

    pub(crate) fn ignoring_conditions(self) -> Self {
        Self { ignores_conditions: true, ..self }
    }

    /// Makes the ledger spill at once, into the smallest possible nodes.
    pub(crate) fn spilling(self) -> Self {
        let limits = Limits { inline_max: 0, records_max: 1, children_max: 2, ..self.limits };
        Self { limits, ..self.with_metadata() }
    }

    /// Makes calls give up at their first fault.
    pub(crate) fn impatient(self) -> Self {
        Self { limits: Limits { faults_max: 0, ..self.limits }, ..self }.waive(&[Promise::L1])
    }

    pub(crate) fn waive(mut self, promises: &[Promise]) -> Self {
        self.waived.extend(promises);
        self
    }

    /// Waives what the spec does not promise beside another tool's expiry or rollback.
    pub(crate) fn foreign_maintenance(self) -> Self {
        self.waive(&[Promise::S3, Promise::S4, Promise::S5, Promise::L1])
    }

    pub(crate) fn reaches(mut self, events: &[Event]) -> Self {
        self.reaches.extend(events);
        self
    }

    pub(crate) fn slow(self) -> Self {
        Self { is_slow: true, ..self }
    }
}
