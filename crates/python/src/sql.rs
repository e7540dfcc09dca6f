//! SQL and merges.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow_pyarrow::FromPyArrow;
use futures::{Stream, StreamExt, stream};
use lakelatch::IntoBatch;
use lakelatch_sql::{Merge, Merged, Outcome, OverwriteWhere};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::{invalid, raise};
use crate::input::{Batches, stream_into};
use crate::process::{Local, Process, run};
use crate::rows::Rows;
use crate::table::Table;

type MergedFields = (u64, u64, u64, u64, u64, Option<u64>, bool);

fn merged_fields(it: Merged) -> MergedFields {
    let Merged { num_matched, num_inserted, num_unchanged, num_updated, num_deleted, .. } = it;
    (
        num_matched,
        num_inserted,
        num_unchanged,
        num_updated,
        num_deleted,
        it.snapshot_id,
        it.replayed,
    )
}

fn rows(batches: Batches) -> impl Stream<Item = lakelatch::Result<RecordBatch>> + Send {
    stream::iter(batches).map(IntoBatch::into_batch)
}

pub(crate) fn decode_merge(py: Python<'_>, spec: &str) -> PyResult<Merge> {
    lakelatch_sql::internal::merge_from_json(spec).map_err(|error| raise(py, &error))
}

fn import(schema: &Bound<'_, PyAny>) -> PyResult<SchemaRef> {
    Schema::from_pyarrow_bound(schema).map(Arc::new)
}

/// Gives a table the columns that a merge copies from a source of these types, unless it is a replay.
#[pyfunction]
pub(crate) fn evolve_for_merge(
    table: &Table,
    job: Option<String>,
    merge: &str,
    source: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let (py, schema) = (source.py(), import(source)?);
    let merge = decode_merge(py, merge)?;
    table.call(py, |table| async move {
        if !lakelatch::internal::has_committed(&table, job.as_deref()).await? {
            let copied = lakelatch_sql::internal::copied_columns(&merge, &schema)?;
            table.evolve(&RecordBatch::new_empty(copied.into())).await?;
        }
        Ok(())
    })
}

/// Named tables and rows, under a memory limit. Adding one gives a new session.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct Session(Local<(lakelatch_sql::Session, Vec<lakelatch::Table>)>);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, memory_limit: Option<usize>) -> PyResult<Self> {
        let session = memory_limit
            .into_iter()
            .try_fold(lakelatch_sql::Session::new(), lakelatch_sql::Session::with_memory_limit);
        Local::new(py, (session.map_err(|error| raise(py, &error))?, Vec::new())).map(Self)
    }

    fn with_table(&self, py: Python<'_>, name: String, table: &Table) -> PyResult<Self> {
        let ((mut session, mut tables), table) = (self.0.get(py)?, table.0.get(py)?);
        session.add_table(name, table.clone());
        tables.push(table);
        Local::new(py, (session, tables)).map(Self)
    }

    fn with_rows(
        &self,
        name: String,
        schema: &Bound<'_, PyAny>,
        data: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let ((mut session, tables), schema) = (self.0.get(data.py())?, import(schema)?);
        let session = stream_into(data, move |batches| async move {
            session.add_rows(name, schema, rows(batches)).await.map(|()| session)
        })?;
        Local::new(data.py(), (session, tables)).map(Self)
    }

    fn sql(&self, py: Python<'_>, text: String, job: Option<String>) -> PyResult<Py<PyAny>> {
        let (process, (session, tables)) = (Process::get(py)?, self.0.get(py)?);
        let outcome = run(py, move || async move {
            let outcome = session.sql(&text, job.as_deref()).await;
            for table in tables {
                process.owe_flush(table).await;
            }
            outcome
        })?;
        match outcome {
            Outcome::Rows(rows) => Rows::of(py, rows.schema(), rows.boxed())?.into_py_any(py),
            Outcome::Inserted(it) => (it.num_inserted, it.snapshot_id, it.replayed).into_py_any(py),
            Outcome::Merged(merged) => merged_fields(merged).into_py_any(py),
            other => Err(invalid(py, format_args!("cannot hand {other:?} to Python"))),
        }
    }

    fn merge(
        &self,
        table: &Table,
        schema: &Bound<'_, PyAny>,
        data: &Bound<'_, PyAny>,
        spec: &str,
        job: Option<String>,
    ) -> PyResult<MergedFields> {
        let py = data.py();
        let merge = decode_merge(py, spec)?;
        let (session, table, schema) = (self.0.get(py)?.0, table.0.get(py)?, import(schema)?);
        let merged = stream_into(data, move |batches| async move {
            session.merge(&table, schema, rows(batches), &merge, job.as_deref()).await
        });
        merged.map(merged_fields)
    }

    /// Updates the rows that satisfy a condition, or deletes them if there are no `values`.
    fn change(
        &self,
        py: Python<'_>,
        table: &Table,
        values: Option<Vec<(String, String)>>,
        condition: Option<String>,
        job: Option<String>,
    ) -> PyResult<MergedFields> {
        let session = self.0.get(py)?.0;
        let merged = table.call(py, |table| async move {
            let (condition, job) = (condition.as_deref(), job.as_deref());
            match values {
                Some(values) => session.update(&table, values, condition, job).await,
                None => session.delete_where(&table, condition.unwrap_or_default(), job).await,
            }
        });
        merged.map(merged_fields)
    }

    fn overwrite(
        &self,
        table: &Table,
        schema: &Bound<'_, PyAny>,
        data: &Bound<'_, PyAny>,
        how: (String, bool, BTreeMap<String, String>),
        job: Option<String>,
    ) -> PyResult<MergedFields> {
        let (py, (condition, evolves, metadata)) = (data.py(), how);
        let how = metadata
            .into_iter()
            .fold(OverwriteWhere::new(condition), |it, (key, value)| it.metadata(key, value));
        let how = if evolves { how.evolve() } else { how };
        let (session, table, schema) = (self.0.get(py)?.0, table.0.get(py)?, import(schema)?);
        let merged = stream_into(data, move |batches| async move {
            session.overwrite(&table, schema, rows(batches), &how, job.as_deref()).await
        });
        merged.map(merged_fields)
    }
}
