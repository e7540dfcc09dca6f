//! What a coordinator is told about a table and its commits, and what it answers.
//!
//! Each of these may gain fields, so it is made with `new` or `default`, and then filled in.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::Result;

/// A position in a table's log: Paimon's snapshot id, or Delta's version. A new table is at 0.
pub type Version = u64;

/// What a coordinator issues at registration to recognise a table. It is stored in the table, so
/// it must hold no secret.
pub type TableConfig = BTreeMap<String, String>;

/// A table's columns and options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its columns, as in SQL: `id BIGINT NOT NULL, name STRING`.
    pub columns: String,
    /// The columns that it is partitioned by.
    pub partition_by: Vec<String>,
    /// The columns of its primary key, if it has one.
    pub primary_key: Vec<String>,
    /// Its stored options.
    pub options: BTreeMap<String, String>,
}

/// A table that is about to hand its commits to a coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// Where it is. Each branch of a table has a location of its own.
    pub location: String,
    /// Its present version. The next one is the registration commit, which is made on the store,
    /// and the one after that is the first to be ratified.
    pub version: Version,
    /// Tells it from any other table that has been at this location with this version.
    pub identity: String,
    /// Its present columns and options.
    pub metadata: Metadata,
}

impl Registration {
    /// A registration whose metadata is empty.
    pub fn new(location: impl Into<String>, version: Version, identity: impl Into<String>) -> Self {
        let (location, identity) = (location.into(), identity.into());
        Self { location, version, identity, metadata: Metadata::default() }
    }
}

/// A registered table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableDescriptor {
    /// Where it is, as in its [`Registration`].
    pub location: String,
    /// What its registration returned.
    pub config: TableConfig,
    /// Its log, which backfill writes to.
    pub log: Arc<dyn Log>,
}

impl TableDescriptor {
    /// The table at `location`, whose registration returned `config`.
    pub fn new(location: impl Into<String>, config: TableConfig, log: Arc<dyn Log>) -> Self {
        Self { location: location.into(), config, log }
    }
}

/// The log on a table's own store. The table provides it, so only a test implements this.
#[async_trait]
pub trait Log: fmt::Debug + Send + Sync {
    /// The content of a version's file, unless it is absent. What is returned must be durable.
    async fn read(&self, version: Version) -> Result<Option<Bytes>>;

    /// Creates a version's file, durably, unless one is there.
    async fn copy(&self, version: Version, content: Bytes) -> Result<()>;
}

/// One version of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// Its position in the log.
    pub version: Version,
    /// When its writer made it, in milliseconds since 1970. The time of a backfilled file is later.
    pub timestamp_ms: i64,
    /// Its file, byte for byte.
    pub content: Bytes,
}

impl Commit {
    /// The commit with these fields. Its time is that of its [`CommitInfo`].
    pub fn new(version: Version, timestamp_ms: i64, content: Bytes) -> Self {
        Self { version, timestamp_ms, content }
    }
}

/// What a commit does, for a coordinator that cannot read the table's format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UpdatedActions {
    /// When and how it was made.
    pub info: CommitInfo,
    /// How it changes the table's columns or options, if it does.
    pub metadata: Option<MetadataChange>,
    /// Whether it returns the table to commits on its store.
    pub is_release: bool,
}

/// When and how a commit was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommitInfo {
    /// Milliseconds since 1970, on the writer's clock.
    pub timestamp_ms: i64,
    /// The snapshot's kind, as `lakelatch history` says it: `append`, `overwrite`, `rollback`...
    pub operation: String,
    /// What its committer stores with it, which `lakelatch history` shows as `metadata`.
    pub properties: BTreeMap<String, String>,
}

/// A table's columns and options before and after a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MetadataChange {
    /// As of the version below.
    pub old: Metadata,
    /// As of this version.
    pub new: Metadata,
}

impl MetadataChange {
    /// The change from `old` to `new`.
    pub fn new(old: Metadata, new: Metadata) -> Self {
        Self { old, new }
    }
}

/// What a coordinator held for a table at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commits {
    /// The commits in the range asked for that are above `backfilled`: ascending, with no gap.
    pub commits: Vec<Commit>,
    /// The highest ratified version, whatever the range. It is absent only if none ever was; the
    /// registration commit does not count.
    pub latest: Option<Version>,
    /// The highest version known to be in the log. At first that is the registration commit.
    pub backfilled: Version,
}

impl Commits {
    /// The answer with these fields.
    pub fn new(commits: Vec<Commit>, latest: Option<Version>, backfilled: Version) -> Self {
        Self { commits, latest, backfilled }
    }
}
