//! Tables whose commit point is a coordinator. Spec: "Coordinators".
//!
//! The state names the coordinator, so each entry says how the next one is made: ratified if it has
//! a [`CoordinatorSession`], and put on the store if not. Registering and releasing are commits
//! like any other.

mod backfill;
mod handover;
mod join;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::backfill::Backfill;
pub use self::handover::{BackfillAll, Register, Release};
pub(crate) use self::join::Join;
use crate::ids::SnapshotId;
use crate::log::LogEntry;

/// What a coordinator issues at registration, and knows the table by.
pub type TableConfig = BTreeMap<String, String>;

/// One registration of a table, which lasts until its release.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CoordinatorSession {
    /// Where the coordinator is. It holds no secret.
    pub url: String,
    /// What it issued.
    pub table: TableConfig,
    /// The registration's snapshot, which was put on the store. All above it are ratified.
    pub since: SnapshotId,
    /// Commits are backfilled when their id is a multiple of this.
    pub batch: u32,
}

/// What a coordinator holds for a table at one moment, once the driver has decoded it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Commits {
    /// The entries that it does not know to be backfilled, ascending, up to the latest.
    pub pending: Vec<LogEntry>,
    /// The highest id that it has ratified, if any.
    pub latest: Option<SnapshotId>,
}

impl Commits {
    /// Whether the entries have no gap, and end at the latest.
    pub(crate) fn is_whole(&self) -> bool {
        let ids = (0..=self.latest.unwrap_or(0)).rev();
        let found = self.pending.iter().rev().zip(ids).filter(|(entry, id)| entry.id() == *id);
        found.count() == self.pending.len()
    }
}

/// Ratified entries that the store may lack. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Backlog {
    pub(crate) session: Arc<CoordinatorSession>,
    pub(crate) entries: Arc<[LogEntry]>,
}

impl Backlog {
    pub(crate) fn of(session: Arc<CoordinatorSession>, entries: Vec<LogEntry>) -> Option<Self> {
        (!entries.is_empty()).then(|| Self { session, entries: entries.into() })
    }

    /// Whether it holds the end of a batch. Any writer finishes what another has left.
    pub(crate) fn is_due(&self) -> bool {
        let batch = SnapshotId::from(self.session.batch.max(1));
        self.entries.iter().any(|entry| entry.id().is_multiple_of(batch))
    }
}

/// What a call does about a backlog before it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Nothing: it only reads.
    None,
    /// It backfills if that is due, and ends the same way if the store fails it.
    WhenDue,
    /// It backfills everything, or fails.
    Always,
}
