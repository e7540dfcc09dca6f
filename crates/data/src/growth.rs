//! Which columns a table must gain or widen to take some rows.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType as Arrow, FieldRef};
use lakelatch_core::schema_change::{Reach, joined};
use lakelatch_core::types::{Field, fields_from_arrow};
use lakelatch_core::{KIND_COLUMN, Result, Schema};

use super::lossless_cast::LosslessCast;

/// The columns of `batch` that `schema` lacks or has too narrow, each in the type that it needs.
///
/// A column is too narrow only for a value that does not fit, since data frames hold every integer in
/// 64 bits, or as a float. In a batch without rows, a wider type of the same family counts.
pub fn growth(schema: &Schema, batch: &RecordBatch) -> Result<Vec<Field>> {
    let mut wanted = Vec::new();
    for (given, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        match column_named(schema, given.name()) {
            Some(own) if schema.pin_of(own).is_none() => wanted.extend(widened(own, given, values)),
            None if is_new(schema, given) => {
                wanted.extend(fields_from_arrow(&vec![given.clone()].into())?);
            }
            _ => {}
        }
    }
    Ok(wanted)
}

/// `batch` without the columns that the table lacks and that have no type, since they hold no value.
pub fn without_untyped(schema: &Schema, batch: &RecordBatch) -> RecordBatch {
    let mut batch = batch.clone();
    for at in (0..batch.num_columns()).rev() {
        let given = batch.schema_ref().field(at);
        if *given.data_type() == Arrow::Null && column_named(schema, given.name()).is_none() {
            batch.remove_column(at);
        }
    }
    batch
}

fn column_named<'a>(schema: &'a Schema, name: &str) -> Option<&'a Field> {
    lakelatch_core::schema_change::position(schema.fields(), name).map(|at| &schema.fields()[at])
}

fn is_new(schema: &Schema, given: &FieldRef) -> bool {
    let is_kind =
        !schema.primary_keys().is_empty() && given.name().eq_ignore_ascii_case(KIND_COLUMN);
    !is_kind && *given.data_type() != Arrow::Null && !given.name().starts_with("__index_level_")
}

/// The column in the narrowest type that takes the values, if that is not its own. If there is none,
/// the write will say why.
fn widened(own: &Field, given: &FieldRef, values: &ArrayRef) -> Option<Field> {
    // Data frames give a column without values whatever type they like.
    if !values.is_empty() && values.logical_null_count() == values.len() {
        return None;
    }
    let typed = fields_from_arrow(&vec![given.clone()].into()).ok()?.pop()?;
    let grown =
        [Reach::Family, Reach::Any].map(|reach| joined(&own.data_type, &typed.data_type, reach));
    if grown.iter().flatten().all(|data_type| *data_type == own.data_type) {
        return None;
    }
    if !values.is_empty() && LosslessCast::cast_one(values, given, own).is_ok() {
        return None;
    }
    let mut grown = grown.into_iter().flatten().map(|data_type| Field { data_type, ..own.clone() });
    let fit = grown.find(|field| LosslessCast::cast_one(values, given, field).is_ok())?;
    (fit.data_type != own.data_type).then_some(fit)
}
