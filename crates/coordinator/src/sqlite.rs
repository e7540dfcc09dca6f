//! A coordinator in a SQLite file.
//!
//! Each call opens the file anew, so it notices at once if the file is removed or replaced, and no
//! connection crosses a fork.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use crate::error::{Error, ErrorKind, Result};
use crate::fork;
use crate::registry::lost;
use crate::settings::Settings;
use crate::sql::{CREATE_SCHEMA, Database, READ_SCHEMA, Statement, Value, check_schema};

/// SQLite polls a lock less often the longer it has waited, which starves those who came first.
/// So its waits are kept short, and repeated.
const LOCK_WAIT: Duration = Duration::from_millis(50);
/// With a rollback journal, the one file holds all that is committed, and readers write nothing.
/// A commit that is dropped is overwritten, since its statistics hold values of the table's rows.
const DURABLY: &str = "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL;
                       PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;";

/// A [`CommitCoordinator`](crate::CommitCoordinator) for the processes of one host.
///
/// The first registration creates the file. For any other call, a missing file is an error.
#[derive(Clone, Debug)]
pub(crate) struct SqliteCoordinator {
    url: Arc<str>,
    path: Arc<Path>,
    timeout: Duration,
}

/// Why a try failed.
enum Stop {
    /// Before the commit, so that nothing was done.
    Early(rusqlite::Error),
    Committing(rusqlite::Error),
    Refused(Error),
}

impl From<rusqlite::Error> for Stop {
    fn from(error: rusqlite::Error) -> Self {
        Self::Early(error)
    }
}

impl SqliteCoordinator {
    /// The coordinator in the file at `path`, which is made absolute now.
    pub(crate) fn new(path: impl AsRef<Path>, settings: &Settings) -> Result<Self> {
        let given = path.as_ref();
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::fatal(format_args!("{given:?} cannot be a coordinator's file: {cause}"))
        };
        if given.as_os_str().is_empty() || given == Path::new(":memory:") || given.is_dir() {
            return Err(invalid(&"name a file, as in sqlite:commits.db"));
        }
        let path = resolve(&std::path::absolute(given).map_err(|cause| invalid(&cause))?);
        let text = path.to_str().ok_or_else(|| invalid(&"its path is not UTF-8"))?;
        let url = format!("sqlite:{text}").into();
        Ok(Self { url, path: path.into(), timeout: settings.timeout })
    }

    fn run_patiently(&self, statement: Statement, values: &[Value]) -> Result<Vec<Vec<Value>>> {
        let deadline = Instant::now() + self.timeout;
        let is_first = matches!(statement, Statement::First(_));
        if is_first && let Some(folder) = self.path.parent() {
            create_folder(folder).map_err(|cause| {
                Error::fatal(format_args!("cannot make the folder of {:?}: {cause}", self.url))
            })?;
        }
        loop {
            let (kind, cause) = match fork::excluded(|| self.transact(statement, values)) {
                Ok(rows) => return Ok(rows),
                Err(Stop::Refused(error)) => return Err(error),
                Err(Stop::Early(cause) | Stop::Committing(cause))
                    if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) =>
                {
                    if Instant::now() < deadline {
                        std::thread::sleep(Duration::from_millis(1));
                        continue;
                    }
                    (ErrorKind::Retryable, cause)
                }
                Err(Stop::Early(_)) if !is_first && matches!(self.path.try_exists(), Ok(false)) => {
                    let finding = "is missing (if it has moved with the table, move that back)";
                    return Err(lost(&self.url, finding));
                }
                Err(Stop::Early(cause)) => (ErrorKind::Fatal, cause),
                Err(Stop::Committing(cause)) => (ErrorKind::Unknown, cause),
            };
            let message =
                format!("the coordinator {:?} failed: {cause}; check that file", self.url);
            return Err(Error::new(kind, message));
        }
    }

    /// Dropping the connection rolls back what is not committed.
    fn transact(&self, statement: Statement, values: &[Value]) -> Result<Vec<Vec<Value>>, Stop> {
        let is_first = matches!(statement, Statement::First(_));
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        if is_first {
            flags |= OpenFlags::SQLITE_OPEN_CREATE;
        }
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(LOCK_WAIT)?;
        if matches!(statement, Statement::Read(_)) {
            connection.execute_batch("BEGIN")?;
        } else {
            connection.execute_batch(DURABLY)?;
            connection.execute_batch("BEGIN IMMEDIATE")?;
        }
        let mut version = schema_version(&connection)?;
        if is_first && version.is_none() {
            connection.execute_batch(&CREATE_SCHEMA.replace("BYTEA", "BLOB"))?;
            version = schema_version(&connection)?;
        }
        check_schema(&self.url, version).map_err(Stop::Refused)?;
        let rows = match statement {
            Statement::Read(text) | Statement::Write(text) | Statement::First(text) => {
                query(&connection, text, values)?
            }
            Statement::Guarded { update, then } => {
                let updated = query(&connection, update, values)?;
                if !updated.is_empty() {
                    let then = format!("WITH updated (id) AS (VALUES ($1)) {then}");
                    query(&connection, &then, values)?;
                }
                updated
            }
        };
        connection.execute_batch("COMMIT").map_err(Stop::Committing)?;
        Ok(rows)
    }
}

/// SQLite syncs the folder of its file, but none above.
fn create_folder(folder: &Path) -> std::io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    std::fs::create_dir_all(folder)?;
    if cfg!(unix) { std::fs::File::open(parent)?.sync_all() } else { Ok(()) }
}

/// Follows the links and `..` in as much of an absolute path as exists.
fn resolve(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|existing| {
        let rest = path.strip_prefix(existing).ok()?;
        Some(existing.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    resolved.unwrap_or_else(|| path.into())
}

fn schema_version(connection: &Connection) -> rusqlite::Result<Option<i64>> {
    let is_there = "SELECT count(*) FROM sqlite_schema WHERE name = 'lakelatch_schema'";
    if connection.query_row(is_there, [], |row| row.get(0))? {
        connection.query_row(READ_SCHEMA, [], |row| row.get(0))
    } else {
        Ok(None)
    }
}

fn query(
    connection: &Connection,
    text: &str,
    values: &[Value],
) -> rusqlite::Result<Vec<Vec<Value>>> {
    let mut statement = connection.prepare(&text.replace('$', "?"))?;
    let values = values.iter().take(statement.parameter_count()).map(|value| match value {
        Value::Null => ValueRef::Null,
        Value::Integer(number) => ValueRef::Integer(*number),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Blob(bytes) => ValueRef::Blob(bytes),
    });
    let columns = 0..statement.column_count();
    let cell = |cell: ValueRef<'_>| match cell {
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => Value::Blob(Bytes::copy_from_slice(bytes)),
        ValueRef::Null | ValueRef::Real(_) => Value::Null,
    };
    let rows = statement.query_map(params_from_iter(values), |row| {
        columns.clone().map(|column| row.get_ref(column).map(cell)).collect()
    })?;
    rows.collect()
}

#[async_trait]
impl Database for SqliteCoordinator {
    fn name(&self) -> &str {
        &self.url
    }

    async fn run(&self, statement: Statement, values: Vec<Value>) -> Result<Vec<Vec<Value>>> {
        let this = self.clone();
        let work = tokio::task::spawn_blocking(move || this.run_patiently(statement, &values));
        // A try that began in time may still be syncing, so this only catches a disk that hangs.
        match tokio::time::timeout(self.timeout * 2 + Duration::from_secs(1), work).await {
            Ok(Ok(rows)) => rows,
            _ => Err(Error::new(
                ErrorKind::Unknown,
                format_args!("the coordinator {:?} gave no answer; check its disk", self.url),
            )),
        }
    }
}
