//! The facts from which the protocol proves a file to be garbage.

use std::fmt::{self, Debug};

use async_trait::async_trait;
use lakelatch_core::{ReadResult, Result};
use lakelatch_protocol::{File, GcRoot, Guard, JobId, RetentionLimits, SnapshotId};

/// Which files exist, and what references them.
#[async_trait]
pub trait Garbage: Debug + Send + Sync {
    /// The data files of one job, or else every file whose name says that we wrote it. A file that
    /// is left out is merely never deleted.
    async fn inventory(&self, job: Option<JobId>) -> Result<Vec<File>>;

    /// The files that `root` references, as [`GcRoot`] defines that for each kind of root.
    ///
    /// **A file that is left out may be deleted.** So if a root that must be kept cannot be read,
    /// this fails. A reference that could mean several files counts for each of them, unless the
    /// root is being deleted.
    async fn references(&self, root: &GcRoot) -> ReadResult<Vec<File>>;

    /// The guards, and the lowest snapshot that any other tool's reader may still count on.
    async fn retention_limits(&self, now_ms: i64) -> Result<RetentionLimits>;

    /// What is behind that lowest snapshot.
    async fn lowest_hold(&self, now_ms: i64) -> Result<Option<Hold>>;

    /// Deletes the consumers that have been idle for too long, and so hold nothing.
    async fn expire_consumers(&self, now_ms: i64) -> Result<()>;

    /// Deletes a guard that staging a rollback has written, durably.
    async fn delete_guard(&self, guard: Guard) -> Result<()>;
}

/// A snapshot that must stay, with all later ones. It displays as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    /// The snapshot.
    pub id: SnapshotId,
    /// Why, and what the user can do about it.
    pub reason: String,
}

impl fmt::Display for Hold {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "snapshot {} and the later ones are kept, because {}",
            self.id, self.reason
        )
    }
}
