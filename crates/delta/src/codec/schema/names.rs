//! Column names and shapes that one of Delta's tools allows and another does not.

use lakelatch_core::types::Field;
use lakelatch_core::{CodecError, CodecResult};

use crate::codec::quote;

/// Without column mapping, Spark makes no change to the metadata of a table with these in a name.
const REFUSED_BY_SPARK: &str = " ,;{}()\n\t=";

/// A warning for a new table whose column names will hinder Spark.
pub fn spark_warning(fields: &[Field]) -> Option<String> {
    let field = find(fields, &|field| field.name.contains(|it| REFUSED_BY_SPARK.contains(it)))?;
    Some(format!(
        "Spark can read this Delta table and append to it, but will refuse to change its columns or \
         properties, because of the column name {}; if Spark is to manage the table, create it with \
         names that have no spaces, tabs, line breaks or any of ,;{{}}()=",
        quote(&field.name)
    ))
}

/// Refuses the stored columns that are valid in Delta and cannot be described here.
pub(super) fn check_stored(fields: &[Field]) -> CodecResult<()> {
    let is_empty = |field: &Field| field.data_type.rows().into_iter().any(|row| row.is_empty());
    let what = if fields.is_empty() {
        "a version of a Delta table that has no columns".into()
    } else if let Some(field) = find(fields, &is_empty) {
        format!("a struct without fields (column {})", quote(&field.name))
    } else if find(fields, &|field| field.name.trim().is_empty()).is_some() {
        "a column whose name is blank".into()
    } else {
        return Ok(());
    };
    Err(CodecError::Unsupported(what))
}

/// The first field at any depth for which `is_wanted` holds.
fn find<'a>(fields: &'a [Field], is_wanted: &dyn Fn(&Field) -> bool) -> Option<&'a Field> {
    fields.iter().find_map(|field| match is_wanted(field) {
        true => Some(field),
        false => field.data_type.rows().into_iter().find_map(|row| find(row, is_wanted)),
    })
}
