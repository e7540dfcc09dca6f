//! Streams: a position for each source, kept in the ledger. Spec: "Streams".
//!
//! A stream is a job that leaves no receipts. Its records lie under an id made of its name, so they
//! follow rollbacks and branches as any others do. Each of its batches is a run of its own.

mod advance;
mod locate;
mod marks;
mod seek;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::advance::{Advance, SourceRange};
pub(crate) use self::advance::{Moves, is_passed};
pub use self::locate::{Locate, Sources};
pub(crate) use self::marks::Marks;
pub use self::seek::Seek;
use crate::ids::{Attempt, SnapshotId, Uuid};

/// For each source of a stream, the offset to read next.
pub type Positions = BTreeMap<String, u64>;

/// What a table holds of one source of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Source {
    /// Where its first batch began, or where it was last sought to.
    pub first: u64,
    /// The offset to read next. All from `first` up to here are in the table.
    pub position: u64,
    /// The last note that was committed for it.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SourceRecord {
    pub(crate) name: Arc<str>,
    pub(crate) source: Source,
    /// The snapshot that last moved it, and the batches that did.
    pub(crate) snapshot: SnapshotId,
    pub(crate) attempts: Vec<Attempt>,
}

/// A stream's own record. It is never removed, and says that the ledger has all of its positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StreamRecord {
    pub(crate) name: Arc<str>,
    /// The snapshot of its last seek, or else of its first batch.
    pub(crate) snapshot: SnapshotId,
    /// Tells that seek from any other.
    pub(crate) seek: Option<Uuid>,
    pub(crate) delay: Delay,
}

/// How many snapshots at most lie between the beginning of a retained batch and its commit.
///
/// In place of a receipt, it tells a sweep where a file can have entered the log. It is kept for two
/// stretches of the log, so that one slow batch stops counting once it has expired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Delay {
    /// Where the recent stretch begins.
    pub(crate) from: SnapshotId,
    pub(crate) recent: SnapshotId,
    pub(crate) earlier: SnapshotId,
}

impl Delay {
    pub(crate) fn max(self) -> SnapshotId {
        if mutant!(IgnoreEarlierDelay) { self.recent } else { self.recent.max(self.earlier) }
    }

    /// After a batch that `began` there is committed in snapshot `id`.
    fn with(self, began: SnapshotId, id: SnapshotId, floor: SnapshotId) -> Self {
        let own = id.saturating_sub(began);
        if self.from <= floor {
            Self { from: id, recent: own, earlier: self.recent }
        } else {
            Self { recent: self.recent.max(own), ..self }
        }
    }
}
