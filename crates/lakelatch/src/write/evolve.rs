//! Growing a table's columns to fit the rows that are written to it.

use arrow::array::RecordBatch;
use lakelatch_core::schema_change::{Mark, widens_float};
use lakelatch_core::types::{Field, display_fields, fields_from_arrow};
use lakelatch_core::{Error, ErrorKind, KIND_COLUMN, Result, Schema, SchemaChange};
use lakelatch_data::{LosslessCast, growth, without_untyped};

use crate::table::Table;

impl Table {
    /// Adds the columns and fields of `rows` that it lacks, and widens those that are too narrow.
    /// Returns whether any were. Nothing changes if the rows would still not fit.
    ///
    /// It is what [`WriterOptions::evolve`](crate::WriterOptions::evolve) does before each batch.
    pub async fn evolve(&self, rows: &RecordBatch) -> Result<bool> {
        let schemas = &self.driver().table.schemas;
        if growth(&schemas.current(), rows)?.is_empty() {
            return Ok(false);
        }
        self.check_writable().await?;
        let schema = schemas.current();
        let admit = growth(&schema, rows)?;
        if !admit.is_empty() {
            rehearse(&schema, &admit, rows)?;
            self.grow(admit).await?;
        }
        Ok(true)
    }

    /// Admits these columns, and returns whether that changed any.
    async fn grow(&self, admit: Vec<Field>) -> Result<bool> {
        let mut change = SchemaChange { admit, ..SchemaChange::default() };
        let before = self.driver().table.schemas.current();
        let Some(changed) = change.apply(&before, 0)? else { return Ok(false) };
        if widens_float(&changed.fields, before.fields()) {
            let id = format!("{:032x}", self.driver().environment.random()?);
            change.mark = Some(Mark { id, digest: change.digest(), is_named: false });
        }
        self.change_schema(change).await?;
        Ok(true)
    }
}

/// Like [`Table::evolve`], by types alone: each of these columns is added, or is widened until it
/// holds every value of the given type. A type that clashes is an error.
pub async fn admit(table: &Table, columns: &arrow::datatypes::Schema) -> Result<bool> {
    if columns.fields().is_empty() {
        return Ok(false);
    }
    table.check_writable().await?;
    table.grow(fields_from_arrow(columns.fields())?).await
}

/// Fails unless `rows` would fit once the table has admitted these columns.
fn rehearse(schema: &Schema, admit: &[Field], rows: &RecordBatch) -> Result<()> {
    let change = SchemaChange { admit: admit.to_vec(), ..SchemaChange::default() };
    let mut fields =
        change.apply(schema, 0)?.map_or_else(|| schema.fields().into(), |it| it.fields);
    // A column may be generated, or be absent from a row that deletes.
    fields.iter_mut().for_each(|field| field.data_type.nullable = true);
    let mut rows = without_untyped(schema, rows);
    let is_kind =
        |name: &str| !schema.primary_keys().is_empty() && name.eq_ignore_ascii_case(KIND_COLUMN);
    if let Some(at) = rows.schema_ref().fields().iter().position(|field| is_kind(field.name())) {
        rows.remove_column(at);
    }
    LosslessCast::new(&fields).cast(&rows).map(drop)
}

/// The `refusal` of some rows, which suggests evolving if that would make them fit.
pub(crate) fn suggest(refusal: Error, schema: &Schema, rows: &RecordBatch) -> Error {
    if refusal.kind() != ErrorKind::InvalidInput {
        return refusal;
    }
    let admit = growth(schema, rows).unwrap_or_default();
    let is_blamed =
        |field: &Field| refusal.to_string().contains(&format!("column \"{}", field.name));
    match rehearse(schema, &admit, rows) {
        Ok(()) if admit.iter().any(is_blamed) => refusal.noting(format_args!(
            "With `evolve`, the write would give the table {}",
            display_fields(&admit)
        )),
        _ => refusal,
    }
}
