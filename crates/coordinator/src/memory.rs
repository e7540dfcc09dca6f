//! A coordinator in the memory of one process.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use crate::error::Result;
use crate::registry::{Key, Record, Registry, random_id};
use crate::table::{Commit, Version};

/// A [`CommitCoordinator`](crate::CommitCoordinator) that lasts as long as its clones, for tests.
///
/// No URL leads to it, so each table handle must be given it.
#[derive(Clone)]
pub struct MemoryCoordinator {
    url: Arc<str>,
    /// By the digest of their registration.
    tables: Arc<Mutex<BTreeMap<String, Held>>>,
}

struct Held {
    record: Record,
    commits: Vec<Commit>,
    pins: BTreeMap<String, String>,
}

impl MemoryCoordinator {
    /// A coordinator that equals no other.
    pub fn new() -> Result<Self> {
        Ok(Self { url: format!("memory:{}", random_id()?).into(), tables: Arc::default() })
    }

    fn tables(&self) -> MutexGuard<'_, BTreeMap<String, Held>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, key: Key<'_>, change: impl FnOnce(&mut Held) -> T) -> Option<T> {
        let is_meant = |record: &Record| record.id == key.id && record.location == key.location;
        self.tables().values_mut().find(|held| is_meant(&held.record)).map(change)
    }
}

#[async_trait]
impl Registry for MemoryCoordinator {
    fn address(&self) -> &str {
        &self.url
    }

    async fn insert(&self, digest: &str, record: Record) -> Result<Record> {
        let held = Held { record, commits: Vec::new(), pins: BTreeMap::new() };
        Ok(self.tables().entry(digest.into()).or_insert(held).record.clone())
    }

    async fn read(
        &self,
        id: &str,
        range: RangeInclusive<Version>,
    ) -> Result<Option<(Record, Vec<Commit>)>> {
        Ok(self.tables().values().find(|held| held.record.id == id).map(|held| {
            let commits = held.commits.iter().filter(|commit| range.contains(&commit.version));
            (held.record.clone(), commits.cloned().collect())
        }))
    }

    async fn ratify(&self, key: Key<'_>, commit: &Commit, is_release: bool) -> Result<bool> {
        let advance = |Held { record, commits, .. }: &mut Held| {
            let is_next = !record.is_released && commit.version == record.latest + 1;
            if is_next {
                (record.latest, record.is_released) = (commit.version, is_release);
                commits.push(commit.clone());
            }
            is_next
        };
        Ok(self.change(key, advance).unwrap_or(false))
    }

    async fn trim(&self, key: Key<'_>, version: Version) -> Result<bool> {
        let trim = |Held { record, commits, .. }: &mut Held| {
            let is_due = record.backfilled < version && version <= record.latest;
            if is_due {
                record.backfilled = version;
                commits.retain(|commit| commit.version > version);
            }
            is_due
        };
        Ok(self.change(key, trim).unwrap_or(false))
    }

    async fn pin(&self, key: Key<'_>, slot: &str, job: &str) -> Result<Option<String>> {
        Ok(self.change(key, |held| held.pins.entry(slot.into()).or_insert(job.into()).clone()))
    }
}

impl fmt::Debug for MemoryCoordinator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("MemoryCoordinator").field(&self.url).finish()
    }
}
