//! What the driver knows of a group of tasks that is being committed.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use futures::future::{BoxFuture, Shared};
use lakelatch_core::v1::FileRecord;
use lakelatch_core::{DataFile, Marks, ReadResult, Removal, Result};
use lakelatch_format::TableStore;
use lakelatch_protocol::{Difference, LogEntry};
use tokio::time::Instant;

/// Data files on their way to the store.
pub(crate) type Sending = Shared<BoxFuture<'static, Result<()>>>;

/// What a group's snapshot is made of.
#[derive(Debug, Default)]
pub(crate) struct GroupFiles {
    /// The data files of each task, in the order of the group's tasks.
    pub(crate) tasks: Vec<Arc<[DataFile]>>,
    /// The same as they travel, for an offer.
    pub(crate) records: Vec<Arc<[FileRecord]>>,
    /// For a guest: after this, no snapshot is staged with it.
    pub(crate) deadline: Option<Instant>,
    /// Whether its writer may have missed a change of the columns that came before its call.
    pub(crate) is_provisional: bool,
    /// Until this has ended well, nothing that names the files is put or offered.
    pub(crate) sending: Option<Sending>,
    pub(crate) removal: Removal,
    /// The rows of its base that it marks as deleted.
    pub(crate) marks: Vec<Marks>,
    pub(crate) metadata: BTreeMap<String, String>,
    /// Needed if the group was computed from an earlier snapshot, its base.
    pub(crate) conflicts: Option<Arc<dyn ConflictCheck>>,
    /// Set once a try has put other files in the place of some of these.
    pub(crate) is_rewritten: Arc<AtomicBool>,
}

impl GroupFiles {
    /// Waits until its files are stored.
    pub(super) async fn sent(&self) -> Result<()> {
        match &self.sending {
            Some(sending) => sending.clone().await,
            None => Ok(()),
        }
    }
}

/// Reports how the table has changed since a group's base. The protocol decides what follows.
#[async_trait]
pub(crate) trait ConflictCheck: Debug + Send + Sync {
    /// How `head` differs from the base. The list may end at the first difference that conflicts.
    async fn differences(
        &self,
        table: &TableStore,
        group: &GroupFiles,
        head: &LogEntry,
    ) -> ReadResult<Vec<Difference>>;
}
