//! What procedures ask of a driver, and what it answers.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::alter::Standing;
use crate::conflict::Difference;
use crate::coordinator::{Commits, CoordinatorSession, TableConfig};
use crate::files::{File, Guard};
use crate::ids::{JobId, SnapshotId, Uuid};
use crate::ledger::{Node, NodeName, Nodes};
use crate::log::{LogEntry, Stamp, View};
use crate::share::{Notice, Offer};
use crate::storage::Path;
use crate::swap::Ancestry;

/// One step of a procedure. Any request may also be answered with [`Response::Failed`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// Two requests, in any order or at once. Answer: [`Response::Both`].
    Both(Box<(Request, Request)>),
    /// Wait a little; the driver picks how long. Answer: [`Response::Done`].
    Pause(Pause),
    /// Wait for the commit that this one follows to end. Answer: [`Response::View`], its last.
    AwaitPredecessor,

    /// Whether another process publishes what is offered. Any answer is safe. Answer:
    /// [`Response::Id`], the latest snapshot that it is known to have reached.
    FindLeader {
        /// Whether the commit has just lost a race.
        has_lost: bool,
    },
    /// Put an offer in the inbox, once its files are stored. Answer: [`Response::Done`].
    Offer(Offer),
    /// Wait for a notice that answers this offer, for as long as one is likely. Answer:
    /// [`Response::Notice`].
    AwaitNotice(Uuid),

    /// Read the hint of the latest id. Answer: [`Response::Id`].
    ReadHint,
    /// List the log for its highest id. Answer: [`Response::Id`].
    ListHighest,
    /// List the log for the ids below this one. Answer: [`Response::Ids`], ascending.
    ListBelow(SnapshotId),
    /// Read one entry. Answer: [`Response::Entry`].
    Read(SnapshotId),
    /// Whether foreign `child` was built on the files of `parent`, and restores no older
    /// snapshot. Answer: [`Response::Bool`].
    Continues {
        /// The foreign entry.
        child: LogEntry,
        /// The entry found one id below it.
        parent: LogEntry,
    },
    /// The stamp that the table itself carries as of foreign `top`, in a format whose checkpoints
    /// keep it. There is none if `lowest` restores an older snapshot. Answer: [`Response::Stamp`].
    Carried {
        /// The entry that a scan began at.
        top: LogEntry,
        /// The entry that it could not step down from.
        lowest: LogEntry,
    },
    /// Read spilled parts of a ledger. Answer: [`Response::Nodes`].
    ReadNodes(Vec<NodeName>),

    /// Read one slot of a job name. Answer: [`Response::Job`].
    ReadPin {
        /// The job's name.
        name: Arc<str>,
        /// Even slots pin a job, and odd ones free the name.
        slot: u32,
    },
    /// Create one slot of a job name, if absent. Answer: [`Response::Put`].
    PutPin {
        /// The job's name.
        name: Arc<str>,
        /// The slot.
        slot: u32,
        /// The job that it pins, or frees the name of.
        job: JobId,
    },

    /// Read the marks of a stream. Answer: [`Response::Id`], the lowest.
    ReadMarks(JobId),
    /// Put a mark of a stream, durably. Answer: [`Response::Done`].
    PutMark {
        /// The stream.
        stream: Arc<str>,
        /// Its first record is published above this id.
        above: SnapshotId,
    },

    /// Where the call's change of the schema stands as of this head. It fails for good if the change
    /// does not fit. Answer: [`Response::Standing`].
    FindChange(Option<LogEntry>),
    /// Create a schema if its number is free, sending the request once. It is the one before with the
    /// call's change. Answer: [`Response::Put`].
    PutSchema {
        /// Its number.
        number: u64,
        /// The latest snapshot that was seen.
        head: SnapshotId,
    },

    /// Which of these tasks lack a file. Answer: [`Response::Tasks`].
    FindMissing(Vec<TaskAt>),
    /// How the files of `head` differ from a group's base. Answer: [`Response::Differences`], or
    /// [`Response::Rejected`].
    Differences {
        /// The entry to look in.
        head: LogEntry,
        /// The group's index in the batch.
        group: usize,
    },
    /// Write all that a new entry references, and encode it. Answer: [`Response::Staged`], or
    /// [`Response::Rejected`].
    Stage(Arc<Draft>),
    /// Create an entry if its id is free, sending the request once. Answer: [`Response::Put`].
    Put(LogEntry),

    /// Ask the catalog for the ancestry of this snapshot, or else of the head. Answer:
    /// [`Response::Ancestry`].
    Load(Option<SnapshotId>),
    /// Have the catalog add an entry, make it the head and keep its stamp, all at once and only if its
    /// id is above the counter and the head is its stamp's parent. The request is sent once. Answer:
    /// [`Response::Put`].
    Swap(LogEntry),
    /// Have the catalog remove these entries, but none that a reference names by then. Answer:
    /// [`Response::Done`].
    Remove(Vec<SnapshotId>),

    /// Have a coordinator issue a configuration for the table as of `head`. Asking again about the
    /// same head gives the same one. Answer: [`Response::Registered`].
    Register {
        /// Where the coordinator is.
        url: Arc<str>,
        /// The entry below the registration, unless the table is empty.
        head: Option<LogEntry>,
    },
    /// Have the coordinator bind an entry to its id, if the id below is its latest and has not
    /// released the table. Answer: [`Response::Put`].
    Ratify {
        /// The coordinator.
        session: Arc<CoordinatorSession>,
        /// The entry.
        entry: LogEntry,
    },
    /// Ask the coordinator for all that it holds. Answer: [`Response::Commits`].
    GetCommits(Arc<CoordinatorSession>),
    /// Put a ratified entry on the store. The store need not honour the condition that its slot is
    /// free. Answer: [`Response::Put`].
    Copy(LogEntry),
    /// Tell the coordinator that the store has had every entry up to `id`. Answer:
    /// [`Response::Done`].
    MarkBackfilled {
        /// The coordinator.
        session: Arc<CoordinatorSession>,
        /// The entry.
        id: SnapshotId,
    },
    /// Have the coordinator give a slot to `job`, unless another has it, also after a release.
    /// Answer: [`Response::Job`], the one that has it.
    ProposePin {
        /// The coordinator.
        session: Arc<CoordinatorSession>,
        /// The job's name.
        name: Arc<str>,
        /// The slot.
        slot: u32,
        /// The job.
        job: JobId,
    },
    /// Like [`Request::PutPin`], for a slot whose job is agreed, so that the store need not honour
    /// the condition. Answer: [`Response::Put`].
    CopyPin {
        /// The job's name.
        name: Arc<str>,
        /// The slot.
        slot: u32,
        /// The job that it pins, or frees the name of.
        job: JobId,
    },

    /// List the files of one job, or all files that carry a mark. Answer: [`Response::Files`].
    Inventory(Option<JobId>),
    /// Every file that something references. Answer: [`Response::Files`].
    References(GcRoot),
    /// Read what limits expiry. Answer: [`Response::RetentionLimits`].
    ReadRetentionLimits,
    /// Read the garbage that unfinished expiries saved. Answer: [`Response::Garbage`].
    ReadGarbage,
    /// Save a list of garbage, durably. Answer: [`Response::Saved`].
    SaveGarbage(Arc<[File]>),
    /// Write the hint of the latest id, and nothing else. Answer: [`Response::Done`].
    HintLatest(SnapshotId),
    /// Write the hint of the earliest id, and nothing else. Answer: [`Response::Done`].
    HintEarliest(SnapshotId),
    /// Make an entry readable without those below it, durably. If it cannot be read now, the answer
    /// is [`Fault::Vanished`]. Answer: [`Response::Done`].
    Checkpoint(SnapshotId),
    /// Make a checkpoint of a real entry, if the format wants one by now and the entry can still be
    /// read. Answer: [`Response::Done`].
    OfferCheckpoint(SnapshotId),
    /// Delete what the log still keeps about entries that lie below this id and are gone, such as
    /// their checkpoints. Answer: [`Response::Done`].
    TrimLog(SnapshotId),
    /// Delete an entry, durably. Answer: [`Response::Done`].
    DeleteEntry(SnapshotId),
    /// Delete a guard, durably. Answer: [`Response::Done`].
    DeleteGuard(Guard),
    /// Delete files, in any order. Answer: [`Response::Done`].
    DeleteFiles(Vec<Path>),
}

impl Request {
    /// The groups of the batch that the format may reject it for, by index.
    pub fn groups(&self) -> BTreeSet<usize> {
        match self {
            Self::Differences { group, .. } => [*group].into(),
            Self::Stage(draft) => draft.groups(),
            _ => BTreeSet::new(),
        }
    }

    /// Whether sending it again does no harm.
    pub(crate) fn is_repeatable(&self) -> bool {
        match self {
            Self::Both(both) => both.0.is_repeatable() && both.1.is_repeatable(),
            Self::Stage(_) | Self::Put(_) | Self::Ratify { .. } | Self::Swap(_) => false,
            Self::PutPin { .. } | Self::PutSchema { .. } => false,
            _ => true,
        }
    }
}

/// Why a procedure waits, and how often it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pause {
    /// Another writer got there first.
    Contention(u32),
    /// The store failed.
    Fault(u32),
}

/// The position of a task in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskAt {
    /// The group's index in the batch.
    pub group: usize,
    /// The task's index in the group.
    pub task: usize,
}

/// A new entry, before a format has encoded it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Draft {
    /// The entry to build on, unless the table is empty.
    pub parent: Option<LogEntry>,
    /// The new entry's id.
    pub id: SnapshotId,
    /// Its stamp, which holds its uuid.
    pub stamp: Stamp,
    /// What it does to the table's files.
    pub change: Change,
    /// The parts of the ledger that it spills.
    pub nodes: Nodes,
}

impl Draft {
    /// The groups of the batch that it publishes, by index.
    pub fn groups(&self) -> BTreeSet<usize> {
        match &self.change {
            Change::Tasks { first, tasks } => {
                tasks.iter().map(|at| at.group).chain([*first]).collect()
            }
            Change::None | Change::Restore(_) | Change::Schema => BTreeSet::new(),
        }
    }
}

/// What a new entry does to the table's files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// Nothing.
    None,
    /// Adds the files of tasks.
    Tasks {
        /// The first group. If it replaces files or carries metadata, it is the only one.
        first: usize,
        /// The tasks.
        tasks: Vec<TaskAt>,
    },
    /// Makes them those of an earlier entry.
    Restore(LogEntry),
    /// Nothing, but it has the call's change of the schema.
    Schema,
}

/// Something that references files.
///
/// A range answers with at least those files of its entries that the next entry lacks. A log of
/// changes can tell no more without a replay. So to learn what a range references, ask about
/// the entry above it too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GcRoot {
    /// This very entry. If any of its metadata is gone, the answer is [`Fault::Vanished`].
    Entry(LogEntry),
    /// The entries now at these ids. If one lacks metadata and still stands, the answer is
    /// [`Fault::Vanished`].
    Retained(RangeInclusive<SnapshotId>),
    /// The entries now at these ids. What is gone references nothing.
    Expired(RangeInclusive<SnapshotId>),
    /// These guards. What is gone references nothing.
    Guards(Vec<Guard>),
    /// All other branches, and all tags but these guards.
    Outside(Vec<Guard>),
    /// All snapshots that a catalog has now, on any branch, but for these ids, which ascend; and our
    /// last stamp. If one lacks metadata, the answer is [`Fault::Vanished`].
    Catalog(Vec<SnapshotId>),
}

/// What limits expiry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RetentionLimits {
    /// The lowest snapshot that a consumer has yet to read.
    pub consumer: Option<SnapshotId>,
    /// The guards of this branch.
    pub guards: Vec<Guard>,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Response {
    /// The request failed, before or after taking effect.
    Failed(Fault),
    /// The format cannot stage or compare some of the tasks that the request is about, for a
    /// reason that may lie in those tasks alone. Asking again will not help.
    Rejected,
    /// It was carried out.
    Done,
    /// The answers to two requests.
    Both(Box<(Response, Response)>),
    /// Yes or no.
    Bool(bool),
    /// An id, if there is one.
    Id(Option<SnapshotId>),
    /// Ids, ascending.
    Ids(Vec<SnapshotId>),
    /// An entry, unless it is absent.
    Entry(Option<LogEntry>),
    /// What a catalog shows.
    Ancestry(Box<Ancestry>),
    /// A stamp, if there is one.
    Stamp(Option<Stamp>),
    /// How a head differs from a base.
    Differences(Vec<Difference>),
    /// Where a change of the schema stands.
    Standing(Standing),
    /// What a coordinator issued, unless it knows that the table has moved on.
    Registered(Option<TableConfig>),
    /// What a coordinator holds.
    Commits(Commits),
    /// The entry that a draft became.
    Staged(LogEntry),
    /// What became of a conditional put.
    Put(PutReply),
    /// A view, if the predecessor has one.
    View(Option<View>),
    /// A leader's notice, if there is one.
    Notice(Option<Notice>),
    /// Parts of a ledger.
    Nodes(Vec<(NodeName, Arc<Node>)>),
    /// The job in a slot, unless it is absent.
    Job(Option<JobId>),
    /// Some tasks of the batch.
    Tasks(Vec<TaskAt>),
    /// Files.
    Files(Vec<File>),
    /// What limits expiry.
    RetentionLimits(RetentionLimits),
    /// Saved garbage.
    Garbage {
        /// The lists.
        lists: Vec<Path>,
        /// The files that they name.
        files: Vec<File>,
    },
    /// Where a list was saved.
    Saved(Path),
}

impl Response {
    /// The fault behind an answer that a phase has no arm for. A driver that answers with the
    /// wrong variant stops the procedure as a failed store would.
    pub(crate) fn fault(&self) -> Fault {
        match self {
            Self::Failed(fault) => *fault,
            _ => Fault::Permanent,
        }
    }
}

/// What became of a conditional put. One that provably stored nothing for another reason is
/// [`Response::Failed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PutReply {
    /// This request created the file.
    Created,
    /// This request stored nothing, because the name is taken.
    Exists,
    /// This request may have stored the file, or may do so at any later time.
    Unknown,
    /// It was told that it has lost. But that may answer a proxy's copy of a request that won.
    Contested,
}

/// How a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// Trying again may help.
    Transient,
    /// Metadata that an entry references is gone. Expiry may have passed that entry.
    Vanished,
    /// Trying again will not help.
    Permanent,
}
