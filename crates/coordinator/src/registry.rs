//! The contract's rules, once, over the few atomic steps that each of our databases provides.

use std::fmt;
use std::ops::RangeInclusive;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_protocol::Digest;
use rand::TryRng;
use rand::rngs::SysRng;

use crate::contract::CommitCoordinator;
use crate::error::{Error, ErrorKind, Result};
use crate::table::{
    Commit, Commits, Registration, TableConfig, TableDescriptor, UpdatedActions, Version,
};

/// The one key of the configuration that we issue. Its value is random, so no other database has it.
const TABLE_ID: &str = "table_id";

/// One registration of a table.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) id: String,
    pub(crate) location: String,
    /// The version of the registration commit.
    pub(crate) since: Version,
    /// The highest ratified version, or else `since`.
    pub(crate) latest: Version,
    pub(crate) backfilled: Version,
    pub(crate) is_released: bool,
}

/// Selects the record that has both this id and this location.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key<'a> {
    pub(crate) id: &'a str,
    pub(crate) location: &'a str,
}

/// Each method is one atomic step.
#[async_trait]
pub(crate) trait Registry: fmt::Debug + Send + Sync + 'static {
    fn address(&self) -> &str;

    /// Stores `record` unless one has this `digest`, and returns the one that does. No other step
    /// may create the database.
    async fn insert(&self, digest: &str, record: Record) -> Result<Record>;

    /// A record, and those of its commits that lie in `range`.
    async fn read(
        &self,
        id: &str,
        range: RangeInclusive<Version>,
    ) -> Result<Option<(Record, Vec<Commit>)>>;

    /// Stores a commit, if it is the next of a record that is not released.
    async fn ratify(&self, key: Key<'_>, commit: &Commit, is_release: bool) -> Result<bool>;

    /// Raises the mark and drops the commits up to it, if it is above the old and not above `latest`.
    async fn trim(&self, key: Key<'_>, version: Version) -> Result<bool>;

    /// Stores `job` unless the slot is taken, and returns what it holds, if there is such a record.
    async fn pin(&self, key: Key<'_>, slot: &str, job: &str) -> Result<Option<String>>;
}

/// Asks the system each time: a generator in memory would repeat itself after a fork.
pub(crate) fn random_id() -> Result<String> {
    let mut bytes = [0; 16];
    SysRng
        .try_fill_bytes(&mut bytes)
        .map_err(|cause| Error::fatal(format_args!("the system gives no randomness: {cause}")))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// The error for a database that lacks what a table expects in it.
pub(crate) fn lost(url: &str, finding: impl fmt::Display) -> Error {
    Error::fatal(format_args!(
        "the coordinator {url:?} {finding}; it may hold commits that are nowhere else, so put the \
         original database back, or give those up with `lakelatch coordinator release --force`"
    ))
}

fn unregistered(url: &str) -> Error {
    lost(url, "does not know this table, so its database was replaced")
}

fn key<'a>(url: &str, table: &'a TableDescriptor) -> Result<Key<'a>> {
    let id = table.config.get(TABLE_ID).ok_or_else(|| unregistered(url))?;
    Ok(Key { id, location: &table.location })
}

async fn find(
    registry: &impl Registry,
    key: Key<'_>,
    range: RangeInclusive<Version>,
) -> Result<(Record, Vec<Commit>)> {
    let url = registry.address();
    let (record, commits) = registry.read(key.id, range).await?.ok_or_else(|| unregistered(url))?;
    if record.location != key.location {
        return Err(Error::fatal(format_args!(
            "the coordinator {url:?} has this table at {:?}, not at {:?}; use it there, or if \
             this is a copy or a new branch, run `lakelatch coordinator release --force` on it, \
             with `--branch` for a branch",
            record.location, key.location
        )));
    }
    Ok((record, commits))
}

/// The record that made a step do nothing. As nothing was done, no failure here is unknown.
async fn obstacle(registry: &impl Registry, key: Key<'_>) -> Result<Record> {
    match find(registry, key, 0..=0).await {
        Ok((record, _)) => Ok(record),
        Err(error) if error.kind() == ErrorKind::Unknown => {
            Err(Error::new(ErrorKind::Retryable, error))
        }
        Err(error) => Err(error),
    }
}

/// Why `version` was not ratified, judged by a record that was read afterwards.
fn refusal(url: &str, record: &Record, version: Version) -> Error {
    let Record { since, latest, .. } = *record;
    let next = latest + 1;
    let (kind, reason) = if version <= since {
        (ErrorKind::Fatal, format!("versions up to {since} are made on the table's store"))
    } else if version <= latest {
        (ErrorKind::Conflict, format!("another commit holds it, and the next is {next}"))
    } else if record.is_released {
        (ErrorKind::Fatal, format!("the table was released in version {latest}"))
    } else if version == next {
        (ErrorKind::Retryable, "the version below had not arrived yet".into())
    } else {
        let causes = "either another tool has written to the table, or the database is an old copy";
        (ErrorKind::Fatal, format!("the next is {next}; {causes}"))
    };
    Error::new(kind, format_args!("the coordinator {url:?} refused version {version}: {reason}"))
}

#[async_trait]
impl<R: Registry> CommitCoordinator for R {
    fn url(&self) -> &str {
        self.address()
    }

    async fn register_table(&self, registration: &Registration) -> Result<TableConfig> {
        let Registration { location, version, identity, .. } = registration;
        let digest = format!("{version} {} {identity}{location}", identity.len());
        let since = version.saturating_add(1);
        let record = Record {
            id: random_id()?,
            location: location.clone(),
            since,
            latest: since,
            backfilled: since,
            is_released: false,
        };
        let record = self.insert(&Digest::of(digest.as_bytes()).to_string(), record).await?;
        if record.latest > record.since {
            let message = format!(
                "the coordinator {:?} took {location:?} over in version {since}, and has ratified \
                 commits since",
                self.address()
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(TableConfig::from([(TABLE_ID.into(), record.id)]))
    }

    async fn commit(
        &self,
        table: &TableDescriptor,
        version: Version,
        content: Bytes,
        actions: &UpdatedActions,
    ) -> Result<Commit> {
        let key = key(self.address(), table)?;
        let commit = Commit { version, timestamp_ms: actions.info.timestamp_ms, content };
        if self.ratify(key, &commit, actions.is_release).await? {
            return Ok(commit);
        }
        Err(refusal(self.address(), &obstacle(self, key).await?, version))
    }

    async fn get_commits(
        &self,
        table: &TableDescriptor,
        start: Option<Version>,
        end: Option<Version>,
    ) -> Result<Commits> {
        let (start, end) = (start.unwrap_or(0), end.unwrap_or(Version::MAX));
        let (record, commits) = find(self, key(self.address(), table)?, start..=end).await?;
        let Record { since, latest, backfilled, .. } = record;
        let due = start.max(backfilled.saturating_add(1))..=end.min(latest);
        if !commits.iter().map(|commit| commit.version).eq(due) {
            return Err(lost(self.address(), "has lost commits that it ratified"));
        }
        Ok(Commits { commits, latest: (latest > since).then_some(latest), backfilled })
    }

    async fn mark_backfilled(&self, table: &TableDescriptor, version: Version) -> Result<()> {
        let key = key(self.address(), table)?;
        if self.trim(key, version).await? || obstacle(self, key).await?.backfilled >= version {
            return Ok(());
        }
        Err(Error::fatal(format_args!(
            "version {version} cannot be backfilled, as the coordinator {:?} has not ratified it",
            self.address()
        )))
    }

    async fn decide_pin(
        &self,
        table: &TableDescriptor,
        name: &str,
        slot: u32,
        job: &str,
    ) -> Result<String> {
        let key = key(self.address(), table)?;
        // A digest fits any database's keys, whatever the length and the characters of the name.
        let slot = format!("{}-{slot}", Digest::of(name.as_bytes()));
        match self.pin(key, &slot, job).await? {
            Some(winner) => Ok(winner),
            None => obstacle(self, key).await.and(Err(unregistered(self.address()))),
        }
    }
}
