//! The Arrow types in which Parquet's writers take the columns of a table with [`FieldIds`].

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, TimeUnit};
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::{FieldIds, FixedBytes};
use parquet::errors::{ParquetError, Result};

/// Its type is the canonical one unless it holds a time or fixed bytes, so most need no conversion.
pub(super) fn stored_field(field: &Field, ids: &FieldIds) -> Result<ArrowField> {
    Ok(field.to_arrow().with_data_type(stored_type(&field.data_type, field.id, ids)?))
}

fn stored_type(data_type: &DataType, id: i32, ids: &FieldIds) -> Result<Arrow> {
    let child = |name: &str, of: &DataType, id| -> Result<_> {
        Ok(ArrowField::new(name, stored_type(of, id, ids)?, of.nullable))
    };
    Ok(match &data_type.kind {
        TypeKind::Array(element) => {
            Arrow::List(Arc::new(child("element", element, element_id(ids, id)?)?))
        }
        TypeKind::Map(key, value) => {
            let (key_id, value_id) = entry_ids(ids, id)?;
            let key = child("key", key, key_id)?.with_nullable(false);
            let pair = vec![key, child("value", value, value_id)?];
            Arrow::Map(Arc::new(ArrowField::new_struct("key_value", pair, false)), false)
        }
        TypeKind::Row(fields) => {
            Arrow::Struct(fields.iter().map(|it| stored_field(it, ids)).collect::<Result<_>>()?)
        }
        TypeKind::Time(_) => Arrow::Time64(TimeUnit::Microsecond),
        kind @ TypeKind::Timestamp { precision: ..=3, .. } => {
            return Err(refusal(format!("field {id} is a {kind}, and must have microseconds")));
        }
        _ => match (data_type.to_arrow(), ids.fixed.get(&id)) {
            (Arrow::Binary, Some(fixed)) => Arrow::FixedSizeBinary(length(*fixed)?),
            (canonical, _) => canonical,
        },
    })
}

pub(super) fn element_id(ids: &FieldIds, array: i32) -> Result<i32> {
    let id = ids.elements.get(&array).copied();
    id.ok_or_else(|| refusal(format!("the table has no id for the elements of field {array}")))
}

pub(super) fn entry_ids(ids: &FieldIds, map: i32) -> Result<(i32, i32)> {
    let pair = ids.entries.get(&map).copied();
    pair.ok_or_else(|| refusal(format!("the table has no ids for the entries of field {map}")))
}

pub(super) fn length(fixed: FixedBytes) -> Result<i32> {
    let FixedBytes::Length(length) = fixed else { return Ok(16) };
    let valid = i32::try_from(length).ok().filter(|it| *it > 0);
    valid.ok_or_else(|| refusal(format!("bytes cannot have the fixed length {length}")))
}

fn refusal(cause: String) -> ParquetError {
    ParquetError::General(cause)
}
