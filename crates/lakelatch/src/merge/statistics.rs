//! What the table's metadata says about each file group's values, for skipping file groups.

use arrow::array::{Array, ArrayRef, UInt64Array, new_empty_array};
use arrow::compute::concat;
use lakelatch_core::types::{Field, TypeKind};
use lakelatch_core::{ColumnStats, Datum, Error, Result, Schema};
use lakelatch_data::failed;

use super::Base;
use crate::read::file_group::{FileGroup, Layer};

/// One column's statistics, with a value for each file group of a [`Base`]. Null means unknown.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Statistics {
    /// No value of the file group is lower. It has the column's type.
    pub min: ArrayRef,
    /// No value of the file group is higher.
    pub max: ArrayRef,
    /// How many of the file group's values are null.
    pub null_counts: UInt64Array,
}

impl Base {
    /// The statistics of a column, by index. A partition column's bounds are its value.
    pub fn statistics(&self, column: usize) -> Result<Statistics> {
        let schema = &self.0.schema;
        let field = schema.fields().get(column);
        let field = field.ok_or_else(|| Error::invalid(format_args!("no column {column}")))?;
        let known: Vec<_> = self
            .file_groups()
            .iter()
            .map(|file_group| of_file_group(&file_group.files, schema, field))
            .collect();
        let bounds = |of: fn(&ColumnStats) -> Option<&Datum>| {
            let mut values = vec![new_empty_array(&field.data_type.to_arrow())];
            for known in &known {
                let value = |datum| Datum::to_array(datum, &field.data_type, 1);
                values.push(value(of(known)).or_else(|_| value(None))?);
            }
            concat(&values.iter().map(|it| it as &dyn Array).collect::<Vec<_>>()).map_err(failed)
        };
        Ok(Statistics {
            min: bounds(|known| known.min.as_ref())?,
            max: bounds(|known| known.max.as_ref())?,
            null_counts: known.iter().map(|known| known.null_count).collect(),
        })
    }
}

fn of_file_group(file_group: &FileGroup, schema: &Schema, field: &Field) -> ColumnStats {
    let constant = |value: Option<&Datum>| ColumnStats {
        field_id: field.id,
        min: value.cloned(),
        max: value.cloned(),
        null_count: Some(if value.is_some() { 0 } else { file_group.rows() }),
    };
    let layer = file_group.layers.iter().find(|layer| layer.holds(field));
    match (file_group.partition_value(schema, field), layer) {
        (Some(value), _) => constant(value),
        (None, None) => constant(None),
        (None, Some(layer)) => of_layer(layer, field).unwrap_or_default(),
    }
}

fn of_layer(Layer { file, written }: &Layer, field: &Field) -> Option<ColumnStats> {
    let kind = &field.data_type.kind;
    written.fields().iter().find(|old| old.id == field.id && old.data_type.kind == *kind)?;
    let all = file.details.column_stats(written).ok()?;
    let stats = all.into_iter().find(|stats| stats.field_id == field.id)?;
    Some(match kind {
        // Other writers leave NaN out of their bounds, and nothing tells whether they met one.
        TypeKind::Float | TypeKind::Double => ColumnStats { min: None, max: None, ..stats },
        _ => stats,
    })
}
