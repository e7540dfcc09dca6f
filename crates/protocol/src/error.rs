//! Why a procedure failed, and what is known about its effect.

use std::sync::Arc;

use crate::ids::{SnapshotId, TaskKey};
use crate::request::Fault;
use crate::stream::Positions;

/// Why a procedure failed. Each message names the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Error {
    /// A request failed. The driver knows the cause.
    #[error("a storage request failed")]
    Storage(Fault),
    /// No view could be taken.
    #[error(
        "the table's latest snapshot cannot be determined: its snapshots keep changing, or all \
         are gone; try again, then run `lakelatch check`. If another tool has rolled back a table \
         that has a coordinator, run `lakelatch coordinator release --force`"
    )]
    Unresolvable,
    /// Other writers won every race.
    #[error("other writers kept committing first; try again")]
    Contended,
    /// The ledger does not reach back to the job's bound.
    #[error(
        "the job began at snapshot {bound}, but receipts up to snapshot {since} were forgotten, or \
         lost to another tool's expiry or restore, so it may be committed already; look for its \
         rows, and if they are absent free its name with `lakelatch jobs TABLE --reset JOB`"
    )]
    EvidenceMissing {
        /// The job's bound.
        bound: SnapshotId,
        /// The ledger is complete only above this.
        since: SnapshotId,
    },
    /// An expiry has replaced the job's receipts with a tombstone.
    #[error(
        "the job has committed tasks, but an expiry has forgotten which, so it commits no more; \
         give new rows another job name, or to load these again free the name with `lakelatch \
         jobs TABLE --reset JOB`"
    )]
    Forgotten,
    /// The horizon has closed a one-off job.
    #[error("an expiry overtook this write; look at `lakelatch history` before you repeat it")]
    Closed,
    /// The run began before a rollback.
    #[error("the table was rolled back in snapshot {epoch}, after this run began; run it again")]
    Fenced {
        /// The rollback's id.
        epoch: SnapshotId,
    },
    /// The run began before an abort of its job.
    #[error("the job was aborted after this run began; run it again to resume it")]
    Aborted,
    /// Another tool removed snapshots that the job rests on.
    #[error(
        "another tool rolled the table back past this job's start or its commits; run the job \
         again, and if that fails too, free its name with `lakelatch jobs TABLE --reset JOB`"
    )]
    HistoryChanged,
    /// A task's key is committed with other content.
    #[error(
        "task {:?} was committed in snapshot {snapshot} with other content; give the new content \
         another key or another job", key.as_str()
    )]
    ContentChanged {
        /// The task.
        key: TaskKey,
        /// Where it was committed.
        snapshot: SnapshotId,
    },
    /// One commit holds two tasks with one key and different content.
    #[error("two tasks with different content have the key {:?}; give each its own", key.as_str())]
    DuplicateKey {
        /// The key.
        key: TaskKey,
    },
    /// The job's overwrite is committed, and this is not the same overwrite.
    #[error(
        "the job's overwrite was committed in snapshot {snapshot} with other tasks or partitions; \
         use another job name"
    )]
    OverwriteChanged {
        /// Where it was committed.
        snapshot: SnapshotId,
    },
    /// An overwrite holds a task that its job has already appended.
    #[error(
        "task {:?} was appended by this job, so it cannot be part of its overwrite; use another \
         job name", key.as_str()
    )]
    AlreadyAppended {
        /// The task.
        key: TaskKey,
    },
    /// A batch neither comes next in its stream nor lies within what is committed.
    #[error(
        "the batch holds offsets {start}..{end} of source {name:?}, but the table {}; read on from \
         the stream's positions",
        positions.get(&**name).map_or("has no position for it".into(), |it| format!("is at {it}"))
    )]
    Misplaced {
        /// The first source that does not come next.
        name: Arc<str>,
        /// Where its range starts.
        start: u64,
        /// Where it ends.
        end: u64,
        /// All positions of the stream.
        positions: Arc<Positions>,
    },
    /// The ledger lacks a stream that has been used, and does not reach back to that time.
    #[error(
        "stream {stream:?} has been used, but its positions may be lost to another tool's expiry \
         or restore; find out from the rows how far each source was read, and seek there with \
         `lakelatch streams TABLE STREAM --seek SOURCE=OFFSET`"
    )]
    PositionsLost {
        /// The stream.
        stream: Arc<str>,
    },
    /// A prepared file is not in the store.
    #[error("a file of task {:?} is missing, cut short or unreadable; prepare the task again", key.as_str())]
    FilesMissing {
        /// The task.
        key: TaskKey,
    },
    /// Another commit changed what this one was computed from, or rolled back elsewhere.
    #[error("another commit changed the same rows or files first; try again")]
    Conflict,
    /// The store holds a snapshot that the table's coordinator did not ratify.
    #[error(
        "the table has forked: another tool wrote snapshot {id} without the table's coordinator; \
         stop that tool, move its snapshots out of the table's log, and run `lakelatch coordinator \
         backfill`"
    )]
    Forked {
        /// The snapshot.
        id: SnapshotId,
    },
    /// The coordinator has lost commits that it ratified.
    #[error(
        "the table has snapshot {head}, but its coordinator has only reached {latest}; restore the \
         coordinator's database to its latest state"
    )]
    CoordinatorBehind {
        /// The coordinator's latest id.
        latest: SnapshotId,
        /// A higher id that it ratified.
        head: SnapshotId,
    },
    /// The table is registered elsewhere.
    #[error("the table is registered with {url:?}; run `lakelatch coordinator release` first")]
    OtherCoordinator {
        /// Where.
        url: String,
    },
    /// The coordinator has ratified commits on top of this very head, and the table lacks them.
    #[error(
        "the coordinator took this table over at snapshot {head} once before, and holds commits \
         that the table lacks, so the table was rolled back, restored or made again since; commit \
         anything to it and then register it, or use another coordinator"
    )]
    RegistrationSpent {
        /// The table's head.
        head: SnapshotId,
    },
    /// The snapshot has expired.
    #[error("snapshot {id} has expired; `lakelatch history` lists those that remain")]
    SnapshotExpired {
        /// The snapshot.
        id: SnapshotId,
    },
    /// The snapshot was made by another tool, and the stamp below it has expired.
    #[error(
        "snapshot {id} was made by another tool, and the receipts that belong to it have expired; \
         choose a later snapshot"
    )]
    ReceiptsExpired {
        /// The snapshot.
        id: SnapshotId,
    },
    /// The snapshot has not been made.
    #[error("there is no snapshot {id}; `lakelatch history` lists them")]
    NoSuchSnapshot {
        /// The snapshot.
        id: SnapshotId,
    },
    /// No job has the name.
    #[error("no job has that name; `lakelatch jobs` lists them")]
    NoSuchJob,
}

/// What an error leaves known about the commit that was asked for.
///
/// Treat a variant that a later release adds as [`Certainty::Unknown`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Certainty {
    /// It is not in the table, and no attempt of this run will ever put it there.
    NeverCommitted,
    /// This call did not commit it. Another attempt may have, or still may.
    NotByThisCall,
    /// A put got no answer, or the evidence is missing: it may be committed.
    Unknown,
}

impl Certainty {
    /// A name for programs, such as `never_committed`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NeverCommitted => "never_committed",
            Self::NotByThisCall => "not_by_this_call",
            Self::Unknown => "unknown",
        }
    }
}

/// What became of the puts of one call, and of those that others make for its offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Puts {
    /// None was stored.
    None,
    /// One may have been stored, but a view since shows its id taken and lacks its effect.
    Resolved,
    /// One may be in the table, or may still become the head.
    Open,
}

/// An [`Error`], and what is known about its effect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Failure {
    /// The cause.
    pub error: Error,
    pub(crate) puts: Puts,
    /// Whether the run and all of its tasks are fenced, and none of them is in the table.
    pub(crate) is_final: bool,
}

impl Failure {
    pub(crate) fn new(error: Error, puts: Puts) -> Self {
        Self { error, puts, is_final: false }
    }

    /// Whether the commit may have happened.
    pub fn certainty(&self) -> Certainty {
        match (&self.error, self.puts) {
            _ if self.is_final => Certainty::NeverCommitted,
            (Error::EvidenceMissing { .. } | Error::Forgotten, _)
            | (Error::PositionsLost { .. }, Puts::Resolved)
            | (_, Puts::Open) => Certainty::Unknown,
            (_, Puts::None | Puts::Resolved) => Certainty::NotByThisCall,
        }
    }

    /// Whether the writer may remove the files of an attempt that it gave to this call alone: no
    /// snapshot that names them was ever stored.
    pub fn allows_discard(&self) -> bool {
        self.puts == Puts::None || mutant!(DiscardInDoubt)
    }

    /// Whether a task that nobody else knows of may be written again under a new job: its run was
    /// out of date, and nothing of it is in the table or can get there.
    pub fn allows_restart(&self) -> bool {
        let is_stale = matches!(
            self.error,
            Error::Fenced { .. } | Error::EvidenceMissing { .. } | Error::HistoryChanged
        );
        (is_stale && self.puts == Puts::None)
            || (self.error == Error::Closed && self.puts != Puts::Open)
            || (self.allows_rerun() && mutant!(RestartOffered))
    }

    /// Whether a batch of a stream fits its positions, and only began too early to be committed.
    pub fn is_outdated(&self) -> bool {
        matches!(
            self.error,
            Error::Fenced { .. }
                | Error::Aborted
                | Error::EvidenceMissing { .. }
                | Error::HistoryChanged
                | Error::Conflict
        )
    }

    /// Whether a plain append may be written again in a new run of the same job, and no other job: a
    /// rollback has fenced its offer, but may have undone it too, and a second one could restore it.
    pub fn allows_rerun(&self) -> bool {
        matches!(self.error, Error::Fenced { .. }) && self.is_final && self.puts == Puts::Open
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error, Puts::None)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Error::Storage(fault).into()
    }
}
