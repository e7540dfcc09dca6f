//! Reading a snapshot's rows as a stream.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use lakelatch_paimon::schema::Schema;
use lakelatch_paimon::{manifest, row_ids};
use lakelatch_protocol::{self as protocol, Entry};

use crate::data::ReadError;
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::files::unless_missing;
use crate::format::Link;
use crate::keyed;
use crate::stack::{FileRows, Stack};
use crate::table::Table;

/// How many files are opened ahead, of those no larger than [`SMALL_FILE_SIZE`].
const READ_AHEAD: usize = 16;
const SMALL_FILE_SIZE: u64 = 1 << 20;
/// How often the latest snapshot is looked for again after it expired while it was planned.
const PLANS_MAX: usize = 8;

/// What to read, from [`Table::scan`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    table: Table,
    columns: Option<Vec<String>>,
    snapshot: Option<u64>,
    shard: (usize, usize),
}

/// The rows of one snapshot, file by file in commit order. A table with a primary key gives each
/// key's row, bucket by bucket.
///
/// If the snapshot expires meanwhile, the stream ends with [`ErrorKind::SnapshotExpired`].
pub struct Rows {
    schema: SchemaRef,
    snapshot_id: Option<u64>,
    file_count: usize,
    shard_count: usize,
    row_count: u64,
    is_row_count_exact: bool,
    stored_size: u64,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

/// A snapshot's files, and the schema to read them in.
pub(crate) struct Plan {
    pub(crate) entry: Option<Entry>,
    pub(crate) schema: Arc<Schema>,
    pub(crate) files: Vec<manifest::Entry>,
}

impl Table {
    /// Reads all columns of the latest snapshot, unless told otherwise.
    pub fn scan(&self) -> Scan {
        Scan { table: self.clone(), columns: None, snapshot: None, shard: (0, 1) }
    }
}

impl Scan {
    /// Reads only these columns, in this order.
    pub fn columns(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { columns: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Reads an earlier snapshot, with the columns that it had.
    pub fn snapshot(self, id: u64) -> Self {
        Self { snapshot: Some(id), ..self }
    }

    /// Reads only run `index` of the snapshot's files, divided into `count` runs. Together the
    /// shards of one [snapshot](Self::snapshot) hold each of its rows once, in order. The
    /// files of a keyed table's bucket stay together.
    pub fn shard(self, index: usize, count: usize) -> Self {
        Self { shard: (index, count), ..self }
    }

    /// Pins the snapshot, and starts reading.
    pub async fn rows(self) -> Result<Rows> {
        let driver = self.table.driver();
        let mut plan = match self.snapshot {
            Some(id) => plan_snapshot(driver, id).await?,
            None => plan_latest(driver).await?,
        };
        let is_keyed = !plan.schema.primary_keys().is_empty();
        let units = if is_keyed {
            keyed::buckets(&driver.table.partitioner, plan.files)?
        } else {
            row_ids::ranges(plan.files, &plan.schema)?
        };
        let units = shard(units, self.shard)?;
        plan.files = units.concat();
        let sum = |of: fn(&manifest::Entry) -> u64| {
            plan.files.iter().map(of).fold(0, u64::saturating_add)
        };
        let projection = project(&plan.schema, self.columns)?;
        let schema = plan.schema.to_arrow().project(&projection).map_err(Error::invalid)?;
        let snapshot_id = plan.entry.as_ref().map(Entry::id);
        Ok(Rows {
            schema: Arc::new(schema),
            snapshot_id,
            file_count: plan.files.len(),
            shard_count: units.len(),
            is_row_count_exact: !is_keyed || keyed::is_merged(&units),
            row_count: row_ids::row_count(plan.files.clone(), &plan.schema)?,
            stored_size: sum(|entry| entry.file.size),
            batches: read(driver, plan, projection).await?,
        })
    }

    /// Reads everything into memory.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.rows().await?.try_collect().await
    }
}

fn shard<T>(mut files: Vec<T>, (index, count): (usize, usize)) -> Result<Vec<T>> {
    if index >= count {
        return Err(Error::invalid(format_args!(
            "there is no shard {index} among {count}; they are counted from 0"
        )));
    }
    let start = |index: usize| (files.len() as u128 * index as u128 / count as u128) as usize;
    let run = start(index)..start(index + 1);
    Ok(files.drain(run).collect())
}

fn project(schema: &Schema, columns: Option<Vec<String>>) -> Result<Vec<usize>> {
    let names: Vec<&str> = schema.fields().iter().map(|field| field.name.as_str()).collect();
    let Some(columns) = columns else { return Ok((0..names.len()).collect()) };
    let position = |column: &String| {
        let exact = names.iter().position(|name| name == column);
        exact
            .or_else(|| names.iter().position(|name| name.eq_ignore_ascii_case(column)))
            .ok_or_else(|| {
                Error::invalid(format_args!(
                    "there is no column {column:?}; the table has {names:?}"
                ))
            })
    };
    columns.iter().map(position).collect()
}

pub(crate) async fn plan_latest(driver: &Driver) -> Result<Plan> {
    let mut plans = 0;
    loop {
        let entry = driver.latest().await?;
        // After the head, so that no file is newer than the schema.
        let schema = driver.table.schemas.refresh().await?;
        plans += 1;
        match plan(driver, entry, schema).await {
            Err(error) if error.kind() == ErrorKind::SnapshotExpired && plans < PLANS_MAX => {}
            planned => return planned,
        }
    }
}

pub(crate) async fn plan_snapshot(driver: &Driver, id: u64) -> Result<Plan> {
    let log = driver.log().await?;
    let head = log.head.as_ref().map_or(0, Entry::id);
    if id < driver.table.first_id() || id > head {
        return Err(protocol::Error::NoSuchSnapshot { id }.into());
    }
    let entry = log.read(id).await?.ok_or(protocol::Error::SnapshotExpired { id })?;
    // One of ours may be a late put into an expired slot, which was never part of the table.
    if entry.stamp().is_some() && is_expired(driver, &entry).await? {
        return Err(protocol::Error::SnapshotExpired { id }.into());
    }
    match driver.table.schema_of(&entry).await {
        Ok(schema) => plan(driver, Some(entry), schema).await,
        Err(error) => Err(explain(driver, &entry, error).await),
    }
}

async fn plan(driver: &Driver, entry: Option<Entry>, schema: Arc<Schema>) -> Result<Plan> {
    schema.check_readable()?;
    let Some(head) = &entry else { return Ok(Plan { entry, schema, files: Vec::new() }) };
    let table = &driver.table;
    let planned =
        async { Ok((table.reading_schema(head, schema).await?, table.files_of(head).await?)) };
    match planned.await {
        Ok((schema, files)) => Ok(Plan { entry, schema, files }),
        Err(error) => Err(explain(driver, head, error).await),
    }
}

/// Whether expiry, ours or another tool's, has passed `entry`.
pub(crate) async fn is_expired(driver: &Driver, entry: &Entry) -> Result<bool> {
    let (view, id) = (driver.view().await?, entry.id());
    if id < view.state().floor {
        return Ok(true);
    }
    let log = driver.log_of(&view);
    let (again, next) = futures::try_join!(log.read(id), log.read(id + 1))?;
    let is_parent = match next.as_ref().map(|next| (next, next.stamp())) {
        None => false,
        Some((_, Some(stamp))) => stamp.parent.is_none_or(|uuid| uuid == entry.uuid()),
        Some((next, None)) => {
            unless_missing(driver.table.link(next, entry).await)? != Some(Link::Differs)
        }
    };
    Ok(again.as_ref() != Some(entry) || (id < view.id() && !is_parent))
}

/// Tells a file that went with its snapshot from one that is lost.
async fn explain(driver: &Driver, entry: &Entry, error: ReadError) -> Error {
    match error {
        ReadError::Missing(_) => match is_expired(driver, entry).await {
            Ok(true) => protocol::Error::SnapshotExpired { id: entry.id() }.into(),
            Ok(false) => error.into(),
            Err(error) => error,
        },
        ReadError::Failed(error) => error,
    }
}

/// The rows of a plan's files.
pub(crate) async fn read(
    driver: &Arc<Driver>,
    plan: Plan,
    projection: Vec<usize>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let Some(entry) = plan.entry.clone() else { return Ok(stream::empty().boxed()) };
    if let Some(keys) = plan.schema.keys()? {
        let rows = keyed::read(&driver.table, plan, keys, projection).await?;
        return Ok(explained(driver, entry, rows));
    }
    let Plan { schema, files, .. } = plan;
    let (stacks, storage) =
        (Stack::all(driver, &schema, files).await?, driver.table.files.0.clone());
    let files = stacks.into_iter().map(move |stack| {
        (stack.read(&storage, &schema, &projection, 0..stack.rows()), stack.size())
    });
    Ok(chain(driver, entry, files))
}

/// The rows of some `files` of a snapshot, one after the other. Each comes with its size.
pub(crate) fn chain(
    driver: &Arc<Driver>,
    entry: Entry,
    files: impl Iterator<Item = (FileRows, u64)> + Send + 'static,
) -> BoxStream<'static, Result<RecordBatch>> {
    let opened = files.map(|(rows, size)| open(rows, size <= SMALL_FILE_SIZE));
    explained(driver, entry, stream::iter(opened).buffered(READ_AHEAD).flatten().boxed())
}

/// Rows of a snapshot, which end with an error that tells whether it has expired.
pub(crate) fn explained(
    driver: &Arc<Driver>,
    entry: Entry,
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

impl Rows {
    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The snapshot that is read, unless the table has none.
    pub fn snapshot_id(&self) -> Option<u64> {
        self.snapshot_id
    }

    /// How many files are read.
    pub fn file_count(&self) -> usize {
        self.file_count
    }

    /// The most [shards](Scan::shard) that would each have something to read.
    pub fn shard_count(&self) -> usize {
        self.shard_count
    }

    /// How many rows those files hold. With a primary key, fewer may be left once they are merged.
    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    /// How many rows the stream will give, if that is known without reading them.
    pub fn exact_row_count(&self) -> Option<u64> {
        self.is_row_count_exact.then_some(self.row_count)
    }

    /// How many bytes those files take in the store, with all their columns.
    pub fn stored_size(&self) -> u64 {
        self.stored_size
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Rows")
            .field("snapshot_id", &self.snapshot_id)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::shard;

    #[test]
    fn shards_hold_each_file_once_and_in_order() {
        for (size, count) in [(0, 1), (1, 3), (7, 1), (7, 3), (7, 7), (7, 9)] {
            let files: Vec<_> = (0..size).collect();
            let shards = (0..count).flat_map(|index| shard(files.clone(), (index, count)).unwrap());
            assert_eq!(shards.collect::<Vec<_>>(), files);
            assert!(shard(files, (count, count)).is_err());
        }
    }
}
