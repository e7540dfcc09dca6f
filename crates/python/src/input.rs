//! Streaming a caller's rows into a write.
//!
//! A C stream is read by the write's own thread, so that the caller can answer signals however it
//! blocks. A Python iterator is advanced by the caller's thread, because it may be bound to that
//! thread, and so that its exceptions stay what they are.

use std::sync::mpsc::{self, Receiver, Sender};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::error::ArrowError;
use arrow::ffi_stream::RecordBatchStreamReader;
use arrow_pyarrow::FromPyArrow;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::error::raise;
use crate::process::{Process, receive};

pub(crate) type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;
type Next = Option<Result<RecordBatch, ArrowError>>;

/// What a write tells its caller.
enum Event<T> {
    WantsBatch,
    Done(lakelatch::Result<T>),
}

/// Runs `work` on the rows of `data`: an Arrow stream, or an iterator of record batches.
pub(crate) fn stream_into<T: Send + 'static, W: Future<Output = lakelatch::Result<T>>>(
    data: &Bound<'_, PyAny>,
    work: impl FnOnce(Batches) -> W + Send + 'static,
) -> PyResult<T> {
    let py = data.py();
    let ((caller, mut events), (supply, supplied)) = (mpsc::channel(), mpsc::channel());
    let (batches, mut source): (Batches, _) = if data.hasattr("__arrow_c_stream__")? {
        let stream = RecordBatchStreamReader::from_pyarrow_bound(data)?;
        (Box::new(Streamed { stream, caller: supplied }), None)
    } else {
        let asked = Asked { caller: caller.clone(), supplied, has_asked: false };
        (Box::new(asked.fuse()), Some(data.try_iter()?))
    };
    let finish = move |result| drop(caller.send(Event::Done(result)));
    let _cancel = Process::get(py)?.start(move || work(batches), finish);

    let mut failure = None;
    loop {
        if let Event::Done(result) = receive(py, &mut events)? {
            return failure.map_or_else(|| result.map_err(|error| raise(py, &error)), Err);
        }
        let item = source.as_mut().and_then(Iterator::next);
        let next = match item.map(|item| import(&item?)).transpose() {
            Ok(next) => next,
            // The write removes its files before the exception goes on.
            Err(error) if error.is_instance_of::<PyException>(py) => {
                failure = Some(error);
                Some(Err(abandoned()))
            }
            Err(exit) => return Err(exit),
        };
        // A write that has failed takes no more, and its result is the next event.
        drop(supply.send(next));
    }
}

/// The batches of an Arrow stream that cannot block, read on the caller's thread.
pub(crate) fn read_all(data: &Bound<'_, PyAny>) -> PyResult<Batches> {
    Ok(Box::new(Vec::from_iter(RecordBatchStreamReader::from_pyarrow_bound(data)?).into_iter()))
}

/// A batch that the package has validated. As an array, it would be again, and under the GIL.
fn import(batch: &Bound<'_, PyAny>) -> PyResult<Result<RecordBatch, ArrowError>> {
    let mut stream = RecordBatchStreamReader::from_pyarrow_bound(batch)?;
    Ok(stream.next().unwrap_or_else(|| Ok(RecordBatch::new_empty(stream.schema()))))
}

fn abandoned() -> ArrowError {
    ArrowError::ExternalError("the caller gave up".into())
}

/// A C stream, which fails once the caller has left: its end must not then lead to a commit.
struct Streamed {
    stream: RecordBatchStreamReader,
    caller: Receiver<Next>,
}

impl Iterator for Streamed {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Next {
        let next = self.stream.next();
        match self.caller.try_recv() {
            Err(mpsc::TryRecvError::Disconnected) => Some(Err(abandoned())),
            _ => next,
        }
    }
}

/// Batches that the caller supplies, one ahead of the write.
struct Asked<T> {
    caller: Sender<Event<T>>,
    supplied: Receiver<Next>,
    has_asked: bool,
}

impl<T> Iterator for Asked<T> {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Next {
        if !self.has_asked {
            drop(self.caller.send(Event::WantsBatch));
        }
        let next = self.supplied.recv().unwrap_or_else(|_| Some(Err(abandoned())));
        self.has_asked = matches!(next, Some(Ok(_))) && self.caller.send(Event::WantsBatch).is_ok();
        next
    }
}
