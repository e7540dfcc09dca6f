//! The Arrow types in which columns were declared.
//!
//! Iceberg has UUIDs and bytes of a fixed length, so those need no note. A field has no room for
//! one, so any other declared type is a property of the table.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField};
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::root_as_schema;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lakelatch_core::types::{
    DECLARED_TYPE_KEY, DataType, DeclaredType, Field, TypeKind, fields_from_arrow,
};
use lakelatch_core::{FieldIds, FixedBytes};

use crate::codec::primitive::Primitive;

const UUID: &str = "arrow.uuid";

/// The property that would hold the declared type of the column with this id.
fn key(id: i32) -> String {
    format!("{DECLARED_TYPE_KEY}.{id}")
}

/// The type of Iceberg's that is a column's declared one, if there is such.
pub(super) fn native(field: &Field) -> Option<Primitive> {
    let declared = field.declared.as_ref()?.field();
    match (declared.data_type(), declared.extension_type_name()) {
        (Arrow::FixedSizeBinary(16), Some(UUID)) => Some(Primitive::Uuid),
        (Arrow::FixedSizeBinary(length @ 1..), None) => {
            Some(Primitive::Fixed(length.cast_unsigned()))
        }
        _ => None,
    }
}

/// The property that a new column with this id needs, if any.
pub(crate) fn declaration(id: i32, field: &Field) -> Option<(String, String)> {
    let declared = field.declared.as_ref().filter(|_| native(field).is_none())?;
    Some((key(id), declared.text().into()))
}

/// Gives each column its declared type.
pub(super) fn attach(fields: &mut [Field], ids: &FieldIds, properties: &BTreeMap<String, String>) {
    for field in fields {
        field.declared = match ids.fixed.get(&field.id) {
            Some(fixed) => of_fixed(*fixed),
            None => properties.get(&key(field.id)).and_then(|text| decode(text, &field.data_type)),
        };
    }
}

fn of_fixed(fixed: FixedBytes) -> Option<DeclaredType> {
    let bytes = |length| ArrowField::new("", Arrow::FixedSizeBinary(length), true);
    let field = match fixed {
        FixedBytes::Uuid => bytes(16).with_metadata([("ARROW:extension:name", UUID)]),
        FixedBytes::Length(length) => bytes(length.try_into().ok()?),
    };
    fields_from_arrow(&vec![field].into()).ok()?.pop()?.declared
}

/// There is none if another tool has changed the column so that it no longer holds the type.
fn decode(text: &str, stored: &DataType) -> Option<DeclaredType> {
    let bytes = STANDARD.decode(text).ok()?;
    let schema = try_fb_to_schema(root_as_schema(&bytes).ok()?).ok()?;
    let own = DataType::from_arrow(schema.fields().first()?.data_type(), stored.nullable).ok()?;
    is_stored_as(&own, stored).then(|| DeclaredType::decode(text, &own))?
}

/// Whether `stored` is what a column of the type `own` is created with, such as an `int` for 8 bits.
fn is_stored_as(own: &DataType, stored: &DataType) -> bool {
    own.nullable == stored.nullable
        && match (&own.kind, &stored.kind) {
            (TypeKind::Array(own), TypeKind::Array(stored)) => is_stored_as(own, stored),
            (TypeKind::Map(own_key, own), TypeKind::Map(key, stored)) => {
                is_stored_as(own_key, key) && is_stored_as(own, stored)
            }
            (TypeKind::Row(own), TypeKind::Row(stored)) => {
                own.len() == stored.len()
                    && own.iter().zip(stored).all(|(own, stored)| {
                        own.name == stored.name && is_stored_as(&own.data_type, &stored.data_type)
                    })
            }
            (TypeKind::Timestamp { zoned, .. }, TypeKind::Timestamp { zoned: same, .. }) => {
                zoned == same
            }
            (own, stored) => Primitive::of(own).is_some_and(|own| own.kind() == *stored),
        }
}
