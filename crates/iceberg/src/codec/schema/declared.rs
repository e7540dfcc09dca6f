//! The Arrow types in which columns were declared.
//!
//! Iceberg has UUIDs and bytes of a fixed length, so those need no note. A field has no room for
//! one, so any other declared type is a property of the table.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField};
use lakelatch_core::types::{DECLARED_TYPE_KEY, DeclaredType, Field, fields_from_arrow};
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
            None => properties
                .get(&key(field.id))
                .and_then(|text| DeclaredType::decode_widened(text, &field.data_type)),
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
