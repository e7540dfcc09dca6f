//! What a snapshot says of itself, in any format.

use std::collections::BTreeMap;

/// What a snapshot did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SnapshotKind {
    /// Added rows.
    Append,
    /// Replaced or removed rows.
    Overwrite,
    /// Rewrote files without changing any row.
    Compact,
    /// Updated, deleted or inserted rows, by their keys.
    Merge,
    /// Restored an earlier snapshot.
    Rollback,
    /// Fenced the runs of a job. It changed no data.
    Abort,
    /// Recorded an expiry. It changed no data.
    Expire,
    /// Handed the table to a commit coordinator. It changed no data.
    Register,
    /// Took the table back from its coordinator. It changed no data.
    Release,
    /// Stored another tool's statistics. It changed no data.
    Analyze,
    /// Changed the table's columns or options, or created a Delta table. It changed no data.
    Metadata,
    /// Set or removed the positions of a stream. It changed no data.
    Seek,
}

impl SnapshotKind {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Overwrite => "overwrite",
            Self::Compact => "compact",
            Self::Merge => "merge",
            Self::Register => "register",
            Self::Release => "release",
            Self::Rollback => "rollback",
            Self::Abort => "abort",
            Self::Expire => "expire",
            Self::Analyze => "analyze",
            Self::Metadata => "metadata",
            Self::Seek => "seek",
        }
    }

    /// Whether it may change the data files.
    #[doc(hidden)]
    pub fn is_data(self) -> bool {
        !matches!(
            self,
            Self::Abort
                | Self::Expire
                | Self::Register
                | Self::Release
                | Self::Analyze
                | Self::Metadata
                | Self::Seek
        )
    }
}

/// One snapshot, from `Table::history`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// Its id.
    pub id: u64,
    /// What it did.
    pub kind: SnapshotKind,
    /// When, in milliseconds since 1970.
    pub time_ms: i64,
    /// The rows that it added, less those that it removed, if its writer said.
    pub rows: Option<i64>,
    /// The rows in the table as of it, if its writer said.
    pub total_rows: Option<i64>,
    /// Whether another tool made it.
    pub is_foreign: bool,
    /// The properties that its committer stored.
    pub metadata: BTreeMap<String, String>,
}

impl SnapshotInfo {
    /// One of ours, with no row counts and no metadata yet.
    #[doc(hidden)]
    pub fn new(id: u64, kind: SnapshotKind, time_ms: i64) -> Self {
        Self {
            id,
            kind,
            time_ms,
            rows: None,
            total_rows: None,
            is_foreign: false,
            metadata: BTreeMap::new(),
        }
    }
}
