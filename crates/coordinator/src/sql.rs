//! The schema and the statements that SQLite and PostgreSQL share.

use std::fmt;
use std::ops::RangeInclusive;

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::{Error, Result};
use crate::registry::{Key, Record, Registry, lost};
use crate::table::{Commit, Version};

/// The statements below spell it out too.
const SCHEMA_VERSION: i64 = 1;

/// Runs in one transaction, under a lock that keeps other creators out.
pub(crate) const CREATE_SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS lakelatch_schema (version BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS lakelatch_tables (
        id TEXT PRIMARY KEY,
        registration TEXT NOT NULL UNIQUE,
        location TEXT NOT NULL,
        since BIGINT NOT NULL,
        latest BIGINT NOT NULL,
        backfilled BIGINT NOT NULL,
        is_released BIGINT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS lakelatch_commits (
        table_id TEXT NOT NULL,
        version BIGINT NOT NULL,
        timestamp_ms BIGINT NOT NULL,
        content BYTEA NOT NULL,
        PRIMARY KEY (table_id, version)
    );
    CREATE TABLE IF NOT EXISTS lakelatch_pins (
        table_id TEXT NOT NULL,
        slot TEXT NOT NULL,
        job TEXT NOT NULL,
        PRIMARY KEY (table_id, slot)
    );
    INSERT INTO lakelatch_schema SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM lakelatch_schema);";

pub(crate) const READ_SCHEMA: &str = "SELECT max(version) FROM lakelatch_schema";

/// A statement that touches no row of a later schema, even on a connection from before the upgrade.
macro_rules! in_this_schema {
    ($through_where:literal, $rest:literal) => {
        concat!($through_where, " AND (SELECT max(version) FROM lakelatch_schema) = 1 ", $rest)
    };
}

// An update that changes nothing makes an insert return the row that was there.
const ENROLL: &str = "
    INSERT INTO lakelatch_tables VALUES ($1, $2, $3, $4, $4, $4, 0)
    ON CONFLICT (registration) DO UPDATE SET since = lakelatch_tables.since
    RETURNING id, location, since, latest, backfilled, is_released";
const PIN: &str = in_this_schema!(
    "INSERT INTO lakelatch_pins SELECT id, $3, $4 FROM lakelatch_tables
     WHERE id = $1 AND location = $2",
    "ON CONFLICT (table_id, slot) DO UPDATE SET job = lakelatch_pins.job RETURNING job"
);
const READ: &str = in_this_schema!(
    "SELECT id, location, since, latest, backfilled, is_released, version, timestamp_ms, content
     FROM lakelatch_tables LEFT JOIN lakelatch_commits
     ON table_id = id AND version > backfilled AND version BETWEEN $2 AND $3
     WHERE id = $1",
    "ORDER BY version"
);
const ADVANCE: Statement = Statement::Guarded {
    update: in_this_schema!(
        "UPDATE lakelatch_tables SET latest = $3, is_released = $4
         WHERE id = $1 AND location = $2 AND latest = $3 - 1 AND is_released = 0",
        "RETURNING id"
    ),
    then: "INSERT INTO lakelatch_commits SELECT id, $3, $5, $6 FROM updated",
};
const TRIM: Statement = Statement::Guarded {
    update: in_this_schema!(
        "UPDATE lakelatch_tables SET backfilled = $3
         WHERE id = $1 AND location = $2 AND backfilled < $3 AND latest >= $3",
        "RETURNING id"
    ),
    then: "DELETE FROM lakelatch_commits WHERE table_id IN (SELECT id FROM updated) AND version <= $3",
};

/// What runs as one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Statement {
    Read(&'static str),
    Write(&'static str),
    /// A write that first creates the database or its schema, if need be.
    First(&'static str),
    /// `update` returns the id of the table `$1` or nothing, and `then` sees that as `updated`.
    Guarded {
        update: &'static str,
        then: &'static str,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Bytes),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Version> for Value {
    /// No log gets so far that the versions beyond the database's integers need telling apart.
    fn from(version: Version) -> Self {
        Self::Integer(version.try_into().unwrap_or(i64::MAX))
    }
}

#[async_trait]
pub(crate) trait Database: fmt::Debug + Send + Sync + 'static {
    fn name(&self) -> &str;

    /// Returns the rows only once the transaction is durable.
    async fn run(&self, statement: Statement, values: Vec<Value>) -> Result<Vec<Vec<Value>>>;
}

/// Fails unless a database has the schema that these statements are for.
pub(crate) fn check_schema(url: &str, version: Option<i64>) -> Result<()> {
    match version {
        Some(SCHEMA_VERSION) => Ok(()),
        Some(version) => Err(Error::fatal(format_args!(
            "the coordinator {url:?} has schema version {version}, and this build knows only \
             {SCHEMA_VERSION}; upgrade Lakelatch"
        ))),
        None => Err(lost(url, "has none of Lakelatch's tables, so its database was replaced")),
    }
}

fn record(row: &[Value]) -> Option<Record> {
    use Value::{Integer, Text};
    let [
        Text(id),
        Text(location),
        Integer(since),
        Integer(latest),
        Integer(mark),
        Integer(released),
    ] = row.get(..6)?
    else {
        return None;
    };
    let version = |number: &i64| Version::try_from(*number).ok();
    Some(Record {
        id: id.clone(),
        location: location.clone(),
        since: version(since)?,
        latest: version(latest)?,
        backfilled: version(mark)?,
        is_released: *released != 0,
    })
}

fn commit(row: &[Value]) -> Option<Commit> {
    let [Value::Integer(version), Value::Integer(time), Value::Blob(content)] = row.get(6..)?
    else {
        return None;
    };
    let version = Version::try_from(*version).ok()?;
    Some(Commit { version, timestamp_ms: *time, content: content.clone() })
}

fn damaged(url: &str) -> Error {
    lost(url, "holds a row that Lakelatch did not write")
}

#[async_trait]
impl<D: Database> Registry for D {
    fn address(&self) -> &str {
        self.name()
    }

    async fn insert(&self, digest: &str, new: Record) -> Result<Record> {
        let (id, location) = (new.id.as_str(), new.location.as_str());
        let values = vec![id.into(), digest.into(), location.into(), new.since.into()];
        let rows = self.run(Statement::First(ENROLL), values).await?;
        rows.first().and_then(|row| record(row)).ok_or_else(|| damaged(self.name()))
    }

    async fn read(
        &self,
        id: &str,
        range: RangeInclusive<Version>,
    ) -> Result<Option<(Record, Vec<Commit>)>> {
        let values = vec![id.into(), (*range.start()).into(), (*range.end()).into()];
        let rows = self.run(Statement::Read(READ), values).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        let record = record(first).ok_or_else(|| damaged(self.name()))?;
        // The caller notices a commit that is missing, and so one that cannot be read.
        Ok(Some((record, rows.iter().filter_map(|row| commit(row)).collect())))
    }

    async fn ratify(&self, key: Key<'_>, commit: &Commit, is_release: bool) -> Result<bool> {
        let values = vec![
            key.id.into(),
            key.location.into(),
            commit.version.into(),
            Value::Integer(is_release.into()),
            Value::Integer(commit.timestamp_ms),
            Value::Blob(commit.content.clone()),
        ];
        Ok(!self.run(ADVANCE, values).await?.is_empty())
    }

    async fn trim(&self, key: Key<'_>, version: Version) -> Result<bool> {
        let values = vec![key.id.into(), key.location.into(), version.into()];
        Ok(!self.run(TRIM, values).await?.is_empty())
    }

    async fn pin(&self, key: Key<'_>, slot: &str, job: &str) -> Result<Option<String>> {
        let values = [key.id, key.location, slot, job].map(Value::from).into();
        match self.run(Statement::Write(PIN), values).await?.first().map(Vec::as_slice) {
            None => Ok(None),
            Some([Value::Text(winner)]) => Ok(Some(winner.clone())),
            Some(_) => Err(damaged(self.name())),
        }
    }
}
