//! `--evolve`: growing a table's columns for some files, before any of them is written.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use lakelatch::internal::{self, text_schema};
use lakelatch::{ErrorKind, Table};

use super::find_column;
use crate::console;
use crate::failure::Result;
use crate::input::{self, InputOptions, Source};

/// Only the columns for which `is_written` holds count. With `is_by_type`, the types of Parquet
/// files widen columns too, since their values will be cast before any writer sees them.
pub(super) async fn grow(
    table: &Table,
    files: &[Source],
    options: &InputOptions,
    is_written: impl Fn(&str) -> bool,
    is_by_type: bool,
) -> Result<()> {
    table.refresh().await?;
    let (before, progress) = (table.columns(), console::progress("Finding types", files));
    let growth = input::growth(files, options, &text_schema(&table.schema()), &progress)?;
    drop(progress);
    let written = |schema: Schema| {
        Schema::new(Vec::from_iter(
            schema.fields().iter().filter(|it| is_written(it.name())).cloned(),
        ))
    };
    let needed = written(growth.needed);
    match internal::admit(table, &needed).await {
        Err(error) if options.skips_bad_rows && error.kind() == ErrorKind::Unsupported => {
            admit_each(table, &needed).await?
        }
        admitted => admitted.map(drop)?,
    }
    if is_by_type {
        table.evolve(&RecordBatch::new_empty(written(growth.declared).into())).await?;
    }
    if table.columns() != before {
        console::notes([format!("the table now has the columns {}", table.columns())]);
    }
    Ok(())
}

/// Passes over the columns that the table cannot widen. The rows that need it are then bad.
async fn admit_each(table: &Table, needed: &Schema) -> Result<()> {
    for field in needed.fields() {
        let is_known = find_column(&table.schema(), field.name()).is_some();
        match internal::admit(table, &Schema::new([field.clone()])).await {
            Err(error) if is_known && error.kind() == ErrorKind::Unsupported => {
                console::notes([error.to_string()])
            }
            admitted => admitted.map(drop)?,
        }
    }
    Ok(())
}
