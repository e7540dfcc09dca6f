//! Naming a commit coordinator, and connecting to it.

mod clients;

use std::fmt;
use std::sync::Arc;

use lakelatch_coordinator::CommitCoordinator;

pub(crate) use self::clients::{Clients, metadata, metadata_of};

/// Storage options that begin so are the coordinator's.
pub(crate) const OPTION_PREFIX: &str = "coordinator.";

/// A coordinator for [`Table::register`](crate::Table::register) or
/// [`TableBuilder::coordinator`](crate::TableBuilder::coordinator).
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
    pub(crate) source: ClientSource,
    pub(crate) batch: Option<u32>,
}

#[derive(Clone)]
pub(crate) enum ClientSource {
    Embedded,
    Url(String),
    Own(Arc<dyn CommitCoordinator>),
}

impl Coordinator {
    /// The one at `sqlite:PATH` or `postgres://USER@HOST:PORT/DATABASE`, which need the cargo
    /// features `sqlite` and `postgres`. A password in the URL serves the handle, and is not stored.
    pub fn at(url: impl Into<String>) -> Self {
        Self { source: ClientSource::Url(url.into()), batch: None }
    }

    /// A SQLite file within the folder of a local table. With a [batch](Self::backfill_batch), it
    /// stands for whichever coordinator the table has already.
    pub fn embedded() -> Self {
        Self { source: ClientSource::Embedded, batch: None }
    }

    /// One of the caller's own. Every handle on the table must be given it.
    pub fn own(coordinator: Arc<dyn CommitCoordinator>) -> Self {
        Self { source: ClientSource::Own(coordinator), batch: None }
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
