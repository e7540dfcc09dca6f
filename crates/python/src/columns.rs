//! Altering and describing a table.

use std::collections::BTreeMap;

use lakelatch::Alteration;
use pyo3::prelude::*;

use crate::table::Table;

type Pairs = Vec<(String, String)>;

/// What to add, rename, drop and widen, and the options to set or remove.
#[derive(FromPyObject)]
pub(crate) struct Change(Pairs, Pairs, Vec<String>, Pairs, BTreeMap<String, Option<String>>);

#[pyfunction]
pub(crate) fn alter(
    py: Python<'_>,
    table: &Table,
    change: Change,
    job: Option<String>,
) -> PyResult<(Option<u64>, bool, Vec<String>)> {
    let Change(add, rename, drop, widen, options) = change;
    let change = add.into_iter().fold(Alteration::new(), |it, (column, to)| it.add(column, to));
    let change = rename.into_iter().fold(change, |it, (column, to)| it.rename(column, to));
    let change = widen.into_iter().fold(change, |it, (column, to)| it.widen(column, to));
    let change = options.into_iter().fold(
        drop.into_iter().fold(change, Alteration::drop),
        |it, (key, value)| match value {
            Some(value) => it.option(key, value),
            None => it.unset(key),
        },
    );
    let done = table.call(py, |table| async move {
        match job {
            Some(name) => table.begin(&name).await?.alter(&change).await,
            None => table.alter(&change).await,
        }
    })?;
    Ok((done.snapshot_id, done.replayed, done.enabled))
}

/// The fields of `lakelatch.Description`, which cross as a dictionary.
#[derive(IntoPyObject)]
pub(crate) struct Description {
    location: String,
    format: &'static str,
    columns: Vec<String>,
    primary_key: Vec<String>,
    partition_by: Vec<String>,
    options: BTreeMap<String, String>,
    features: Vec<String>,
    snapshot_id: Option<u64>,
    rows: u64,
    is_row_count_exact: bool,
    partitions: usize,
    files: usize,
    size: u64,
    unwritable: Option<String>,
}

#[pyfunction]
pub(crate) fn describe(py: Python<'_>, table: &Table) -> PyResult<Description> {
    let it = table.call(py, |table| async move { table.describe().await })?;
    Ok(Description {
        location: it.location,
        format: it.format.as_str(),
        columns: it.columns,
        primary_key: it.primary_key,
        partition_by: it.partition_by,
        options: it.options,
        features: it.features,
        snapshot_id: it.snapshot_id,
        rows: it.rows,
        is_row_count_exact: it.is_row_count_exact,
        partitions: it.partitions,
        files: it.files,
        size: it.size,
        unwritable: it.unwritable,
    })
}
