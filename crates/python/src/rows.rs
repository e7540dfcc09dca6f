//! The rows of a scan or a query, batch by batch or as an Arrow C stream.

use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use arrow_pyarrow::ToPyArrow;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::sync::Mutex;

use crate::process::{FORKED, Local, run};

type Batches = BoxStream<'static, lakelatch::Result<RecordBatch>>;
type Shared = Arc<Mutex<Batches>>;

async fn next(rows: Shared) -> lakelatch::Result<Option<RecordBatch>> {
    rows.lock().await.try_next().await
}

/// One pass over a snapshot, or over the result of a query.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct Rows {
    rows: Local<Shared>,
    schema: SchemaRef,
    #[pyo3(get)]
    snapshot_id: Option<u64>,
    /// How many shards it can fill, its rows if their number is known, and its stored bytes.
    #[pyo3(get)]
    extent: (usize, Option<u64>, u64),
}

impl Rows {
    pub(crate) fn new(py: Python<'_>, rows: lakelatch::Rows) -> PyResult<Self> {
        let (schema, snapshot_id) = (rows.schema(), rows.snapshot_id());
        let extent = (rows.shard_count(), rows.exact_row_count(), rows.stored_size());
        Ok(Self { snapshot_id, extent, ..Self::of(py, schema, rows.boxed())? })
    }

    /// Rows of no snapshot, and of no known extent.
    pub(crate) fn of(py: Python<'_>, schema: SchemaRef, rows: Batches) -> PyResult<Self> {
        let rows = Local::new(py, Arc::new(Mutex::new(rows)))?;
        Ok(Self { rows, schema, snapshot_id: None, extent: Default::default() })
    }
}

#[pymethods]
impl Rows {
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.schema.to_pyarrow(py)
    }

    fn read<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let rows = self.rows.get(py)?;
        run(py, || next(rows))?.map(|batch| batch.to_pyarrow(py)).transpose()
    }

    fn export<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let exported = Exported {
            rows: Local::new(py, self.rows.get(py)?)?,
            schema: self.schema.clone(),
            exporter: thread::current().id(),
        };
        let stream = FFI_ArrowArrayStream::new(Box::new(exported));
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }
}

/// What a consumer reads through the C interface, on any thread, with or without the GIL.
struct Exported {
    rows: Local<Shared>,
    schema: SchemaRef,
    exporter: ThreadId,
}

impl Exported {
    fn read(&self) -> Result<Option<RecordBatch>, String> {
        let (process, rows) = self.rows.here().ok_or(FORKED)?;
        if thread::current().id() == self.exporter {
            return Python::attach(|py| {
                let batch = py.check_signals().and_then(|()| run(py, || next(rows)));
                batch.map_err(|error| describe(py, &error))
            });
        }
        // The exporter may hold the GIL while it waits for this thread.
        let (sender, results) = mpsc::channel();
        let _cancel = process.start(|| next(rows), move |result| drop(sender.send(result)));
        results.recv().map_err(|_| "the scan panicked")?.map_err(|error| error.to_string())
    }
}

/// The C interface carries only text, so Ctrl-C is pressed again for the consumer's caller.
fn describe(py: Python<'_>, error: &PyErr) -> String {
    let text = error.to_string();
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        drop(py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main")));
    }
    text
}

impl Iterator for Exported {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        // A C string cannot hold a zero byte.
        let error = |text: String| ArrowError::ExternalError(text.replace('\0', "\\0").into());
        self.read().map_err(error).transpose()
    }
}

impl RecordBatchReader for Exported {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
