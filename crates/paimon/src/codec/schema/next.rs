//! The schema file that follows from a change.

use lakelatch_core::schema_change::{Changed, NEW_FIELD_ID};
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::{CodecResult, Options, quote, unsupported};

use super::features::{VECTORS, fixes_layout};
use super::{SchemaFile, check_columns};

impl SchemaFile {
    /// The next schema, unless Lakelatch could not write to it or old files would be misread.
    pub(crate) fn next(&self, changed: Changed, time_ms: i64) -> CodecResult<Self> {
        let Changed { mut fields, options } = changed;
        check_columns(&fields)?;
        let mut highest_field_id = self.highest_field_id;
        number_new(&mut fields, &mut highest_field_id);
        let next =
            Self { id: self.id + 1, fields, highest_field_id, options, time_ms, ..self.clone() };
        next.check_writable()?;
        Ok(next)
    }

    /// Refuses to set these options, or to remove them, in favour of the schema `next`.
    pub(crate) fn check_option_changes<'a>(
        &self,
        next: &Self,
        keys: impl IntoIterator<Item = &'a String>,
    ) -> CodecResult<()> {
        let mut set = Options::default();
        for key in keys {
            let value = next.options.get(key);
            let differs = match value {
                Some(value) => self.changes_layout(key, value),
                None => fixes_layout(key) && self.options.contains_key(key),
            };
            // Files without vectors are right under them, and a column without values under any rule.
            let is_harmless = (key == VECTORS && next.has_vectors())
                || next.fields.iter().any(|field| {
                    field.id > self.highest_field_id
                        && key.starts_with(&format!("fields.{}.", field.name))
                });
            if differs && !is_harmless {
                return Err(unsupported!(
                    "changing the option {}, which fixes how the table is stored; create a new table \
                     with it, and copy the rows",
                    quote(key)
                ));
            }
            set.extend(value.map(|value| (key.clone(), value.clone())));
        }
        Self { options: set, ..next.clone() }.check_new_options()
    }
}

fn number_new(fields: &mut [Field], highest: &mut i32) {
    fn descend(data_type: &mut DataType, highest: &mut i32) {
        match &mut data_type.kind {
            TypeKind::Array(element) => descend(element, highest),
            TypeKind::Map(key, value) => {
                [key, value].into_iter().for_each(|it| descend(it, highest))
            }
            TypeKind::Row(fields) => number_new(fields, highest),
            _ => {}
        }
    }
    for field in fields {
        if field.id == NEW_FIELD_ID {
            *highest = highest.saturating_add(1);
            field.id = *highest;
        }
        descend(&mut field.data_type, highest);
    }
}
