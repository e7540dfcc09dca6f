//! Whether the files of one schema are right under another.

use lakelatch_core::Schema;
use lakelatch_core::types::{DataType, Field, TypeKind};

use super::parts_of;
use crate::codec::primitive::Primitive;

/// Whether a file that was written under `old` is a valid file of a table that has `new`.
pub fn admits(new: &Schema, old: &Schema) -> bool {
    let has_default = |id| {
        let ids = new.capabilities().field_ids.as_ref();
        ids.is_some_and(|ids| ids.initial_defaults.contains_key(&id))
    };
    // A table that another tool has replaced with other columns means no old row to follow.
    let shares_a_column =
        new.fields().iter().any(|new| old.fields().iter().any(|it| it.id == new.id));
    parts_of(new.id()).1 == parts_of(old.id()).1
        && shares_a_column
        && fields_admit(new.fields(), old.fields(), &has_default)
}

fn fields_admit(new: &[Field], old: &[Field], has_default: &dyn Fn(i32) -> bool) -> bool {
    new.iter().all(|new| match old.iter().find(|old| old.id == new.id) {
        Some(old) => type_admits(&new.data_type, &old.data_type, has_default),
        None => new.data_type.nullable || has_default(new.id),
    })
}

fn type_admits(new: &DataType, old: &DataType, has_default: &dyn Fn(i32) -> bool) -> bool {
    (new.nullable || !old.nullable)
        && match (&new.kind, &old.kind) {
            (TypeKind::Row(new), TypeKind::Row(old)) => fields_admit(new, old, has_default),
            (TypeKind::Array(new), TypeKind::Array(old)) => type_admits(new, old, has_default),
            (TypeKind::Map(key, value), TypeKind::Map(old_key, old_value)) => {
                type_admits(key, old_key, has_default) && type_admits(value, old_value, has_default)
            }
            (new, old) => {
                let types = Primitive::of(old).zip(Primitive::of(new));
                types.is_some_and(|(old, new)| old.promotes_to(new, 3))
            }
        }
}
