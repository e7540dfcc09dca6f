//! The contract between a table and its coordinator.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::Result;
use crate::table::{
    Commit, Commits, Registration, TableConfig, TableDescriptor, UpdatedActions, Version,
};

/// The one authority on which commit holds each version of a table.
///
/// Every call is atomic, and durable before anyone can see its effect. A call that may have taken
/// effect without saying so must fail with [`ErrorKind::Unknown`](crate::ErrorKind::Unknown).
/// A call with a configuration that this coordinator has not issued, or from another location than
/// it was issued for, is fatal: so a lost database never passes for an empty one, and a copy of a
/// table cannot commit into the original's history.
///
/// Methods that are added to this trait will have defaults.
#[async_trait]
pub trait CommitCoordinator: fmt::Debug + Send + Sync + 'static {
    /// What a table stores to find this coordinator again. It holds no secret.
    fn url(&self) -> &str;

    /// Promises to take a table, and returns the configuration that identifies it from then on.
    ///
    /// The promise binds once the registration commit is on the store, and is void if another
    /// commit takes that version. Repeating the call returns the same configuration until a commit
    /// is ratified under it, and is a conflict after that.
    async fn register_table(&self, registration: &Registration) -> Result<TableConfig>;

    /// Ratifies `content` as `version`, which must be the next one, and returns the commit as
    /// [`get_commits`](Self::get_commits) will give it.
    ///
    /// A version that was ever ratified is a conflict, backfilled or not. Any other version but the
    /// next is fatal, as is any after a release. A coordinator may refuse a commit for what
    /// `actions` say, with a fatal error.
    async fn commit(
        &self,
        table: &TableDescriptor,
        version: Version,
        content: Bytes,
        actions: &UpdatedActions,
    ) -> Result<Commit>;

    /// The commits from `start` to `end`, both inclusive, that are not known to be backfilled.
    async fn get_commits(
        &self,
        table: &TableDescriptor,
        start: Option<Version>,
        end: Option<Version>,
    ) -> Result<Commits>;

    /// Copies the commits up to the ratified `version` into the table's log, in order, and marks
    /// them. Anyone may do so, any number of times. `last_known` is a version thought to be in the
    /// log already, and only saves time. Another file in a commit's place is
    /// [`ErrorKind::Forked`](crate::ErrorKind::Forked), and stays as it is.
    ///
    /// It need not be implemented. A table runs the same procedure itself and never calls this, so
    /// it serves a coordinator that backfills on its own schedule.
    async fn backfill_to_version(
        &self,
        table: &TableDescriptor,
        version: Version,
        last_known: Option<Version>,
    ) -> Result<()> {
        crate::backfill::run(self, table, version, last_known).await
    }

    /// Records that the log holds every version up to this ratified one, so that their content may
    /// be dropped. The mark never falls.
    async fn mark_backfilled(&self, table: &TableDescriptor, version: Version) -> Result<()>;

    /// Stores `job` under `name` and `slot` unless one is there, and returns the one that is.
    ///
    /// That decides which job a name stands for. It is never forgotten, and still works after a
    /// release. `name` is any text, of any length, and `job` is short and opaque.
    async fn decide_pin(
        &self,
        table: &TableDescriptor,
        name: &str,
        slot: u32,
        job: &str,
    ) -> Result<String>;

    /// Whether either coordinator may stand in for the other in every call. A table never calls
    /// this: it tells coordinators apart by their URLs.
    fn semantic_equals(&self, other: &dyn CommitCoordinator) -> bool {
        self.url() == other.url()
    }
}
