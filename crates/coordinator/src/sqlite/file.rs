//! Durable transactions on a SQLite file.
//!
//! Each one opens the file anew, so it notices at once if the file is removed or replaced, and no
//! connection crosses a fork.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::databases::Role;
use crate::error::{Error, ErrorKind, Result};
use crate::fork;
use crate::settings::Settings;

/// SQLite's own wait polls a lock less often the longer it has lasted, which starves those who came
/// first. Ours polls evenly, and starts again after a while so that a fork gets its turn.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const POLLS_MAX: i32 = 50;
/// With a rollback journal, the one file holds all that is committed, and readers write nothing.
const EMPTIED_JOURNAL: &str = "PRAGMA journal_mode = TRUNCATE";
/// As durable and a little quicker, but the old pages stay in the journal.
const KEPT_JOURNAL: &str = "PRAGMA journal_mode = PERSIST";
/// A commit that is dropped is overwritten, since its statistics hold values of the table's rows.
const DURABLY: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON";

/// SQLite's way to a file that the caller has locked.
const WITHOUT_LOCKS: &str = "unix-none";
/// Lets a write-ahead log do without shared memory, which needs locks.
const ALONE: &str = "PRAGMA locking_mode = EXCLUSIVE";

/// A SQLite file, which need not exist yet.
#[derive(Clone, Debug)]
pub struct SqliteFile {
    role: Role,
    url: Arc<str>,
    path: Arc<Path>,
    timeout: Duration,
}

/// What a transaction may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read the file, if it exists.
    Read,
    /// Write the file, if it exists.
    Write,
    /// Write the file, and first create it and its folder if need be.
    Create,
}

/// Why a try failed.
enum Stop {
    Locking(std::io::Error),
    /// Before the commit, so that nothing was done.
    Early(rusqlite::Error),
    Committing(rusqlite::Error),
}

impl From<rusqlite::Error> for Stop {
    fn from(error: rusqlite::Error) -> Self {
        Self::Early(error)
    }
}

impl SqliteFile {
    /// The file at `given`, which is made absolute now.
    pub fn new(role: Role, given: &Path, settings: &Settings) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::fatal(format_args!("{given:?} cannot be a {role}'s file: {cause}"))
        };
        if given.as_os_str().is_empty() || given == Path::new(":memory:") || given.is_dir() {
            let example = if role == Role::Catalog { "catalog" } else { "commits" };
            return Err(invalid(&format_args!("name a file, as in sqlite:{example}.db")));
        }
        let path = resolve(&std::path::absolute(given).map_err(|cause| invalid(&cause))?);
        let text = path.to_str().ok_or_else(|| invalid(&"its path is not UTF-8"))?;
        let url = format!("sqlite:{text}").into();
        Ok(Self { role, url, path: path.into(), timeout: settings.timeout })
    }

    /// `sqlite:` and the absolute path.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Runs `work` as one transaction, and again while the file is locked. Gives nothing if the
    /// file is missing.
    pub async fn transact<T: Send + 'static>(
        &self,
        access: Access,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let this = self.clone();
        let task = tokio::task::spawn_blocking(move || this.try_patiently(access, work));
        // A try that began in time may still be syncing, so this only catches a disk that hangs.
        match tokio::time::timeout(self.timeout * 2 + Duration::from_secs(1), task).await {
            Ok(Ok(output)) => output,
            _ => Err(Error::new(
                ErrorKind::Unknown,
                format_args!("the {} {:?} gave no answer; check its disk", self.role, self.url),
            )),
        }
    }

    fn try_patiently<T>(
        &self,
        access: Access,
        work: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let deadline = Instant::now() + self.timeout;
        if access != Access::Create && matches!(self.path.try_exists(), Ok(false)) {
            return Ok(None);
        }
        if let (Access::Create, Some(folder)) = (access, self.path.parent()) {
            create_folder(folder).map_err(|cause| {
                Error::fatal(format_args!("cannot make the folder of {:?}: {cause}", self.url))
            })?;
        }
        loop {
            let (kind, cause) = match fork::excluded(|| self.try_once(access, &work, deadline)) {
                Ok(output) => return Ok(Some(output)),
                Err(Stop::Locking(cause)) if cause.kind() == std::io::ErrorKind::WouldBlock => {
                    (ErrorKind::Retryable, cause.to_string())
                }
                Err(Stop::Locking(cause)) => (ErrorKind::Fatal, cause.to_string()),
                Err(Stop::Early(cause) | Stop::Committing(cause))
                    if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) =>
                {
                    if Instant::now() < deadline {
                        sleep(POLL_INTERVAL);
                        continue;
                    }
                    (ErrorKind::Retryable, cause.to_string())
                }
                Err(Stop::Early(cause)) => (ErrorKind::Fatal, cause.to_string()),
                Err(Stop::Committing(cause)) => (ErrorKind::Unknown, cause.to_string()),
            };
            let message =
                format!("the {} {:?} failed: {cause}; check that file", self.role, self.url);
            return Err(Error::new(kind, message));
        }
    }

    /// Dropping the connection rolls back what is not committed.
    fn try_once<T>(
        &self,
        access: Access,
        work: impl Fn(&Connection) -> rusqlite::Result<T>,
        deadline: Instant,
    ) -> Result<T, Stop> {
        let lock = self.lock(access, deadline).map_err(Stop::Locking)?;
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        if access == Access::Create {
            flags |= OpenFlags::SQLITE_OPEN_CREATE;
        }
        let mut connection = match lock {
            None => Connection::open_with_flags(&self.path, flags)?,
            Some(_) => {
                let connection =
                    Connection::open_with_flags_and_vfs(&self.path, flags, WITHOUT_LOCKS)?;
                connection.execute_batch(ALONE)?;
                connection
            }
        };
        connection.busy_handler(Some(|polls| {
            sleep(POLL_INTERVAL);
            polls < POLLS_MAX
        }))?;
        if access == Access::Read {
            connection.execute_batch("BEGIN")?;
        } else {
            match self.role {
                Role::Coordinator => connection.execute_batch(EMPTIED_JOURNAL)?,
                // Other programs share this file, and the choice of a write-ahead log is stored in it.
                Role::Catalog if has_write_ahead_log(&connection)? => {}
                Role::Catalog => connection.execute_batch(KEPT_JOURNAL)?,
            }
            connection.execute_batch(DURABLY)?;
            connection.execute_batch("BEGIN IMMEDIATE")?;
        }
        let output = work(&connection)?;
        connection.execute_batch("COMMIT").map_err(Stop::Committing)?;
        Ok(output)
    }

    /// Only a catalog's file is shared with other libraries. Without this lock, SQLite takes its own.
    #[cfg_attr(not(any(target_os = "linux", target_os = "macos")), expect(unused_variables))]
    fn lock(&self, access: Access, deadline: Instant) -> std::io::Result<Option<Box<dyn Send>>> {
        // On Windows, SQLite's locks belong to the open file already.
        if self.role == Role::Coordinator || cfg!(windows) {
            return Ok(None);
        }
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        return super::lock::exclusive(&self.path, access == Access::Create, deadline)
            .map(|held| Some(Box::new(held?) as _));
        #[cfg(not(any(target_os = "linux", target_os = "macos")))]
        Err(std::io::Error::other("this system has no lock for it, so use PostgreSQL or REST"))
    }
}

fn has_write_ahead_log(connection: &Connection) -> rusqlite::Result<bool> {
    connection.query_row("PRAGMA journal_mode", [], |row| Ok(row.get::<_, String>(0)? == "wal"))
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
