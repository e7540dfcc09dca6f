//! The names of columns.

use std::collections::HashMap;

use super::Field;
use crate::{CodecResult, invalid, quote};

/// The position of the column `name`, which has been given a `role`.
pub fn position(fields: &[Field], role: &str, name: &str) -> CodecResult<usize> {
    fields.iter().position(|field| field.name == name).ok_or_else(|| {
        let names: Vec<_> = fields.iter().take(50).map(|it| quote(&it.name)).collect();
        invalid!("{role} column {} is not among the columns: {}", quote(name), names.join(", "))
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
