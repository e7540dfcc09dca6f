//! The names of columns.

use std::collections::HashMap;

use super::{Field, TypeKind};
use crate::{CodecResult, invalid, quote};

/// The position of the column `name`, which has been given a `role`.
pub fn position(fields: &[Field], role: &str, name: &str) -> CodecResult<usize> {
    fields.iter().position(|field| field.name == name).ok_or_else(|| {
        let names: Vec<_> = fields.iter().take(50).map(|it| quote(&it.name)).collect();
        invalid!("{role} column {} is not among the columns: {}", quote(name), names.join(", "))
    })
}

/// The fields that lead from a column to the one with this `id`, which is the last. Only rows are
/// entered, and no arrays or maps.
pub fn path_to(fields: &[Field], id: i32) -> Option<Vec<&Field>> {
    fields.iter().find_map(|field| match &field.data_type.kind {
        _ if field.id == id => Some(vec![field]),
        TypeKind::Row(inner) => Some([vec![field], path_to(inner, id)?].concat()),
        _ => None,
    })
}

/// Names must differ by more than letter case, which Spark and Hive ignore.
pub fn check_new_names(fields: &[Field]) -> CodecResult<()> {
    if fields.is_empty() {
        return Err(invalid!("a table or a ROW needs at least one column"));
    }
    let mut seen = HashMap::new();
    for (index, field) in fields.iter().enumerate() {
        let name = quote(&field.name);
        if field.name.trim().is_empty() {
            return Err(invalid!("column {} has no name; give it one", index + 1));
        }
        if let Some(first) = seen.insert(field.name.to_lowercase(), &field.name) {
            let first = quote(first);
            return Err(invalid!("columns {first} and {name} have the same name; rename one"));
        }
        for row in field.data_type.rows() {
            check_new_names(row).map_err(|error| error.within(format_args!("inside {name}")))?;
        }
    }
    Ok(())
}
