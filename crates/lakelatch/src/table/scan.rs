//! Reading a snapshot's rows as a stream.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use lakelatch_core::{DataFile, Error, Result, Schema, row_ids};
use lakelatch_data::Restorer;
use lakelatch_protocol::LogEntry;

use crate::read::filter::{self, Filter};
use crate::read::{keyed, plan};
use crate::table::Table;

/// What to read, from [`Table::scan`].
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT, name STRING")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// table.append([record_batch!(("id", Int64, [1]), ("name", Utf8, ["a"]))]).await?;
/// table.append([record_batch!(("id", Int64, [2]), ("name", Utf8, ["b"]))]).await?;
///
/// let earlier = table.scan().snapshot(1).columns(["name"]).collect().await?;
/// assert_eq!(earlier, [record_batch!(("name", Utf8, ["a"]))?]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    table: Table,
    columns: Option<Vec<String>>,
    snapshot: Option<u64>,
    time: Option<SystemTime>,
    filter: Option<Filter>,
    shard: (usize, usize),
}

/// The rows of one snapshot, file by file in commit order. A table with a primary key gives each
/// key's row, bucket by bucket.
///
/// If the snapshot expires meanwhile, the stream ends with
/// [`SnapshotExpired`](crate::ErrorKind::SnapshotExpired).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use futures::TryStreamExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// # for id in 1..=3 {
/// #     table.append([record_batch!(("id", Int64, [id]))]).await?;
/// # }
/// let (mut rows, mut count) = (table.scan().rows().await?, 0);
/// while let Some(batch) = rows.try_next().await? {
///     count += batch.num_rows();
/// }
/// assert_eq!((rows.snapshot_id(), count), (Some(3), 3));
/// # Ok(())
/// # }
/// ```
pub struct Rows {
    schema: SchemaRef,
    snapshot_id: Option<u64>,
    file_count: usize,
    shard_count: usize,
    stored_row_count: u64,
    is_row_count_exact: bool,
    stored_size: u64,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

impl Table {
    /// Reads all columns of the latest snapshot, unless told otherwise.
    pub fn scan(&self) -> Scan {
        Scan {
            table: self.clone(),
            columns: None,
            snapshot: None,
            time: None,
            filter: None,
            shard: (0, 1),
        }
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

    /// Reads the snapshot that was the latest at that time, with the columns that it had.
    pub fn as_of(self, time: SystemTime) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Reads only the rows that satisfy a condition. Files that their partition or their statistics
    /// rule out are not opened.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Reads only run `index` of the snapshot's files, divided into `count` runs. Together the
    /// shards of one [snapshot](Self::snapshot) hold each of its rows once, in order. The
    /// files of a keyed table's bucket stay together.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// # for id in 1..=3 {
    /// #     table.append([record_batch!(("id", Int64, [id]))]).await?;
    /// # }
    /// // Each of two workers reads its share of the same snapshot.
    /// let mut count = 0;
    /// for index in 0..2 {
    ///     let batches = table.scan().snapshot(3).shard(index, 2).collect().await?;
    ///     count += batches.iter().map(|batch| batch.num_rows()).sum::<usize>();
    /// }
    /// assert_eq!(count, 3);
    /// # Ok(())
    /// # }
    /// ```
    pub fn shard(self, index: usize, count: usize) -> Self {
        Self { shard: (index, count), ..self }
    }

    /// Pins the snapshot, and starts reading.
    pub async fn rows(self) -> Result<Rows> {
        let driver = self.table.driver();
        let snapshot = match (self.snapshot, self.time) {
            (None, Some(time)) => Some(Box::pin(self.table.snapshot_at(time)).await?),
            (snapshot, None) => snapshot,
            _ => return Err(Error::invalid("give a snapshot or a time, and not both")),
        };
        let (mut plan, mut predicate) = (plan::of(driver, snapshot).await?, None);
        if let Some(Filter(condition)) = self.filter {
            let bound = predicate.insert(condition.bind(plan.schema.to_arrow()).await?);
            filter::prune(driver, &mut plan, &**bound).await?;
        }
        let is_keyed = !plan.schema.primary_keys().is_empty();
        let shards = if is_keyed {
            keyed::buckets(plan.files)?
        } else {
            row_ids::ranges(plan.files, &plan.schema)?
        };
        let shards = shard(shards, self.shard)?;
        plan.files = shards.concat();
        let sum = |of: fn(&DataFile) -> u64| plan.files.iter().map(of).fold(0, u64::saturating_add);
        let projection = project(&plan.schema, self.columns)?;
        let schema = plan.schema.to_arrow().project(&projection).map_err(Error::invalid)?;
        let restorer = Restorer::new(&schema);
        let snapshot_id = plan.entry.as_ref().map(LogEntry::id);
        Ok(Rows {
            schema: restorer.schema(),
            snapshot_id,
            file_count: plan.files.len(),
            shard_count: shards.len(),
            is_row_count_exact: predicate.is_none() && (!is_keyed || keyed::is_merged(&shards)),
            stored_row_count: row_ids::row_count(plan.files.clone(), &plan.schema)?,
            stored_size: sum(|entry| entry.size),
            batches: restorer.restore_all(match predicate {
                Some(predicate) => filter::read(driver, plan, projection, predicate).await?,
                None => plan::read(driver, plan, projection).await?,
            }),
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
        lakelatch_core::schema_change::position(schema.fields(), column).ok_or_else(|| {
            Error::invalid(format_args!("there is no column {column:?}; the table has {names:?}"))
        })
    };
    columns.iter().map(position).collect()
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

    /// How many rows those files hold. With a primary key or a filter, fewer may be left.
    pub fn stored_row_count(&self) -> u64 {
        self.stored_row_count
    }

    /// How many rows the stream will give, if that is known without reading them.
    pub fn exact_row_count(&self) -> Option<u64> {
        self.is_row_count_exact.then_some(self.stored_row_count)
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
