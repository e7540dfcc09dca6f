//! Whether the files of one schema are right under another.

use lakelatch_core::Schema;
use lakelatch_core::schema_change::widens;
use lakelatch_core::types::{DataType, Field, TypeKind};

use crate::codec::features::TYPE_WIDENING;

/// Whether a file that was written under `old` is a valid file of a table that has `new`.
pub fn admits(new: &Schema, old: &Schema) -> bool {
    let (has, had) = (new.capabilities(), old.capabilities());
    let mut stored = old.fields().iter().filter(|it| !old.partition_keys().contains(&it.name));
    let rules = Rules {
        // Another tool that replaces a table also drops its columns, but means no old row to follow.
        is_altered: new.alterations().len() > old.alterations().len()
            && stored.any(|old| new.fields().iter().any(|new| is_same(new, old))),
        widens: has.reader_features.iter().any(|it| TYPE_WIDENING.contains(&it.as_str())),
    };
    new.partition_keys() == old.partition_keys()
        && rules.fields_admit(new.fields(), old.fields())
        && has.rules.iter().all(|rule| had.rules.contains(rule))
}

struct Rules {
    /// Whether Lakelatch has dropped or renamed any columns that are gone.
    is_altered: bool,
    /// Whether readers take a narrower type in a file.
    widens: bool,
}

fn is_same(new: &Field, old: &Field) -> bool {
    new.stored_name() == old.stored_name()
        && (!new.is_found_by_id() || new.stored_id() == old.stored_id())
}

impl Rules {
    fn fields_admit(&self, new: &[Field], old: &[Field]) -> bool {
        // Whoever wrote under a name that has passed to another column may have meant that one.
        let is_kept = |old: &Field| {
            new.iter().any(|new| is_same(new, old))
                && new.iter().all(|new| new.name != old.name || is_same(new, old))
        };
        let is_mapped = new.iter().all(|field| field.mapping.is_some());
        ((self.is_altered && is_mapped) || old.iter().all(is_kept))
            && new.iter().all(|new| {
                old.iter().find(|old| is_same(new, old)).map_or(new.data_type.nullable, |old| {
                    self.type_admits(&new.data_type, &old.data_type)
                })
            })
    }

    fn type_admits(&self, new: &DataType, old: &DataType) -> bool {
        (new.nullable || !old.nullable)
            && match (&new.kind, &old.kind) {
                (TypeKind::Row(new), TypeKind::Row(old)) => self.fields_admit(new, old),
                (TypeKind::Array(new), TypeKind::Array(old)) => self.type_admits(new, old),
                (TypeKind::Map(key, value), TypeKind::Map(old_key, old_value)) => {
                    self.type_admits(key, old_key) && self.type_admits(value, old_value)
                }
                (new, old) => new == old || (self.widens && widens(old, new)),
            }
    }
}
