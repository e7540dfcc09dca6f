//! The protocol and the metadata that follow from a change.
//!
//! The stored JSON is edited, not written anew, so that all which other tools keep in it stays.

use lakelatch_core::schema_change::{ALTERATIONS_OPTION, Changed};
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::{CodecResult, Schema, SchemaChange, unsupported};
use serde_json::{Value, json};

use super::types::{Findings, MAPPING_ID, PHYSICAL_NAME, TYPE_CHANGES, damaged};
use super::{check_option, describe};
use crate::codec::action::{Metadata, Protocol};
use crate::codec::features::{self, MAPPING_MODE, MappingMode, TYPE_WIDENING_ON};
use crate::codec::quote;

const HIGHEST_ID: &str = "delta.columnMapping.maxColumnId";

/// A table whose `stored` schema is changed. Under column mapping, the data files call a new column
/// by a name made from `uuid`, which no dropped one has had.
pub fn next(
    (protocol, metadata): (&Protocol, &Metadata),
    stored: &Schema,
    (change, changed): (&SchemaChange, &Changed),
    uuid: u128,
) -> CodecResult<(Protocol, Metadata)> {
    let mut next = with_options(metadata, stored, change, changed)?;
    let mut columns: Value =
        serde_json::from_str(&metadata.schema_string).map_err(|cause| damaged(quote(cause)))?;
    let was_mapped = features::mapping_mode(protocol, metadata)? != MappingMode::None;
    if was_mapped && next.property(MAPPING_MODE) != metadata.property(MAPPING_MODE) {
        return Err(unsupported!(
            "changing {MAPPING_MODE:?} once it is on, which data files rely on"
        ));
    }
    if !was_mapped {
        let mode = next.property(MAPPING_MODE).unwrap_or("none");
        if mode == "id" {
            return Err(unsupported!("the mode \"id\" for files that exist; set it to \"name\""));
        }
        if mode == "name" || !change.drop.is_empty() || !change.rename.is_empty() {
            set(&mut next, MAPPING_MODE, "name");
            map(&mut columns, &mut next, &mut |name| name.into());
        }
    }
    let mut editor = Editor::default();
    editor.edit_row(&mut columns, stored.fields(), &changed.fields)?;
    if editor.has_widened {
        set(&mut next, TYPE_WIDENING_ON, "true");
    }
    if next.property(MAPPING_MODE).is_some_and(|mode| !mode.eq_ignore_ascii_case("none")) {
        let mut count = uuid;
        map(&mut columns, &mut next, &mut |_| {
            count = count.wrapping_add(1);
            format!("col-{}", lakelatch_format::spell_uuid(lakelatch_protocol::Uuid(count)))
        });
    }
    next.schema_string = columns.to_string();
    if next.partition_columns.len() == changed.fields.len() {
        return Err(super::only_partitions());
    }
    let protocol = protocol.repaired().fit_for(&next, editor.findings.has_local_timestamp);
    describe(&protocol, &next)?.check_writable()?;
    Ok((protocol, next))
}

fn with_options(
    metadata: &Metadata,
    stored: &Schema,
    change: &SchemaChange,
    changed: &Changed,
) -> CodecResult<Metadata> {
    let mut next = metadata.clone();
    let gone = stored.options().keys().filter(|key| !changed.options.contains_key(*key));
    for key in gone.chain(change.options.keys()) {
        // Such as those of a coordinator, or of constraints.
        if !changed.options.contains_key(key) && key.starts_with("delta.") {
            super::check_known(&changed.fields, key)?;
        }
        next.configuration.remove(key);
    }
    for (key, value) in changed.options.iter() {
        if stored.options().get(key) != Some(value) && key != ALTERATIONS_OPTION {
            check_option(&changed.fields, key, value)?;
        }
        set(&mut next, key, value);
    }
    Ok(next)
}

fn set(metadata: &mut Metadata, key: &str, value: &str) {
    metadata.configuration.insert(key.into(), Some(value.into()));
}

/// Gives each field that lacks them an id, and the name in data files that `stored_name` chooses.
pub(super) fn map(
    columns: &mut Value,
    metadata: &mut Metadata,
    stored_name: &mut dyn FnMut(&str) -> String,
) {
    fn visit(data_type: &mut Value, on_field: &mut dyn FnMut(&mut Value)) {
        for key in ["elementType", "keyType", "valueType"] {
            data_type.get_mut(key).into_iter().for_each(|inner| visit(inner, on_field));
        }
        for field in data_type.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten()
        {
            on_field(field);
            visit(&mut field["type"], on_field);
        }
    }
    let mut highest: i64 =
        metadata.property(HIGHEST_ID).and_then(|it| it.parse().ok()).unwrap_or(0);
    visit(columns, &mut |field| {
        highest = highest.max(field["metadata"][MAPPING_ID].as_i64().unwrap_or(0));
    });
    visit(columns, &mut |field| {
        if field["metadata"].get(PHYSICAL_NAME).is_none() {
            highest = highest.saturating_add(1);
            let name = stored_name(field["name"].as_str().unwrap_or_default());
            let notes = notes_of(field);
            (notes[PHYSICAL_NAME], notes[MAPPING_ID]) = (name.into(), highest.into());
        }
    });
    set(metadata, HIGHEST_ID, &highest.to_string());
}

/// The metadata of a field, as an object.
fn notes_of(field: &mut Value) -> &mut Value {
    if !field["metadata"].is_object() {
        field["metadata"] = json!({});
    }
    &mut field["metadata"]
}

#[derive(Default)]
struct Editor {
    findings: Findings,
    has_widened: bool,
}

impl Editor {
    /// Makes the JSON of a struct with the fields `old` that of one with the fields `new`.
    fn edit_row(&mut self, row: &mut Value, old: &[Field], new: &[Field]) -> CodecResult<()> {
        let mut fields = Vec::new();
        for field in new {
            let Some(at) = old.iter().position(|old| old.id == field.id) else {
                let mut alone = self.findings.encode_fields(std::slice::from_ref(field))?;
                fields.push(alone["fields"][0].take());
                continue;
            };
            let (mut stored, mut changes) = (row["fields"][at].take(), Vec::new());
            stored["name"] = field.name.as_str().into();
            let types = (&old[at].data_type, &field.data_type);
            self.edit(&mut stored["type"], types, (&field.name, &[]), &mut changes)?;
            if !changes.is_empty() {
                let earlier = stored["metadata"][TYPE_CHANGES].as_array().cloned();
                notes_of(&mut stored)[TYPE_CHANGES] =
                    [earlier.unwrap_or_default(), changes].concat().into();
                self.has_widened = true;
            }
            fields.push(stored);
        }
        row["fields"] = fields.into();
        Ok(())
    }

    /// The same for the type that lies at some `steps` inside a `column`. Widenings join `changes`.
    fn edit(
        &mut self,
        stored: &mut Value,
        (old, new): (&DataType, &DataType),
        (column, steps): (&str, &[&str]),
        changes: &mut Vec<Value>,
    ) -> CodecResult<()> {
        let (key, step, inner) = match (&old.kind, &new.kind) {
            (old, new) if old == new => return Ok(()),
            (TypeKind::Row(old), TypeKind::Row(new)) => return self.edit_row(stored, old, new),
            (TypeKind::Array(old), TypeKind::Array(new)) => ("elementType", "element", (old, new)),
            (TypeKind::Map(_, old), TypeKind::Map(_, new)) => ("valueType", "value", (old, new)),
            (_, new) => {
                let wider = self.findings.encode(new, column)?;
                let mut change = json!({"fromType": stored, "toType": wider});
                if !steps.is_empty() {
                    change["fieldPath"] = steps.join(".").into();
                }
                changes.push(change);
                *stored = wider;
                return Ok(());
            }
        };
        let steps = [steps, &[step]].concat();
        self.edit(&mut stored[key], (inner.0, inner.1), (column, &steps), changes)
    }
}
