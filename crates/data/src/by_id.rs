//! Reads a file by field id alone, into the table's present types. See [`FieldIds`].

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::datatypes::{DataType as Arrow, Fields, TimeUnit};
use lakelatch_core::types::{DataType, Field, TypeKind, path_to};
use lakelatch_core::{Datum, FieldIds};

use super::convert::{CastError, exactly, masked};
use super::evolve::{Positions, Unreadable, stored_scalar};
use super::lists::Lists;

/// Finds the fields of one file.
pub(super) struct IdLookup {
    table: Arc<FieldIds>,
    /// The values that the file's partition gives.
    identity_values: BTreeMap<i32, Option<Datum>>,
    /// Whether a field that the file lacks is damage, as it is in a delete file.
    needs_all: bool,
    /// Whether the file has no ids, so that the name mapping stands in for them.
    is_by_name: bool,
}

impl IdLookup {
    pub(super) fn new(table: Arc<FieldIds>, identity_values: Vec<(i32, Option<Datum>)>) -> Self {
        let identity_values = identity_values.into_iter().collect();
        Self { table, identity_values, needs_all: false, is_by_name: false }
    }

    /// For a file that must hold each field that is asked for.
    pub(super) fn strict(table: Arc<FieldIds>) -> Self {
        Self { needs_all: true, ..Self::new(table, Vec::new()) }
    }

    /// Looks at the file's columns, and returns the positions of those that are `wanted`.
    pub(super) fn open(&mut self, stored: &Fields, wanted: &[Field]) -> Result<Vec<usize>, String> {
        let positions = Positions::new(stored);
        self.is_by_name = !positions.has_ids();
        if self.is_by_name && self.table.names.is_none() && !wanted.is_empty() {
            return Err("it has no field ids, and the table has no name mapping; give the table \
                        one with the tool that added the file"
                .into());
        }
        Ok(wanted.iter().filter_map(|field| self.position(&positions, field.id)).collect())
    }

    /// The values of `wanted` among the columns of a file, or the fields of one of its structs.
    pub(super) fn values(
        &self,
        parent: &StructArray,
        positions: &Positions<'_>,
        wanted: &Field,
    ) -> Result<ArrayRef, Unreadable> {
        match self.position(positions, wanted.id) {
            Some(at) => self.column(&masked(parent.column(at), parent.nulls())?, &wanted.data_type),
            None if self.needs_all => {
                Err(CastError::of_type(format!("the file lacks the field {}", wanted.id)).into())
            }
            None => self.absent(wanted, parent.len()),
        }
    }

    fn position(&self, positions: &Positions<'_>, id: i32) -> Option<usize> {
        match self.is_by_name {
            false => positions.of_id(id),
            // A partition's value comes before the name mapping.
            true if self.identity_values.contains_key(&id) => None,
            true => {
                self.table.names.as_ref()?.get(&id)?.iter().find_map(|it| positions.of_name(it))
            }
        }
    }

    fn absent(&self, wanted: &Field, count: usize) -> Result<ArrayRef, Unreadable> {
        let data_type = &wanted.data_type;
        if let TypeKind::Row(fields) = &data_type.kind {
            let mut known = self.identity_values.iter();
            if known.any(|(id, value)| value.is_some() && path_to(fields, *id).is_some()) {
                return self.row(&StructArray::new_empty_fields(count, None), fields);
            }
        }
        let value = match self.identity_values.get(&wanted.id) {
            Some(value) => value.as_ref(),
            None => self.table.initial_defaults.get(&wanted.id),
        };
        let value = value.map(|value| converted(value, &data_type.kind));
        Datum::to_array(value.as_ref(), data_type, count)
            .map_err(|cause| CastError::of_type(cause.to_string()).into())
    }

    fn row(&self, stored: &StructArray, fields: &[Field]) -> Result<ArrayRef, Unreadable> {
        let positions = Positions::new(stored.fields());
        if !self.is_by_name && !positions.has_ids() && stored.num_columns() > 0 {
            let cause = "the file has ids for its columns, but none for the fields inside this one; \
                         rewrite the file with the tool that wrote it";
            return Err(Unreadable::Unsupported(cause.into()));
        }
        let children = fields.iter().map(|wanted| self.values(stored, &positions, wanted));
        let (children, nulls) = (children.collect::<Result<_, _>>()?, stored.nulls().cloned());
        let targets = fields.iter().map(Field::to_arrow).collect();
        let rows = StructArray::try_new_with_length(targets, children, nulls, stored.len());
        Ok(Arc::new(rows.map_err(CastError::from)?))
    }

    fn column(&self, array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, Unreadable> {
        let target = data_type.to_arrow();
        if array.logical_null_count() == array.len() {
            return Ok(new_null_array(&target, array.len()));
        }
        match &data_type.kind {
            TypeKind::Row(fields) => {
                let misfit = || CastError::of_arrow_type(array.data_type());
                self.row(array.as_struct_opt().ok_or_else(misfit)?, fields)
            }
            TypeKind::Array(element) => {
                let lists = Lists::of(array)?;
                Ok(lists.rebuild(&target, vec![self.column(&lists.values, element)?])?)
            }
            TypeKind::Map(key, value) => {
                let lists = Lists::of(array)?;
                let (keys, values) = lists.pairs()?;
                let pair = vec![self.column(keys, key)?, self.column(values, value)?];
                Ok(lists.rebuild(&target, pair)?)
            }
            TypeKind::Time(_) if matches!(array.data_type(), Arrow::Time64(_)) => {
                exactly(array, &target).map_err(|CastError { cause, .. }| {
                    Unreadable::Unsupported(format!(
                        "{cause}, since a TIME holds only milliseconds here; leave the column \
                         out, or round such values with the tool that wrote them"
                    ))
                })
            }
            _ => stored_scalar(array, data_type),
        }
    }
}

/// A value in the type to which its field has been widened since, or which an old snapshot still
/// gives it. One that would change stays as it is, and is refused.
fn converted(value: &Datum, kind: &TypeKind) -> Datum {
    match (value, kind) {
        (Datum::Int(value), TypeKind::BigInt) => Datum::BigInt((*value).into()),
        (Datum::Float(value), TypeKind::Double) => Datum::Double((*value).into()),
        (Datum::BigInt(long), TypeKind::Int) => {
            i32::try_from(*long).map_or(value.clone(), Datum::Int)
        }
        (Datum::Double(wide), TypeKind::Float)
            if wide.is_nan() || f64::from(*wide as f32) == *wide =>
        {
            Datum::Float(*wide as f32)
        }
        (Datum::Date(days), TypeKind::Timestamp { .. }) => {
            Datum::timestamp(i64::from(*days) * 86_400, TimeUnit::Second)
        }
        _ => value.clone(),
    }
}
