//! Opening a table, and its own calls.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use arrow::datatypes::Schema;
use arrow_pyarrow::{FromPyArrow, ToPyArrow};
use lakelatch::{
    Compacted, Coordinator, Definition, Depth, Positions, Retention, TableBuilder, WriterOptions,
};
use pyo3::prelude::*;

use crate::error::raise;
use crate::input::{Batches, read_all, stream_into};
use crate::job::{
    Job, PartitionFields, ReceiptFields, RemovedFields, decode, partition, receipt_fields,
    removed_fields,
};
use crate::process::{Local, Process, run, run_brief};
use crate::rows::Rows;
use crate::stream::Stream;

type Options = BTreeMap<String, String>;
type SnapshotFields = (u64, &'static str, i64, Option<i64>, Option<i64>, bool, Options);
type StatusFields = (Option<String>, Option<u64>, Option<u32>, u64, u64);
type JobFields = (String, u64, &'static str, Vec<ReceiptFields>, Vec<String>);
type CompactedFields = (Option<u64>, usize, usize, usize);

fn compacted_fields(done: Compacted) -> CompactedFields {
    (done.snapshot_id, done.files_replaced, done.files_written, done.files_contended)
}

pub(crate) fn append_options(evolves: bool) -> WriterOptions {
    if evolves { WriterOptions::new().evolve() } else { WriterOptions::new() }
}

fn retention(keep: usize, age: Option<Duration>) -> Retention {
    age.into_iter().fold(Retention::last(keep), Retention::or_younger_than)
}

#[cfg(feature = "sql")]
fn filter_at(py: Python<'_>, condition: &str, now_ms: i64) -> PyResult<lakelatch::Filter> {
    lakelatch_sql::internal::filter_at(condition, now_ms).map_err(|error| raise(py, &error))
}

#[cfg(not(feature = "sql"))]
fn filter_at(py: Python<'_>, _: &str, _: i64) -> PyResult<lakelatch::Filter> {
    Err(crate::without_sql(py))
}

/// The attributes of `lakelatch._handles.Settings`.
#[derive(FromPyObject)]
struct Settings {
    address: OsString,
    storage_options: Options,
    options: Options,
    branch: Option<String>,
    fsync: bool,
    coordinator: Option<String>,
    backfill_batch: Option<u32>,
    catalog: Option<String>,
    catalog_options: Options,
}

fn coordinator(url: Option<String>, batch: Option<u32>) -> Coordinator {
    let coordinator = url.map_or_else(Coordinator::embedded, Coordinator::at);
    batch.into_iter().fold(coordinator, Coordinator::backfill_batch)
}

impl Settings {
    fn builder(self) -> TableBuilder {
        let mut builder = lakelatch::Table::builder(self.address).fsync(self.fsync);
        for (key, value) in self.storage_options {
            builder = builder.storage_option(key, value);
        }
        for (key, value) in self.options {
            builder = builder.option(key, value);
        }
        for (key, value) in self.catalog_options {
            builder = builder.catalog_option(key, value);
        }
        builder = self.catalog.into_iter().fold(builder, TableBuilder::catalog);
        if self.coordinator.is_some() {
            builder = builder.coordinator(coordinator(self.coordinator, self.backfill_batch));
        }
        self.branch.into_iter().fold(builder, TableBuilder::branch)
    }
}

/// A handle on a table, for the process that opened it.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct Table(pub(crate) Local<lakelatch::Table>);

impl Table {
    pub(crate) fn call<T: Send + 'static, W: Future<Output = lakelatch::Result<T>>>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(lakelatch::Table) -> W + Send + 'static,
    ) -> PyResult<T> {
        let table = self.0.get(py)?;
        run(py, || work(table))
    }
}

#[pymethods]
impl Table {
    #[staticmethod]
    fn open(py: Python<'_>, settings: Settings) -> PyResult<Self> {
        Local::new(py, run(py, || settings.builder().open())?).map(Self)
    }

    #[staticmethod]
    fn probe(py: Python<'_>, settings: Settings) -> PyResult<Vec<String>> {
        run(py, || settings.builder().probe())
    }

    #[staticmethod]
    fn create(
        settings: Settings,
        schema: &Bound<'_, PyAny>,
        keys: (Vec<String>, Vec<String>),
        options: Options,
        format: Option<&str>,
        may_exist: bool,
    ) -> PyResult<Self> {
        let (py, (partition_by, primary_key)) = (schema.py(), keys);
        let definition = match schema.extract::<String>() {
            Ok(columns) => Definition::parse(&columns),
            Err(_) => Definition::from_arrow(&Schema::from_pyarrow_bound(schema)?),
        };
        let definition = definition.and_then(|it| match format {
            Some(format) => Ok(it.format(format.parse()?)),
            None => Ok(it),
        });
        let definition = definition.map_err(|error| raise(py, &error))?;
        let definition = definition.partition_by(partition_by).primary_key(primary_key);
        let definition =
            options.into_iter().fold(definition, |it, (key, value)| it.option(key, value));
        let table = run(py, move || async move {
            match settings.builder() {
                builder if may_exist => builder.open_or_create(&definition).await,
                builder => builder.create(&definition).await,
            }
        })?;
        Local::new(py, table).map(Self)
    }

    fn is_same(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let (own, other) = (self.0.get(py)?, other.0.get(py)?);
        run(py, move || async move { lakelatch::internal::is_same_table(&own, &other).await })
    }

    fn location(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.0.get(py)?.location().into())
    }

    fn id(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.0.get(py)?.id().to_string())
    }

    fn format(&self, py: Python<'_>) -> PyResult<&'static str> {
        Ok(self.0.get(py)?.format().as_str())
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.0.get(py)?.schema().to_pyarrow(py)
    }

    fn columns(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.0.get(py)?.columns())
    }

    fn partition_by(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.0.get(py)?.partition_by().into())
    }

    fn primary_key(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.0.get(py)?.primary_key())
    }

    fn options(&self, py: Python<'_>) -> PyResult<Options> {
        Ok(self.0.get(py)?.options())
    }

    fn metrics(&self, py: Python<'_>) -> PyResult<BTreeMap<&'static str, u64>> {
        let metrics = self.0.get(py)?.metrics();
        Ok(BTreeMap::from([
            ("commits", metrics.commits),
            ("replays", metrics.replays),
            ("conflicts", metrics.conflicts),
            ("batches", metrics.batches),
            ("batched_tasks", metrics.batched_tasks),
            ("batch_size_max", metrics.batch_size_max),
            ("requests", metrics.requests),
            ("offered_tasks", metrics.offered_tasks),
            ("guest_tasks", metrics.guest_tasks),
        ]))
    }

    fn begin(&self, py: Python<'_>, name: Option<String>) -> PyResult<Job> {
        let job = self.call(py, |table| async move {
            match name {
                Some(name) => table.begin(&name).await,
                None => table.begin_anonymous().await,
            }
        })?;
        Local::new(py, job).map(Job)
    }

    fn join(&self, py: Python<'_>, ticket: &str) -> PyResult<Job> {
        let job = self.0.get(py)?.join(&decode(py, ticket)?).map_err(|error| raise(py, &error))?;
        Local::new(py, job).map(Job)
    }

    /// `is_small` says that `data` is a short stream over rows that are in memory.
    fn append(
        &self,
        data: &Bound<'_, PyAny>,
        is_small: bool,
        deletes: bool,
        evolves: bool,
    ) -> PyResult<Option<ReceiptFields>> {
        let (process, table) = (Process::get(data.py())?, self.0.get(data.py())?);
        let append = move |batches: Batches| async move {
            let receipt = match deletes {
                true => table.delete(batches).await,
                false => table.append_with(batches, &append_options(evolves)).await,
            };
            process.owe_flush(table).await;
            receipt
        };
        let receipt = if is_small {
            run_brief(data.py(), append(read_all(data)?))?
        } else {
            stream_into(data, append)?
        };
        Ok(receipt.map(receipt_fields))
    }

    fn scan(
        &self,
        py: Python<'_>,
        columns: Option<Vec<String>>,
        snapshot: Option<u64>,
        shard: (usize, usize),
        condition: Option<(String, i64)>,
    ) -> PyResult<Rows> {
        let filter = condition.map(|(text, now_ms)| filter_at(py, &text, now_ms)).transpose()?;
        let rows = self.call(py, move |table| {
            let scan = columns.into_iter().fold(table.scan(), lakelatch::Scan::columns);
            let scan = filter.into_iter().fold(scan, lakelatch::Scan::filter);
            snapshot
                .into_iter()
                .fold(scan, lakelatch::Scan::snapshot)
                .shard(shard.0, shard.1)
                .rows()
        })?;
        Rows::new(py, rows)
    }

    fn snapshot_at(&self, py: Python<'_>, time_ms: u64) -> PyResult<u64> {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms);
        self.call(py, move |table| async move { table.snapshot_at(time).await })
    }

    fn history(&self, py: Python<'_>, limit: Option<usize>) -> PyResult<Vec<SnapshotFields>> {
        let count = limit.unwrap_or(usize::MAX);
        let history =
            self.call(py, move |table| async move { table.recent_history(count).await })?;
        let fields = history.into_iter().map(|it| {
            (
                it.id,
                it.kind.as_str(),
                it.time_ms,
                it.rows,
                it.total_rows,
                it.is_foreign,
                it.metadata,
            )
        });
        Ok(fields.collect())
    }

    fn jobs(
        &self,
        py: Python<'_>,
        name: Option<String>,
        limit: Option<usize>,
    ) -> PyResult<Vec<JobFields>> {
        let jobs = self.call(py, move |table| async move {
            match (name, limit) {
                (Some(name), _) => table.job_info(&name).await.map(Vec::from_iter),
                (None, Some(count)) => table.recent_jobs(count).await,
                (None, None) => table.jobs().await,
            }
        })?;
        let fields = jobs.into_iter().map(|job| {
            let receipts = job.receipts.into_iter().map(receipt_fields).collect();
            (job.name, job.bound, job.state.as_str(), receipts, job.missing)
        });
        Ok(fields.collect())
    }

    fn abort(&self, py: Python<'_>, job: String, is_dry: bool) -> PyResult<RemovedFields> {
        let removed = self.call(py, move |table| async move {
            if is_dry { table.dry_run().abort(&job).await } else { table.abort(&job).await }
        });
        removed.map(removed_fields)
    }

    fn reset(&self, py: Python<'_>, job: String) -> PyResult<()> {
        self.call(py, |table| async move { table.reset(&job).await })
    }

    fn rollback(&self, py: Python<'_>, id: u64) -> PyResult<u64> {
        self.call(py, move |table| async move { table.rollback(id).await })
    }

    fn expire(
        &self,
        py: Python<'_>,
        keep: usize,
        age: Option<Duration>,
        forgets: bool,
        idle_age: Option<Duration>,
        is_dry: bool,
    ) -> PyResult<RemovedFields> {
        let kept = retention(keep, age);
        let kept = if forgets { kept.forget_receipts() } else { kept };
        let kept = idle_age.into_iter().fold(kept, Retention::forget_jobs_idle_for);
        let removed = self.call(py, move |table| async move {
            if is_dry { table.dry_run().expire(kept).await } else { table.expire(kept).await }
        });
        removed.map(removed_fields)
    }

    fn clean(&self, py: Python<'_>, age: Duration, is_dry: bool) -> PyResult<RemovedFields> {
        let removed = self.call(py, move |table| async move {
            if is_dry { table.dry_run().clean(age).await } else { table.clean(age).await }
        });
        removed.map(removed_fields)
    }

    fn compact(
        &self,
        py: Python<'_>,
        partitions: Option<Vec<PartitionFields>>,
        is_dry: bool,
    ) -> PyResult<CompactedFields> {
        let partitions = partitions.map(|all| Vec::from_iter(all.into_iter().map(partition)));
        let done = self.call(py, move |table| async move {
            match (is_dry, partitions) {
                (false, None) => table.compact().await,
                (false, Some(some)) => table.compact_partitions(&some).await,
                (true, None) => table.dry_run().compact().await,
                (true, Some(some)) => table.dry_run().compact_partitions(&some).await,
            }
        })?;
        Ok(compacted_fields(done))
    }

    fn maintain(
        &self,
        py: Python<'_>,
        kept: Option<(usize, Option<Duration>)>,
    ) -> PyResult<(CompactedFields, RemovedFields, RemovedFields)> {
        let kept = kept.map(|(keep, age)| retention(keep, age));
        let done = self.call(py, move |table| async move { table.maintain(kept).await })?;
        Ok((
            compacted_fields(done.compacted),
            removed_fields(done.expired),
            removed_fields(done.cleaned),
        ))
    }

    fn stream(&self, py: Python<'_>, name: &str) -> PyResult<Stream> {
        let stream = self.0.get(py)?.stream(name).map_err(|error| raise(py, &error))?;
        Local::new(py, stream).map(Stream)
    }

    fn streams(&self, py: Python<'_>) -> PyResult<BTreeMap<String, Positions>> {
        self.call(py, |table| async move { table.streams().await })
    }

    fn check(&self, py: Python<'_>, reads_rows: bool) -> PyResult<Vec<(Option<u64>, String)>> {
        let depth = if reads_rows { Depth::Rows } else { Depth::Footers };
        let problems = self.call(py, move |table| async move { table.check(depth).await })?;
        Ok(problems.into_iter().map(|problem| (problem.snapshot_id, problem.message)).collect())
    }

    fn register(
        &self,
        py: Python<'_>,
        url: Option<String>,
        batch: Option<u32>,
    ) -> PyResult<Option<u64>> {
        self.call(py, move |table| async move { table.register(&coordinator(url, batch)).await })
    }

    fn release(&self, py: Python<'_>, is_forced: bool) -> PyResult<Option<u64>> {
        self.call(py, move |table| async move {
            if is_forced { table.release_by_force().await } else { table.release().await }
        })
    }

    fn backfill(&self, py: Python<'_>) -> PyResult<u64> {
        self.call(py, |table| async move { table.backfill().await })
    }

    fn coordinator_status(&self, py: Python<'_>) -> PyResult<StatusFields> {
        let it = self.call(py, |table| async move { table.coordinator_status().await })?;
        Ok((it.url, it.since, it.backfill_batch, it.latest, it.backfilled))
    }
}
