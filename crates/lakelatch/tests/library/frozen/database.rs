//! A SQLite coordinator whose URL is the same wherever its file lies.
//!
//! A table stores its coordinator's URL, which would tie a frozen table to one folder.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use lakelatch::Coordinator;
use lakelatch::coordinator::{
    Commit, CommitCoordinator, Commits, Registration, Result, Settings, TableConfig,
    TableDescriptor, UpdatedActions, Version, async_trait, connect,
};

use super::samples::DATABASE;

#[derive(Debug)]
struct Portable(Arc<dyn CommitCoordinator>);

pub(super) fn at(folder: &Path) -> Coordinator {
    let sqlite =
        connect(&format!("sqlite:{}", folder.join(DATABASE).display()), &Settings::default())
            .unwrap();
    Coordinator::own(Arc::new(Portable(sqlite)))
}

#[async_trait]
impl CommitCoordinator for Portable {
    fn url(&self) -> &str {
        "sample:coordinator.db"
    }

    async fn register_table(&self, registration: &Registration) -> Result<TableConfig> {
        self.0.register_table(registration).await
    }

    async fn commit(
        &self,
        table: &TableDescriptor,
        version: Version,
        content: Bytes,
        actions: &UpdatedActions,
    ) -> Result<Commit> {
        self.0.commit(table, version, content, actions).await
    }

    async fn get_commits(
        &self,
        table: &TableDescriptor,
        start: Option<Version>,
        end: Option<Version>,
    ) -> Result<Commits> {
        self.0.get_commits(table, start, end).await
    }

    async fn mark_backfilled(&self, table: &TableDescriptor, version: Version) -> Result<()> {
        self.0.mark_backfilled(table, version).await
    }

    async fn decide_pin(
        &self,
        table: &TableDescriptor,
        name: &str,
        slot: u32,
        job: &str,
    ) -> Result<String> {
        self.0.decide_pin(table, name, slot, job).await
    }
}
