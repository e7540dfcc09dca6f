//! The log as the protocol sees it: entries, their stamps, and views of the head.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::coordinator::{Backlog, CoordinatorSession};
use crate::ids::{JobId, SnapshotId, TaskHash, Uuid};
use crate::ledger::{Found, Ledger};
use crate::retention::Tally;

/// One snapshot of a table, in any format.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogEntry(Arc<Fields>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Fields {
    id: SnapshotId,
    uuid: Uuid,
    stamp: Option<Stamp>,
    body: Bytes,
}

impl LogEntry {
    /// An entry as stored. A stamp made for another uuid is a copy, and the entry is foreign.
    pub fn new(id: SnapshotId, uuid: Uuid, stamp: Option<Stamp>, body: Bytes) -> Self {
        let stamp = stamp.filter(|stamp| stamp.uuid == uuid || mutant!(TrustCopiedStamp));
        Self(Arc::new(Fields { id, uuid, stamp, body }))
    }

    /// Its position in the log.
    pub fn id(&self) -> SnapshotId {
        self.0.id
    }

    /// Its identity.
    pub fn uuid(&self) -> Uuid {
        self.0.uuid
    }

    /// Its stamp, unless another tool made it.
    pub fn stamp(&self) -> Option<&Stamp> {
        self.0.stamp.as_ref()
    }

    /// Its stored bytes, which only the table's format understands.
    pub fn body(&self) -> &Bytes {
        &self.0.body
    }

    /// The session in which it was ratified, unless it was put on the store or ends that session.
    pub(crate) fn ratifier(&self) -> Option<&Arc<CoordinatorSession>> {
        self.stamp()?.state.session.as_ref().filter(|session| session.since < self.id())
    }

    /// Whether it ends a session.
    pub fn is_release(&self) -> bool {
        self.stamp().is_some_and(|stamp| stamp.operation == Operation::Release)
    }

    /// Whether, if it is real and stands, all entries above it do. That does not hold for what was
    /// ratified, which a late backfill can bring back after it has expired.
    pub(crate) fn vouches(&self) -> bool {
        self.ratifier().is_none() && (!self.is_release() || mutant!(TrustRelease))
    }

    /// Whether `read` is this very entry.
    pub(crate) fn is(&self, read: Option<&Self>) -> bool {
        read.is_some_and(|read| read.uuid() == self.uuid())
    }
}

/// What each of our snapshots carries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// The uuid of the snapshot that it was made for.
    pub uuid: Uuid,
    /// The uuid of the snapshot below, unless this is the first.
    pub parent: Option<Uuid>,
    /// What the snapshot did.
    pub operation: Operation,
    /// The protocol's state as of this snapshot.
    pub state: Arc<State>,
    /// An id above which all snapshots up to this one are ours. Version 0.1.0 leaves it out.
    pub last_foreign: Option<SnapshotId>,
    /// A driver that knows what the snapshot holds adds this when it stages it. No procedure reads it.
    pub tally: Option<Tally>,
}

/// What one of our snapshots did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Added the files of tasks.
    Append,
    /// Replaced files with those of tasks.
    Overwrite,
    /// Rewrote files without changing any row.
    Compact,
    /// Updated, deleted or inserted rows, by their keys.
    Merge,
    /// Restored an earlier snapshot.
    Rollback,
    /// Fenced runs.
    Abort,
    /// Set or removed the positions of a stream.
    Seek,
    /// Raised the floor.
    Expire,
    /// Handed the table to a coordinator, or changed how it is backfilled.
    Register,
    /// Took it back.
    Release,
    /// Pinned a job's name in the register, or freed it.
    Name,
    /// Took over a head that another tool had moved, and fenced the runs before it.
    Adopt,
}

/// The state that rides in the head.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    /// The lowest retained snapshot. Anything below may be deleted at any moment.
    pub floor: SnapshotId,
    /// One-off jobs with a lower bound are closed, and their receipts up to it may be dropped. It
    /// lies below the floor, or is 0.
    pub horizon: SnapshotId,
    /// The id of our last rollback, or 0.
    pub epoch: SnapshotId,
    /// The snapshot which that rollback restored, or 0.
    pub restored: SnapshotId,
    /// The receipts and fences of this lineage.
    pub ledger: Ledger,
    /// The register, which is empty unless a catalog swaps.
    pub register: Ledger,
    /// The coordinator that ratifies the next snapshot, if the table has one.
    pub session: Option<Arc<CoordinatorSession>>,
}

impl State {
    /// Whether `task` is that of a one-off job which the horizon has closed.
    pub fn closes(&self, job: JobId, task: TaskHash) -> bool {
        task == TaskHash::ONE_OFF && job.bound < self.horizon
    }
}

/// A snapshot that was the head at some moment, and the state as of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    pub(crate) head: Option<LogEntry>,
    pub(crate) state: Arc<State>,
    /// Whether the state comes from a stamp. If not, another process may still know more.
    pub(crate) is_stamped: bool,
    /// The entries up to the head that the store may lack.
    pub(crate) backlog: Option<Backlog>,
    /// Where a catalog swaps, the highest id that has been used. It may lie above the head.
    pub(crate) counter: SnapshotId,
    /// Whether the head is not known to descend from our last snapshot.
    pub(crate) is_adrift: bool,
}

impl View {
    /// The view of one of our own entries.
    pub(crate) fn of(entry: &LogEntry) -> Option<Self> {
        let state = entry.stamp()?.state.clone();
        Some(Self::on_store(entry.clone(), state, true))
    }

    /// The view of a head that has the highest id, and nothing pending.
    pub(crate) fn on_store(head: LogEntry, state: Arc<State>, is_stamped: bool) -> Self {
        Self { head: Some(head), state, is_stamped, backlog: None, counter: 0, is_adrift: false }
    }

    /// The head, unless the table has no snapshot.
    pub fn head(&self) -> Option<&LogEntry> {
        self.head.as_ref()
    }

    /// The id that the next snapshot follows: the head's or a catalog's counter, or else 0.
    pub fn id(&self) -> SnapshotId {
        self.head.as_ref().map_or(0, LogEntry::id).max(self.counter)
    }

    /// An id above which all snapshots are known to be ours.
    pub(crate) fn last_foreign(&self) -> SnapshotId {
        self.head.as_ref().and_then(|head| head.stamp()?.last_foreign).unwrap_or(self.id())
    }

    /// The state as of the head.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The table's coordinator, if it has one.
    pub fn session(&self) -> Option<&Arc<CoordinatorSession>> {
        self.state.session.as_ref()
    }

    /// The entries that are ratified and not known to be backfilled, ascending up to the head.
    pub fn pending(&self) -> &[LogEntry] {
        self.backlog.as_ref().map_or(&[], |backlog| &backlog.entries)
    }

    /// One of the pending entries.
    pub fn pending_at(&self, id: SnapshotId) -> Option<&LogEntry> {
        self.pending().iter().find(|entry| entry.id() == id)
    }

    /// The id up to which the store is known to have had every entry.
    pub fn backfilled(&self) -> SnapshotId {
        self.pending().first().map_or(self.id(), |first| first.id().saturating_sub(1))
    }

    /// Whether the run of `job` that `began` there can publish on no successor of this view.
    /// `found` holds the job's abort, if it has one.
    pub(crate) fn fences(&self, job: JobId, began: SnapshotId, found: &Found<'_>) -> bool {
        self.state.epoch > began
            || found.aborted_below(job) > began
            // A scan that broke for us may be whole for a process that knows an older view.
            || (self.is_stamped && self.state.ledger.since() > job.bound_of(began))
    }
}
