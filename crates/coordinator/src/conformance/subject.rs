//! A registered table with its log in memory.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;

use crate::registry::random_id;
use crate::{
    Commit, CommitCoordinator, CommitInfo, Commits, Error, ErrorKind, Log, Registration, Result,
    TableDescriptor, UpdatedActions, Version,
};

#[derive(Debug, Default)]
pub(super) struct MemoryLog {
    pub(super) files: Mutex<BTreeMap<Version, Bytes>>,
    /// How the next copies fail, from the last.
    pub(super) faults: Mutex<Vec<ErrorKind>>,
}

#[async_trait]
impl Log for MemoryLog {
    async fn read(&self, version: Version) -> Result<Option<Bytes>> {
        tokio::task::yield_now().await;
        Ok(self.files.lock().unwrap().get(&version).cloned())
    }

    async fn copy(&self, version: Version, content: Bytes) -> Result<()> {
        tokio::task::yield_now().await;
        let (fault, mut files) = (self.faults.lock().unwrap().pop(), self.files.lock().unwrap());
        assert!(files.contains_key(&(version - 1)), "{version} was backfilled out of order");
        if matches!(fault, None | Some(ErrorKind::Unknown)) {
            files.entry(version).or_insert(content);
        }
        fault.map_or(Ok(()), |kind| Err(Error::new(kind, "the log failed")))
    }
}

#[derive(Clone)]
pub(super) struct Subject {
    pub(super) coordinator: Arc<dyn CommitCoordinator>,
    pub(super) registration: Registration,
    pub(super) table: TableDescriptor,
    pub(super) log: Arc<MemoryLog>,
}

pub(super) fn content(version: Version) -> Bytes {
    format!("commit {version}").into()
}

pub(super) fn actions(version: Version) -> UpdatedActions {
    let timestamp_ms = (version as i64).wrapping_add(1_750_000_000_000);
    let info = CommitInfo { timestamp_ms, operation: "append".into(), ..CommitInfo::default() };
    UpdatedActions { info, ..UpdatedActions::default() }
}

pub(super) fn registration(version: Version) -> Registration {
    let location = format!("/lake/{}/it's \"é\"; -- $1 ?", random_id().unwrap());
    Registration::new(location, version, "first")
}

#[track_caller]
pub(super) fn kind<T: Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

impl Subject {
    pub(super) async fn register(coordinator: Arc<dyn CommitCoordinator>, at: Version) -> Self {
        let (registration, log) = (registration(at), Arc::new(MemoryLog::default()));
        let config = coordinator.register_table(&registration).await.unwrap();
        log.files.lock().unwrap().insert(at + 1, content(at + 1));
        let location = registration.location.clone();
        let table = TableDescriptor { location, config, log: log.clone() };
        Self { coordinator, registration, table, log }
    }

    pub(super) async fn commit(&self, version: Version) -> Result<Commit> {
        self.coordinator.commit(&self.table, version, content(version), &actions(version)).await
    }

    /// Commits each version, and backfills at the multiples of `batch`.
    pub(super) async fn fill(&self, versions: impl IntoIterator<Item = Version>, batch: Version) {
        for version in versions {
            self.commit(version).await.unwrap();
            if version.is_multiple_of(batch) {
                self.backfill(version).await.unwrap();
            }
        }
    }

    pub(super) async fn backfill(&self, version: Version) -> Result<()> {
        self.coordinator.backfill_to_version(&self.table, version, None).await
    }

    pub(super) async fn mark(&self, version: Version) -> Result<()> {
        self.coordinator.mark_backfilled(&self.table, version).await
    }

    pub(super) async fn held(&self) -> Commits {
        self.coordinator.get_commits(&self.table, None, None).await.unwrap()
    }

    pub(super) fn logged(&self) -> Vec<Version> {
        self.log.files.lock().unwrap().keys().copied().collect()
    }

    /// Case 13: what is held ends at the latest, without a gap, and all below is in the log.
    pub(super) async fn assert_whole(&self) -> Commits {
        let (held, since) = (self.held().await, self.registration.version + 1);
        let versions = held.commits.iter().map(|commit| commit.version);
        assert!(versions.eq(held.backfilled + 1..=held.latest.unwrap_or(since)), "{held:?}");
        for commit in &held.commits {
            assert_eq!(commit.content, content(commit.version));
            assert_eq!(commit.timestamp_ms, actions(commit.version).info.timestamp_ms);
        }
        let files = self.log.files.lock().unwrap();
        for version in since..=held.backfilled {
            assert_eq!(files.get(&version), Some(&content(version)));
        }
        held
    }
}
