//! A stream's calls.

use std::collections::BTreeMap;

use lakelatch::{Offsets, Positions};
use pyo3::prelude::*;

use crate::input::{Batches, read_all, stream_into};
use crate::process::{Local, Process, run, run_brief};

/// A source, the start and the end of its range, and its note.
pub(crate) type RangeFields = (String, u64, u64, Option<String>);
type SourceFields = (u64, u64, Option<String>);

/// A handle on a stream, for the process that made it.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct Stream(pub(crate) Local<lakelatch::Stream>);

pub(crate) fn offsets(ranges: Vec<RangeFields>) -> Vec<Offsets> {
    Vec::from_iter(ranges.into_iter().map(|(source, start, end, note)| {
        note.into_iter().fold(Offsets::new(source, start..end), Offsets::note)
    }))
}

impl Stream {
    pub(crate) fn get(&self, py: Python<'_>, evolves: bool) -> PyResult<lakelatch::Stream> {
        self.0.get(py).map(|stream| if evolves { stream.evolve() } else { stream })
    }
}

#[pymethods]
impl Stream {
    fn sources(&self, py: Python<'_>) -> PyResult<BTreeMap<String, SourceFields>> {
        let stream = self.0.get(py)?;
        let sources = run(py, move || async move { stream.sources().await })?;
        Ok(sources.into_iter().map(|(name, it)| (name, (it.first, it.position, it.note))).collect())
    }

    /// `is_small` says that `data` is a short stream over rows that are in memory.
    fn write(
        &self,
        data: &Bound<'_, PyAny>,
        is_small: bool,
        ranges: Vec<RangeFields>,
        evolves: bool,
    ) -> PyResult<(u64, u64, bool)> {
        let (process, stream) = (Process::get(data.py())?, self.get(data.py(), evolves)?);
        let write = move |batches: Batches| async move {
            let done = stream.write(batches, offsets(ranges)).await;
            process.owe_flush(stream.table().clone()).await;
            done
        };
        let done = match is_small {
            true => run_brief(data.py(), write(read_all(data)?))?,
            false => stream_into(data, write)?,
        };
        Ok((done.snapshot_id, done.rows, done.replayed))
    }

    fn seek(&self, py: Python<'_>, positions: Positions) -> PyResult<()> {
        let stream = self.0.get(py)?;
        run(py, move || async move { stream.seek(positions).await })
    }

    #[pyo3(name = "drop")]
    fn drop_positions(&self, py: Python<'_>) -> PyResult<()> {
        let stream = self.0.get(py)?;
        run(py, move || async move { stream.drop().await })
    }
}
