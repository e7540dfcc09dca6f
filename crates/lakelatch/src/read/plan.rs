//! Finding a snapshot's files and reading them, while it may be expiring.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use lakelatch_core::{DataFile, Error, ErrorKind, ReadError, Result, Schema, unless_missing};
use lakelatch_format::Link;
use lakelatch_protocol::{self as protocol, LogEntry};

use super::{keyed, vacuum};
use crate::driver::Driver;
use crate::read::file_group::{FileGroup, FileRows};

/// How many files are opened ahead, of those no larger than [`SMALL_FILE_SIZE`].
const READ_AHEAD: usize = 16;
const SMALL_FILE_SIZE: u64 = 1 << 20;
/// How often the latest snapshot is looked for again after it expired while it was planned.
const PLANS_MAX: usize = 8;

/// A snapshot's files, and the schema to read them in.
pub(crate) struct Plan {
    pub(crate) entry: Option<LogEntry>,
    pub(crate) schema: Arc<Schema>,
    pub(crate) files: Vec<DataFile>,
}

/// Plans a snapshot, or else the latest.
pub(crate) fn of(driver: &Driver, snapshot: Option<u64>) -> BoxFuture<'_, Result<Plan>> {
    Box::pin(async move {
        match snapshot {
            Some(id) => of_snapshot(driver, id).await,
            None => latest(driver).await,
        }
    })
}

pub(crate) async fn latest(driver: &Driver) -> Result<Plan> {
    let mut plans = 0;
    loop {
        let entry = driver.latest().await?;
        // After the head, so that no file is newer than the schema.
        let schema = driver.table.schemas.refresh().await?;
        plans += 1;
        match of_entry(driver, entry, schema).await {
            Err(error) if error.kind() == ErrorKind::SnapshotExpired && plans < PLANS_MAX => {}
            planned => return planned,
        }
    }
}

async fn of_snapshot(driver: &Driver, id: u64) -> Result<Plan> {
    let log = driver.log().await?;
    let head = match driver.table.swaps {
        // Another tool's rollback leaves the later snapshots in place.
        Some(_) => driver.view().await?.id(),
        None => log.head.as_ref().map_or(0, LogEntry::id),
    };
    if id < driver.table.log.first_id() || id > head {
        return Err(protocol::Error::NoSuchSnapshot { id }.into());
    }
    let entry = log.read(id).await?.ok_or(protocol::Error::SnapshotExpired { id })?;
    // One of ours may be a late put into an expired slot, which was never part of the table.
    if entry.stamp().is_some() && is_expired(driver, &entry).await? {
        return Err(protocol::Error::SnapshotExpired { id }.into());
    }
    match driver.table.snapshots.schema_of(&entry).await {
        Ok(schema) => of_entry(driver, Some(entry), schema).await,
        Err(error) => Err(explain(driver, &entry, error).await),
    }
}

async fn of_entry(driver: &Driver, entry: Option<LogEntry>, schema: Arc<Schema>) -> Result<Plan> {
    schema.check_readable()?;
    let Some(head) = &entry else { return Ok(Plan { entry, schema, files: Vec::new() }) };
    let table = &driver.table;
    let planned = async {
        Ok((
            table.snapshots.reading_schema(head, schema).await?,
            table.snapshots.files_of(head).await?,
        ))
    };
    match planned.await {
        Ok((schema, files)) => Ok(Plan { entry, schema, files }),
        Err(error) => Err(explain(driver, head, error).await),
    }
}

/// Whether expiry, ours or another tool's, has passed `entry`.
pub(crate) async fn is_expired(driver: &Driver, entry: &LogEntry) -> Result<bool> {
    let (view, id) = (driver.view().await?, entry.id());
    let log = driver.log_of(&view);
    // A catalog has no late puts, and keeps a tag's snapshot below the floor.
    if driver.table.swaps.is_some() {
        return Ok(log.read(id).await?.is_none());
    }
    if id < view.state().floor {
        return Ok(true);
    }
    let (again, next) = futures::try_join!(log.read(id), log.read(id + 1))?;
    let is_parent = match next.as_ref().map(|next| (next, next.stamp())) {
        None => false,
        Some((_, Some(stamp))) => stamp.parent.is_none_or(|uuid| uuid == entry.uuid()),
        Some((next, None)) => {
            unless_missing(driver.table.log.link(next, entry).await)? != Some(Link::Differs)
        }
    };
    Ok(again.as_ref() != Some(entry) || (id < view.id() && !is_parent))
}

/// Tells a file that went with its snapshot, or in a vacuum, from one that is lost.
pub(crate) async fn explain(driver: &Driver, entry: &LogEntry, error: ReadError) -> Error {
    match &error {
        ReadError::Missing(path) => match is_expired(driver, entry).await {
            Ok(true) => protocol::Error::SnapshotExpired { id: entry.id() }.into(),
            Ok(false) => vacuum::explain_file(driver, entry, path).await.unwrap_or(error.into()),
            Err(error) => error,
        },
        ReadError::Failed(_) => error.into(),
    }
}

/// The rows of a plan's files.
pub(crate) fn read(
    driver: &Arc<Driver>,
    plan: Plan,
    projection: Vec<usize>,
) -> BoxFuture<'_, Result<BoxStream<'static, Result<RecordBatch>>>> {
    Box::pin(async move {
        let Some(entry) = plan.entry.clone() else { return Ok(stream::empty().boxed()) };
        if let Some(keys) = plan.schema.keys()? {
            let rows = keyed::read(&driver.table, plan, keys, projection).await?;
            return Ok(explained(driver, entry, rows));
        }
        let Plan { schema, files, .. } = plan;
        let (file_groups, storage) =
            (FileGroup::all(driver, &schema, files).await?, driver.table.files.storage.clone());
        let files = file_groups.into_iter().map(move |file_group| {
            (
                file_group.read(&storage, &schema, &projection, 0..file_group.rows()),
                file_group.size(),
            )
        });
        Ok(chain(driver, entry, files))
    })
}

/// The rows of some `files` of a snapshot, one after the other. Each comes with its size.
pub(crate) fn chain(
    driver: &Arc<Driver>,
    entry: LogEntry,
    files: impl Iterator<Item = (FileRows, u64)> + Send + 'static,
) -> BoxStream<'static, Result<RecordBatch>> {
    let opened = files.map(|(rows, size)| open(rows, size <= SMALL_FILE_SIZE));
    explained(driver, entry, stream::iter(opened).buffered(READ_AHEAD).flatten().boxed())
}

/// Rows of a snapshot, which end with an error that tells whether it has expired.
pub(crate) fn explained(
    driver: &Arc<Driver>,
    entry: LogEntry,
    batches: FileRows,
) -> BoxStream<'static, Result<RecordBatch>> {
    // The state is dropped with the first error, so that nothing follows it.
    let ending = stream::try_unfold(
        (batches, driver.clone(), entry),
        async |(mut batches, driver, entry)| match batches.next().await.transpose() {
            Ok(batch) => Ok(batch.map(|batch| (batch, (batches, driver, entry)))),
            Err(error) => Err(explain(&driver, &entry, error).await),
        },
    );
    ending.fuse().boxed()
}

/// Reads a small file's first batch ahead of its turn.
pub(crate) async fn open(mut rows: FileRows, is_small: bool) -> FileRows {
    if !is_small {
        return rows;
    }
    match rows.next().await {
        Some(first) => stream::iter([first]).chain(rows).boxed(),
        None => stream::empty().boxed(),
    }
}
