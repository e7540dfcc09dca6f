//! What the table's metadata says about each file group's values, for skipping file groups.

use arrow::array::{Array, ArrayRef, UInt64Array, new_empty_array};
use arrow::compute::{cast, concat};
use lakelatch_core::schema_change::widens;
use lakelatch_core::types::{Field, TypeKind};
use lakelatch_core::{ColumnStats, Datum, Error, Result, Schema};
use lakelatch_data::failed;

use crate::read::file_group::{FileGroup, Layer};

/// One column's statistics, with a value for each of some file groups. Null means unknown.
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

/// The statistics of some file groups.
#[derive(Clone, Debug)]
pub struct Bounds<'a> {
    schema: &'a Schema,
    file_groups: Vec<&'a FileGroup>,
    /// Whether only the primary key's columns are described.
    is_of_keys: bool,
}

impl<'a> Bounds<'a> {
    pub(crate) fn new(schema: &'a Schema, groups: impl IntoIterator<Item = &'a FileGroup>) -> Self {
        Self { schema, file_groups: groups.into_iter().collect(), is_of_keys: false }
    }

    /// The same, with nothing known of the columns outside the primary key.
    pub(super) fn of_keys(&self) -> Self {
        Self { is_of_keys: true, ..self.clone() }
    }

    /// How many rows each file group has.
    pub fn rows(&self) -> UInt64Array {
        UInt64Array::from_iter_values(self.file_groups.iter().map(|group| group.rows()))
    }

    /// The statistics of a column, by index. A partition column's bounds are its value.
    pub fn statistics(&self, column: usize) -> Result<Statistics> {
        let field = self.schema.fields().get(column);
        let field = field.ok_or_else(|| Error::invalid(format_args!("no column {column}")))?;
        let is_known = !self.is_of_keys || self.schema.primary_keys().contains(&field.name);
        let of = |group| if is_known { of_file_group(group, self.schema, field) } else { None };
        let known = Vec::from_iter(self.file_groups.iter().map(|it| of(it).unwrap_or_default()));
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

fn of_file_group(file_group: &FileGroup, schema: &Schema, field: &Field) -> Option<ColumnStats> {
    let constant = |value: Option<&Datum>| ColumnStats {
        field_id: field.id,
        min: value.cloned(),
        max: value.cloned(),
        null_count: Some(if value.is_some() { 0 } else { file_group.rows() }),
    };
    let layer = file_group.layers.iter().find(|layer| layer.holds(field));
    match (file_group.partition_value(schema, field), layer) {
        (Some(value), _) => Some(constant(value.as_ref())),
        // The file may have been written with another schema than it names, or get a default.
        (None, None) if schema.capabilities().field_ids.is_some() => None,
        (None, None) => Some(constant(None)),
        (None, Some(layer)) => of_layer(layer, field),
    }
}

fn of_layer(Layer { file, written }: &Layer, field: &Field) -> Option<ColumnStats> {
    let (old, kind) =
        (written.fields().iter().find(|old| old.id == field.id)?, &field.data_type.kind);
    let is_widened = old.data_type.kind != *kind;
    if is_widened && !widens(&old.data_type.kind, kind) {
        return None;
    }
    let all = file.details.column_stats(written).ok()?;
    let ColumnStats { field_id, min, max, null_count } =
        all.into_iter().find(|stats| stats.field_id == field.id)?;
    let bound = |bound: Option<Datum>| match kind {
        // Other writers leave NaN out of their bounds, and nothing tells whether they met one.
        TypeKind::Float | TypeKind::Double => None,
        _ if is_widened => {
            let narrow = Datum::to_array(bound.as_ref(), &old.data_type, 1).ok()?;
            Datum::from_array(&cast(&narrow, &field.data_type.to_arrow()).ok()?, 0).ok()?
        }
        _ => bound,
    };
    // The count is of all rows, and nothing tells how many of the deleted ones were null.
    let null_count = match null_count {
        Some(count) if count == file.rows => Some(file.live_rows()),
        count => count.filter(|count| *count == 0 || file.deletes.is_none()),
    };
    Some(ColumnStats { field_id, min: bound(min), max: bound(max), null_count })
}
