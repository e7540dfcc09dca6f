//! Writes that a caller does not wait for. One Python thread takes the results of them all.

use std::panic::AssertUnwindSafe;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};

use futures::FutureExt;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::{panicked, raise};
use crate::input::read_all;
use crate::job::{Job, Prepared, ReceiptFields, Writing, receipt_fields};
use crate::process::{Process, receive};
use crate::stream::{RangeFields, Stream, offsets};
use crate::table::{Table, append_options};

/// What a write gives.
#[derive(IntoPyObject)]
enum Value {
    Receipt(Option<ReceiptFields>),
    Advanced((u64, u64, bool)),
}

/// The number of a call, and its result unless it panicked.
type Done = (u64, Option<lakelatch::Result<Value>>);

/// Starts writes of rows that are in memory, each under a number, and gives back their results.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct Dispatcher {
    sender: Sender<Done>,
    receiver: Mutex<Receiver<Done>>,
}

impl Dispatcher {
    fn start(
        &self,
        py: Python<'_>,
        (number, table): (u64, lakelatch::Table),
        write: impl Future<Output = lakelatch::Result<Value>> + Send + 'static,
    ) -> PyResult<()> {
        let (process, sender) = (Process::get(py)?, self.sender.clone());
        process.spawn(Box::pin(async move {
            let result = AssertUnwindSafe(write).catch_unwind().await.ok();
            process.owe_flush(table).await;
            sender.send((number, result)).ok();
        }));
        Ok(())
    }
}

fn receipt(receipt: Option<lakelatch::Receipt>) -> Value {
    Value::Receipt(receipt.map(receipt_fields))
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver: Mutex::new(receiver) }
    }

    /// Waits for a write to end, and gives its number with its value or its exception.
    fn next(&self, py: Python<'_>) -> PyResult<(u64, Py<PyAny>)> {
        let (number, result) =
            receive(py, &mut self.receiver.lock().unwrap_or_else(PoisonError::into_inner))?;
        let outcome = match result {
            Some(Ok(value)) => value.into_py_any(py)?,
            Some(Err(error)) => raise(py, &error).into_py_any(py)?,
            None => panicked(py).into_py_any(py)?,
        };
        Ok((number, outcome))
    }

    fn append(
        &self,
        number: u64,
        table: &Table,
        data: &Bound<'_, PyAny>,
        evolves: bool,
    ) -> PyResult<()> {
        let (table, rows) = (table.0.get(data.py())?, read_all(data)?);
        self.start(data.py(), (number, table.clone()), async move {
            table.append_with(rows, &append_options(evolves)).await.map(receipt)
        })
    }

    fn write(
        &self,
        number: u64,
        job: &Job,
        key: String,
        data: &Bound<'_, PyAny>,
        how: Writing,
    ) -> PyResult<()> {
        let (job, rows) = (job.0.get(data.py())?, read_all(data)?);
        self.start(data.py(), (number, job.table().clone()), async move {
            let task = job.writer_with(&key, &how.into())?.write_all(rows).await?;
            job.commit(&task).await.map(receipt)
        })
    }

    fn commit(&self, py: Python<'_>, number: u64, job: &Job, task: &Prepared) -> PyResult<()> {
        let (job, task) = (job.0.get(py)?, task.0.clone());
        self.start(py, (number, job.table().clone()), async move {
            job.commit(&task).await.map(receipt)
        })
    }

    fn advance(
        &self,
        number: u64,
        stream: &Stream,
        data: &Bound<'_, PyAny>,
        ranges: Vec<RangeFields>,
        evolves: bool,
    ) -> PyResult<()> {
        let (stream, rows) = (stream.get(data.py(), evolves)?, read_all(data)?);
        self.start(data.py(), (number, stream.table().clone()), async move {
            let done = stream.write(rows, offsets(ranges)).await?;
            Ok(Value::Advanced((done.snapshot_id, done.rows, done.replayed)))
        })
    }
}
