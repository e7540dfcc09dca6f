//! Handing a table's commits to a coordinator, and taking them back.

mod clients;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use lakelatch_coordinator::CommitCoordinator;
use lakelatch_protocol::storage::{Path, Put, Storage, StorageError, StorageErrorKind};
use lakelatch_protocol::{BackfillAll, Register, Release};

pub(crate) use self::clients::{Clients, metadata, metadata_of};
use crate::error::{Error, ErrorKind, Result};
use crate::table::Table;

/// Storage options that begin so are the coordinator's.
pub(crate) const OPTION_PREFIX: &str = "coordinator.";

/// A coordinator for [`Table::register`] or [`TableBuilder::coordinator`](crate::TableBuilder::coordinator).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use std::sync::Arc;
/// use lakelatch::Coordinator;
/// use lakelatch::coordinator::MemoryCoordinator;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let coordinator = Coordinator::own(Arc::new(MemoryCoordinator::new()?)).backfill_batch(10);
/// table.register(&coordinator).await?;
/// table.append([record_batch!(("id", Int64, [1]))]).await?;
///
/// // Other tools see the commit once it is backfilled.
/// let status = table.coordinator_status().await?;
/// assert_eq!((status.latest, status.backfilled), (2, 1));
/// assert_eq!(table.backfill().await?, 2);
///
/// table.release().await?;
/// assert_eq!(table.coordinator_status().await?.url, None);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Coordinator {
    source: Source,
    batch: Option<u32>,
}

#[derive(Clone)]
enum Source {
    Embedded,
    Url(String),
    Own(Arc<dyn CommitCoordinator>),
}

impl Coordinator {
    /// The one at `sqlite:PATH` or `postgres://USER@HOST:PORT/DATABASE`, which need the cargo
    /// features `sqlite` and `postgres`. A password in the URL serves the handle, and is not stored.
    pub fn at(url: impl Into<String>) -> Self {
        Self { source: Source::Url(url.into()), batch: None }
    }

    /// A SQLite file within the folder of a local table. With a [batch](Self::backfill_batch), it
    /// stands for whichever coordinator the table has already.
    pub fn embedded() -> Self {
        Self { source: Source::Embedded, batch: None }
    }

    /// One of the caller's own. Every handle on the table must be given it.
    pub fn own(coordinator: Arc<dyn CommitCoordinator>) -> Self {
        Self { source: Source::Own(coordinator), batch: None }
    }

    /// Backfills only at the snapshots whose ids are multiples of `size`. Until then other tools do
    /// not see a commit. A new registration's default is 1, and a repeated one keeps its own.
    pub fn backfill_batch(self, size: u32) -> Self {
        Self { batch: Some(size), ..self }
    }
}

impl fmt::Debug for Coordinator {
    /// The URL may hold a password.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Coordinator").field("batch", &self.batch).finish_non_exhaustive()
    }
}

/// Where a table's commits are made, from [`Table::coordinator_status`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoordinatorStatus {
    /// The coordinator's URL, unless the table commits on its store.
    pub url: Option<String>,
    /// The snapshot that registered it there.
    pub since: Option<u64>,
    /// How many commits are backfilled at a time.
    pub backfill_batch: Option<u32>,
    /// The id of the latest snapshot, or 0.
    pub latest: u64,
    /// The id up to which snapshots are known to be on the store, where other tools see them.
    pub backfilled: u64,
}

impl Table {
    /// Hands the table's commits to a coordinator, in a snapshot whose id is returned. Repeating it
    /// makes no snapshot, unless it changes the size of the backfill batch.
    ///
    /// Writers may go on meanwhile, unless the store lacks a conditional put.
    #[tracing::instrument(skip_all)]
    pub async fn register(&self, coordinator: &Coordinator) -> Result<Option<u64>> {
        let driver = self.driver();
        let present = match coordinator {
            Coordinator { source: Source::Embedded, batch: Some(1..) } => {
                driver.view().await?.tenure().map(|tenure| tenure.url.as_str().into())
            }
            _ => None,
        };
        let url: Arc<str> = match present {
            Some(url) => url,
            None => driver.coordinators.offer(coordinator)?.url().into(),
        };
        self.check_writable().await?;
        let batch = match coordinator.batch {
            Some(batch) => batch,
            None => driver.view().await?.tenure().map_or(1, |tenure| tenure.batch),
        };
        driver.run(|context| Register::new(url, batch, context)).await
    }

    /// Backfills everything and returns the table to commits on its store, in a snapshot whose id
    /// is returned. A table without a coordinator gets none. Writers may go on meanwhile.
    #[tracing::instrument(skip_all)]
    pub async fn release(&self) -> Result<Option<u64>> {
        self.check_writable().await?;
        self.driver().run(Release::new).await
    }

    /// Releases the table without asking its coordinator: for a copy of a table, or when the
    /// database is lost for good.
    ///
    /// **Commits that were not backfilled are lost**, and so may be those that are under way. Stop
    /// all writers first. No later call heeds the coordinator, even if it comes back.
    #[tracing::instrument(skip_all)]
    pub async fn release_by_force(&self) -> Result<Option<u64>> {
        self.check_writable().await?;
        self.driver().abandon_coordinator().await?;
        self.driver().run(Release::forced).await
    }

    /// Copies all ratified snapshots to the store, and returns the id of the last.
    #[tracing::instrument(skip_all)]
    pub async fn backfill(&self) -> Result<u64> {
        let driver = self.driver();
        driver.table.schemas.refresh().await?;
        driver.run(BackfillAll::new).await
    }

    /// Which coordinator the table has, and how far it is backfilled.
    pub async fn coordinator_status(&self) -> Result<CoordinatorStatus> {
        self.driver().table.schemas.refresh().await?;
        let view = self.driver().view().await?;
        Ok(CoordinatorStatus {
            url: view.tenure().map(|tenure| tenure.url.clone()),
            since: view.tenure().map(|tenure| tenure.since),
            backfill_batch: view.tenure().map(|tenure| tenure.batch),
            latest: view.id(),
            backfilled: view.backfilled(),
        })
    }

    /// Registers a table that has just been created, if there is a coordinator for it.
    pub(crate) async fn register_new(self, coordinator: Option<Coordinator>) -> Result<Self> {
        if let Some(coordinator) = coordinator {
            let advice = "The table exists now; run `lakelatch coordinator register` to finish";
            self.register(&coordinator).await.map_err(|error| error.noting(advice))?;
        }
        Ok(self)
    }
}

/// A conditional put, which becomes a plain one on a store that rejects the condition.
///
/// Only what a coordinator has decided gets that far: every other put is preceded by
/// [`Storage::verify`], which refuses such a store.
pub(crate) async fn put_if_absent(storage: &dyn Storage, path: &Path, bytes: Bytes) -> Put {
    let is_unsupported = |error: &StorageError| error.kind() == StorageErrorKind::Unsupported;
    match storage.put_if_absent(path, bytes.clone()).await {
        Put::Refused(error) | Put::Unknown(error)
            if is_unsupported(&error)
                && storage.verify().await.is_err_and(|it| is_unsupported(&it)) =>
        {
            match storage.size(path).await {
                Ok(_) => Put::Exists,
                Err(error) if !error.is_not_found() => Put::Unknown(error),
                Err(_) => {
                    storage.put(path, bytes).await.map_or_else(Put::Unknown, |()| Put::Created)
                }
            }
        }
        put => put,
    }
}

impl From<lakelatch_coordinator::Error> for Error {
    fn from(error: lakelatch_coordinator::Error) -> Self {
        use lakelatch_coordinator::ErrorKind::{Forked, Retryable, Unknown};
        match error.kind() {
            Retryable | Unknown => Self::new(ErrorKind::Coordinator, error).transient(),
            Forked => Self::new(ErrorKind::Corrupt, error),
            _ => Self::new(ErrorKind::Coordinator, error),
        }
    }
}
