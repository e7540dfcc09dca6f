//! Handing a table's commits to a coordinator, and taking them back.

use std::sync::Arc;

use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::{BackfillAll, Register, Release};

use crate::driver::coordinators::{ClientSource, Coordinator};
use crate::table::Table;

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
        if driver.table.swaps.is_some() {
            return Err(refuse_coordinator());
        }
        let present = match coordinator {
            Coordinator { source: ClientSource::Embedded, batch: Some(1..) } => {
                driver.view().await?.session().map(|session| session.url.as_str().into())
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
            None => driver.view().await?.session().map_or(1, |session| session.batch),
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
            url: view.session().map(|session| session.url.clone()),
            since: view.session().map(|session| session.since),
            backfill_batch: view.session().map(|session| session.batch),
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

pub(super) fn refuse_coordinator() -> Error {
    let message =
        "a table in a catalog cannot have a coordinator, since the catalog is one; leave it out";
    Error::new(ErrorKind::Unsupported, message)
}
