//! The steps of a merge whose joins Python does, as `lakelatch.ray.merge_into` has Ray do them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use arrow::datatypes::{Schema, UInt64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use arrow_pyarrow::{FromPyArrow, ToPyArrow};
use futures::{TryStreamExt, stream};
use lakelatch::internal::{self, ADDRESS, Edits, Reads, SourceDigest, SourceKeys};
use lakelatch::{Error, ErrorKind, IntoBatch, Result};
use lakelatch_sql::datafusion::common::float_semantics::normalize_floats;
use lakelatch_sql::internal::{Clauses, merge_content};
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::error::raise;
use crate::input::stream_into;
use crate::job::{decode, encode};
use crate::process::{Local, run};
use crate::sql::decode_merge;
use crate::table::Table;

/// Serialized edits, and how many rows they update, delete and insert.
type EditsFields = (String, u64, u64, u64);

fn edits_fields(py: Python<'_>, edits: &Edits) -> PyResult<EditsFields> {
    Ok((encode(py, edits)?, edits.updated(), edits.deleted(), edits.inserted()))
}

fn failed(cause: ArrowError) -> Error {
    Error::new(ErrorKind::InvalidInput, format_args!("cannot join the rows: {cause}"))
}

/// Each row's key as bytes, or null if a part of it is. Any engine hashes and compares those alike.
fn join_key(keys: &[ArrayRef]) -> Result<ArrayRef> {
    // As in DataFusion's joins, the two zeros are equal.
    let keys = &keys.iter().map(normalize_floats).collect::<Vec<_>>();
    let fields = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
    let rows = RowConverter::new(fields).and_then(|it| it.convert_columns(keys)).map_err(failed)?;
    let is_whole = |row| keys.iter().all(|key| key.is_valid(row));
    let values = rows.iter().enumerate().map(|(row, key)| is_whole(row).then(|| key.data()));
    Ok(Arc::new(BinaryArray::from_iter(values)))
}

/// The serialized digest of some rows of a source.
#[pyfunction]
pub(crate) fn source_digest(data: &Bound<'_, PyAny>) -> PyResult<String> {
    let digest = stream_into(data, |rows| async move {
        let mut digest = SourceDigest::default();
        for batch in rows {
            digest.add(&batch.into_batch()?).await?;
        }
        Ok(digest)
    })?;
    encode(data.py(), &digest)
}

/// The tries at one merge, on the driver.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct MergeTransaction(Local<Arc<Mutex<internal::MergeTransaction>>>);

#[pymethods]
impl MergeTransaction {
    #[new]
    fn new(
        table: &Bound<'_, Table>,
        job: Option<String>,
        merge: &str,
        digests: Vec<String>,
    ) -> PyResult<Self> {
        let (py, mut digest) = (table.py(), SourceDigest::default());
        for part in digests {
            digest.extend(decode(py, &part)?);
        }
        let content = merge_content(&decode_merge(py, merge)?, &digest.to_bytes());
        let change = table.get().call(py, |table| async move {
            internal::MergeTransaction::begin(
                &table,
                job.as_deref(),
                job.as_ref().map(|_| &content[..]),
            )
            .await
        })?;
        Local::new(py, Arc::new(Mutex::new(change))).map(Self)
    }

    /// The ticket of the next draft.
    fn next(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let change = self.0.get(py)?;
        let attempt = run(py, || async move { change.lock().await.next().await })?;
        attempt.map(|attempt| encode(py, &attempt)).transpose()
    }

    fn commit(
        &self,
        attempt: &Bound<'_, MergeAttempt>,
        edits: Vec<String>,
        matched: Vec<usize>,
    ) -> PyResult<()> {
        let (py, attempt) = (attempt.py(), attempt.get());
        let edits = edits.iter().map(|it| decode(py, it)).collect::<PyResult<_>>()?;
        let reads =
            Reads::new(attempt.keys.clone(), attempt.clauses.target_columns().to_vec(), matched);
        let change = self.0.get(py)?;
        run(py, || async move { change.lock().await.commit(edits, reads).await })
    }

    fn discard(&self, py: Python<'_>) -> PyResult<bool> {
        let change = self.0.get(py)?;
        run(py, || async move { Ok(change.lock().await.discard().await) })
    }

    /// The snapshot that was made, and whether it was a replay.
    fn outcome(&self, py: Python<'_>) -> PyResult<(Option<u64>, bool)> {
        let change = self.0.get(py)?;
        run(py, || async move {
            let change = change.lock().await;
            Ok((change.snapshot_id(), change.is_replay()))
        })
    }
}

/// One try at a merge, with its clauses, in any process.
#[pyclass(frozen, module = "lakelatch._native")]
pub(crate) struct MergeAttempt {
    attempt: Local<internal::MergeAttempt>,
    clauses: Arc<Clauses>,
    /// The source's, once [`MergeAttempt::with_keys`] has gathered them.
    keys: SourceKeys,
    /// Whether some clause inserts.
    #[pyo3(get)]
    inserts: bool,
}

#[pymethods]
impl MergeAttempt {
    #[new]
    fn new(table: &Table, ticket: &str, merge: &str, source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = source.py();
        let (ticket, merge) = (decode(py, ticket)?, decode_merge(py, merge)?);
        let source = Arc::new(Schema::from_pyarrow_bound(source)?);
        let (attempt, clauses) = table.call(py, |table| async move {
            let attempt = internal::MergeAttempt::join(&table, ticket).await?;
            let clauses = Clauses::compile(&merge, &attempt.base().schema(), &source)?;
            attempt.check(&clauses.updated(), clauses.deletes())?;
            Ok((attempt, Arc::new(clauses)))
        })?;
        let (keys, inserts) = (SourceKeys::new(clauses.keys().to_vec()), clauses.inserts());
        Ok(Self { attempt: Local::new(py, attempt)?, clauses, keys, inserts })
    }

    /// A summary of the keys of some source rows.
    fn summarize(&self, source: &Bound<'_, PyAny>) -> PyResult<String> {
        let (attempt, clauses) = (self.attempt.get(source.py())?, self.clauses.clone());
        let keys = stream_into(source, |rows| async move {
            let mut keys = SourceKeys::new(clauses.keys().to_vec());
            for batch in rows {
                keys.add(&attempt.base().schema(), &clauses.source_keys(&batch.into_batch()?)?)?;
            }
            Ok(keys)
        })?;
        encode(source.py(), &keys)
    }

    /// The same draft, knowing the keys of the whole source from the summaries of its parts.
    fn with_keys(&self, summaries: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, mut keys) = (summaries.py(), self.keys.clone());
        for summary in summaries.try_iter()? {
            keys.extend(decode(py, &summary?.extract::<String>()?)?);
        }
        let attempt = Local::new(py, self.attempt.get(py)?)?;
        Ok(Self { attempt, clauses: self.clauses.clone(), keys, inserts: self.inserts })
    }

    /// The first address, the rows and the stored size of each file group that may hold one of the
    /// keys.
    fn candidates(&self, py: Python<'_>) -> PyResult<Vec<(u64, u64, u64)>> {
        let attempt = self.attempt.get(py)?;
        let found = self.keys.candidates(attempt.base()).map_err(|error| raise(py, &error))?;
        let groups = found.into_iter().map(|index| &attempt.base().file_groups()[index]);
        Ok(groups
            .map(|group| (group.addresses().start, group.rows(), group.stored_size()))
            .collect())
    }

    /// The join keys of some source rows, in chunks.
    fn source_keys<'py>(&self, source: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let clauses = self.clauses.clone();
        let chunks = stream_into(source, |rows| async move {
            let keys = rows.map(|batch| join_key(&clauses.source_keys(&batch.into_batch()?)?));
            keys.collect::<Result<Vec<_>>>()
        })?;
        chunks.iter().map(|chunk| chunk.to_data().to_pyarrow(source.py())).collect()
    }

    /// The rows at some addresses of one file group: the columns that clauses read, the address, the
    /// file group and the join key, or else only the last.
    fn read<'py>(
        &self,
        py: Python<'py>,
        start: u64,
        end: u64,
        only_keys: bool,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (base, clauses) = (self.attempt.get(py)?.base().clone(), self.clauses.clone());
        let batches = run(py, move || async move {
            let columns = if only_keys { clauses.keys() } else { clauses.target_columns() };
            let group = base.file_group_of(start).unwrap_or(0) as i64;
            let label = |rows: RecordBatch| {
                let key =
                    ("key".to_owned(), join_key(&rows.columns()[..clauses.keys().len()])?, true);
                let groups: ArrayRef = Arc::new(Int64Array::from_value(group, rows.num_rows()));
                let names = (0..columns.len()).map(|at| format!("t{at}"));
                let names = names.chain(["address".into(), "file_group".into()]);
                let rest = names.zip(rows.columns().iter().cloned().chain([groups]));
                let rest = rest.filter(|_| !only_keys).map(|(name, values)| (name, values, true));
                RecordBatch::try_from_iter_with_nullable(rest.chain([key])).map_err(failed)
            };
            let rows = base.read(start..end, columns, !only_keys);
            rows.and_then(|rows| std::future::ready(label(rows))).try_collect::<Vec<_>>().await
        })?;
        batches.iter().map(|batch| batch.to_pyarrow(py)).collect()
    }

    /// Applies the clauses to all matches of one file group: the source's columns, then those that
    /// clauses read of the table and the address, by which they are sorted.
    fn edit(&self, pairs: &Bound<'_, PyAny>) -> PyResult<EditsFields> {
        let (attempt, clauses) = (self.attempt.get(pairs.py())?, self.clauses.clone());
        let edits = stream_into(pairs, |pairs| async move {
            let mut last = None;
            let edits = pairs.map(move |pairs| edits_of(&clauses, &pairs.into_batch()?, &mut last));
            attempt.edit(stream::iter(edits)).await
        })?;
        edits_fields(pairs.py(), &edits)
    }

    /// Applies the clauses to source rows that matched nothing.
    fn insert(&self, source: &Bound<'_, PyAny>) -> PyResult<EditsFields> {
        let (attempt, clauses) = (self.attempt.get(source.py())?, self.clauses.clone());
        let edits = stream_into(source, |rows| async move {
            let rows = rows.map(move |rows| clauses.not_matched(&rows.into_batch()?));
            attempt.insert(stream::iter(rows)).await
        })?;
        edits_fields(source.py(), &edits)
    }
}

/// `last` is the address of the pair before these.
fn edits_of(clauses: &Clauses, pairs: &RecordBatch, last: &mut Option<u64>) -> Result<RecordBatch> {
    let first = pairs.num_columns().saturating_sub(clauses.target_columns().len() + 1);
    let target = pairs.project(&Vec::from_iter(first..pairs.num_columns())).map_err(failed)?;
    let addresses = target.columns().last().and_then(|it| it.as_primitive_opt::<UInt64Type>());
    let addresses = addresses.ok_or_else(|| failed(ArrowError::SchemaError(ADDRESS.into())))?;
    match addresses.values().iter().position(|address| last.replace(*address) == Some(*address)) {
        Some(row) => Err(clauses.duplicate(&target, row)),
        None => clauses.matched(pairs, &target),
    }
}
