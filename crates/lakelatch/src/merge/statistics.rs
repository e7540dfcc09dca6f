//! What manifests say about each unit's values, for skipping units.

use arrow::array::{Array, ArrayRef, UInt64Array, new_empty_array};
use arrow::compute::concat;
use lakelatch_paimon::row::{self, Datum};
use lakelatch_paimon::schema::Schema;
use lakelatch_paimon::types::{Field, TypeKind};

use super::{Base, failed};
use crate::error::{Error, Result};
use crate::read::file_group::{FileGroup, Layer};

/// One column's statistics, with a value for each unit of a [`Base`]. Null means unknown.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Statistics {
    /// No value of the unit is lower. It has the column's type.
    pub min: ArrayRef,
    /// No value of the unit is higher.
    pub max: ArrayRef,
    /// How many of the unit's values are null.
    pub null_counts: UInt64Array,
}

#[derive(Default)]
struct Known {
    min: Option<Datum>,
    max: Option<Datum>,
    null_count: Option<u64>,
}

impl Base {
    /// The statistics of a column, by index. A partition column's bounds are its value.
    pub fn statistics(&self, column: usize) -> Result<Statistics> {
        let schema = &self.0.schema;
        let field = schema.fields().get(column);
        let field = field.ok_or_else(|| Error::invalid(format_args!("no column {column}")))?;
        let known: Vec<_> =
            self.units().iter().map(|unit| of_stack(&unit.file_group, schema, field)).collect();
        let bounds = |of: fn(&Known) -> Option<&Datum>| {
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

fn of_stack(file_group: &FileGroup, schema: &Schema, field: &Field) -> Known {
    let constant = |value: Option<&Datum>| Known {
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

fn of_layer(Layer { entry, written, .. }: &Layer, field: &Field) -> Option<Known> {
    let (file, stats) = (&entry.file, &entry.file.value_stats);
    let covered: Vec<&Field> = match &file.value_stats_columns {
        Some(names) => names.iter().map(|name| written.field(name)).collect::<Option<_>>()?,
        None => written.fields().iter().collect(),
    };
    let is_same = |old: &&Field| old.id == field.id && old.data_type.kind == field.data_type.kind;
    let at = covered.iter().position(is_same)?;
    let counts = stats.null_counts.as_ref().filter(|counts| counts.len() == covered.len())?;
    let null_count = counts[at].and_then(|count| u64::try_from(count).ok());
    let types: Vec<_> = covered.iter().map(|field| field.data_type.clone()).collect();
    let bound = |bytes| match field.data_type.kind {
        // Other writers leave NaN out of their bounds, and nothing tells whether they met one.
        TypeKind::Float | TypeKind::Double => None,
        _ => row::decode(bytes, &types).ok()?.into_iter().nth(at)?,
    };
    Some(Known { min: bound(&stats.min_values), max: bound(&stats.max_values), null_count })
}
