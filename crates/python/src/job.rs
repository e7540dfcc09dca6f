//! Jobs and their prepared tasks.

use std::collections::BTreeMap;
use std::ffi::OsString;

use lakelatch::{CommitOptions, Overwrite, Partition, Receipt, Removed, Split, WriterOptions};
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{invalid, raise};
use crate::input::stream_into;
use crate::process::{Local, Process, run};

pub(crate) type ReceiptFields = (String, u64, u64, bool);
pub(crate) type RemovedFields = (Vec<u64>, Vec<String>, Option<u64>, usize);

pub(crate) fn receipt_fields(receipt: Receipt) -> ReceiptFields {
    (receipt.key, receipt.snapshot_id, receipt.rows, receipt.replayed)
}

pub(crate) fn removed_fields(removed: Removed) -> RemovedFields {
    (removed.snapshots, removed.files, removed.held_at, removed.jobs_forgotten)
}

pub(crate) fn encode(py: Python<'_>, value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|cause| invalid(py, cause))
}

pub(crate) fn decode<T: DeserializeOwned>(py: Python<'_>, text: &str) -> PyResult<T> {
    serde_json::from_str(text).map_err(|cause| {
        invalid(py, format_args!("cannot read what another process pickled: {cause}"))
    })
}

/// How a task is written: its digest, then whether it is staged locally, only replayed, deletes, or evolves.
#[derive(FromPyObject)]
pub(crate) struct Writing(Digest, bool, bool, bool, bool);

#[derive(FromPyObject)]
enum Digest {
    OfRows(bool),
    Given(Vec<u8>),
}

impl From<Writing> for WriterOptions {
    fn from(Writing(digest, is_staged, is_replay, deletes, evolves): Writing) -> Self {
        let options = match digest {
            Digest::OfRows(true) => Self::new(),
            Digest::OfRows(false) => Self::new().without_digest(),
            Digest::Given(bytes) => Self::new().digest(bytes),
        };
        let options = if deletes { options.delete() } else { options };
        let options = if evolves && !is_replay { options.evolve() } else { options };
        match (is_replay, is_staged) {
            (true, _) => options.replay_only(),
            (false, true) => options.stage_locally(),
            (false, false) => options,
        }
    }
}

/// What an overwrite replaces.
#[derive(FromPyObject)]
enum Replaced {
    /// The whole table, or else the partitions that are written.
    IsTable(bool),
    Partitions(Vec<PartitionFields>),
}

/// Values by column, as text or null.
pub(crate) type PartitionFields = Vec<(String, Option<String>)>;

pub(crate) fn partition(values: PartitionFields) -> Partition {
    values.into_iter().fold(Partition::new(), |partition, (column, value)| match value {
        Some(value) => partition.value(column, value),
        None => partition.null(column),
    })
}

fn commit_options(replaced: Option<Replaced>, metadata: BTreeMap<String, String>) -> CommitOptions {
    let options = match replaced {
        None => CommitOptions::new(),
        Some(replaced) => CommitOptions::new().overwrite(match replaced {
            Replaced::IsTable(true) => Overwrite::Table,
            Replaced::IsTable(false) => Overwrite::WrittenPartitions,
            Replaced::Partitions(all) => {
                Overwrite::Partitions(all.into_iter().map(partition).collect())
            }
        }),
    };
    metadata.into_iter().fold(options, |options, (key, value)| options.metadata(key, value))
}

/// The files of one attempt at a task.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct Prepared(pub(crate) lakelatch::Prepared);

fn unwrap_all(tasks: &[Bound<'_, Prepared>]) -> Vec<lakelatch::Prepared> {
    tasks.iter().map(|task| task.get().0.clone()).collect()
}

#[pymethods]
impl Prepared {
    #[new]
    fn new(py: Python<'_>, text: &str) -> PyResult<Self> {
        decode(py, text).map(Self)
    }

    fn __getnewargs__(&self, py: Python<'_>) -> PyResult<(String,)> {
        Ok((encode(py, &self.0)?,))
    }

    #[staticmethod]
    fn combine(py: Python<'_>, split: &str, parts: Vec<Bound<'_, Self>>) -> PyResult<Self> {
        let combined = decode::<Split>(py, split)?.combine(&unwrap_all(&parts));
        combined.map(Self).map_err(|error| raise(py, &error))
    }

    fn describe(&self) -> (&str, u64, usize) {
        (self.0.key(), self.0.rows(), self.0.file_count())
    }
}

/// One run of a job.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct Job(pub(crate) Local<lakelatch::Job>);

#[pymethods]
impl Job {
    fn ticket(&self, py: Python<'_>) -> PyResult<String> {
        encode(py, &self.0.get(py)?.ticket())
    }

    fn declare(&self, py: Python<'_>, keys: Vec<String>) -> PyResult<()> {
        let job = self.0.get(py)?;
        run(py, || async move { job.declare(keys).await })
    }

    fn prepare(&self, key: String, data: &Bound<'_, PyAny>, how: Writing) -> PyResult<Prepared> {
        let job = self.0.get(data.py())?;
        stream_into(data, |rows| async move {
            job.writer_with(&key, &how.into())?.write_all(rows).await
        })
        .map(Prepared)
    }

    fn add_files(&self, py: Python<'_>, key: String, files: Vec<OsString>) -> PyResult<Prepared> {
        let job = self.0.get(py)?;
        run(py, || async move { job.add_files(&key, files).await }).map(Prepared)
    }

    fn split(&self, py: Python<'_>, key: &str, how: Writing) -> PyResult<String> {
        encode(py, &self.0.get(py)?.split(key, &how.into()).map_err(|error| raise(py, &error))?)
    }

    fn prepare_part(&self, split: &str, part: u64, data: &Bound<'_, PyAny>) -> PyResult<Prepared> {
        let (job, split) = (self.0.get(data.py())?, decode::<Split>(data.py(), split)?);
        stream_into(data, move |rows| async move {
            job.part_writer(&split, part)?.write_all(rows).await
        })
        .map(Prepared)
    }

    fn commit(
        &self,
        py: Python<'_>,
        tasks: Vec<Bound<'_, Prepared>>,
        overwrite: Option<Replaced>,
        metadata: BTreeMap<String, String>,
    ) -> PyResult<(Vec<Option<ReceiptFields>>, Option<u64>)> {
        let (process, job) = (Process::get(py)?, self.0.get(py)?);
        let (tasks, options) = (unwrap_all(&tasks), commit_options(overwrite, metadata));
        let committed = run(py, move || async move {
            let committed = job.commit_with(&tasks, &options).await;
            process.owe_flush(job.table().clone()).await;
            committed
        })?;
        let receipts = committed.receipts.into_iter().map(|receipt| receipt.map(receipt_fields));
        Ok((receipts.collect(), committed.snapshot_id))
    }

    fn receipt(&self, py: Python<'_>, key: String) -> PyResult<Option<ReceiptFields>> {
        let job = self.0.get(py)?;
        Ok(run(py, || async move { job.receipt(&key).await })?.map(receipt_fields))
    }

    fn receipts(&self, py: Python<'_>) -> PyResult<Vec<ReceiptFields>> {
        let job = self.0.get(py)?;
        let receipts = run(py, || async move { job.receipts().await })?;
        Ok(receipts.into_iter().map(receipt_fields).collect())
    }

    fn finish(&self, py: Python<'_>) -> PyResult<RemovedFields> {
        let job = self.0.get(py)?;
        run(py, || async move { job.finish().await }).map(removed_fields)
    }

    fn abort(&self, py: Python<'_>) -> PyResult<RemovedFields> {
        let job = self.0.get(py)?;
        run(py, || async move { job.abort().await }).map(removed_fields)
    }
}
