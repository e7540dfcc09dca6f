//! The updates that carry out a change of columns and options.
//!
//! The stored JSON is edited, not written anew, so that all which other tools keep in it stays.

use std::collections::{BTreeMap, BTreeSet};

use lakelatch_core::schema_change::{ALTERATIONS_OPTION, Changed};
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::{CodecResult, Options, Schema, corrupt, invalid, quote, unsupported};
use serde_json::Value;

use super::new_types::NewTypes;
use super::options::{FORMAT_VERSION, check_option};
use super::{NAME_MAPPING, declared, describe, name_mapping};
use crate::codec::metadata::{Metadata, StoredSchema};
use crate::codec::summary;
use crate::codec::update::{LAST_ADDED, Update};

/// What makes a table's current schema the `changed` one. There is nothing if it is that already.
///
/// New fields are numbered after the table's last, so the commit must require that id too.
pub fn next(metadata: &Metadata, changed: &Changed) -> CodecResult<Vec<Update>> {
    let stored = describe(metadata, metadata.current_schema_id, &Options::default())?;
    stored.check_writable()?;
    let before = metadata.schema(metadata.current_schema_id)?;
    let mut editor = Editor {
        types: NewTypes {
            format_version: metadata.format_version,
            last_id: metadata.last_column_id,
        },
        dropped: Vec::new(),
    };
    let mut after = before.clone();
    editor.edit_row(&mut after.fields, stored.fields(), &changed.fields)?;
    check_drops(metadata, before, &editor.dropped)?;
    check_names(metadata, &changed.fields)?;

    let (mut set, mut removals) = properties(metadata, &stored, changed)?;
    for (field, json) in changed.fields.iter().zip(&after.fields) {
        let id = json["id"].as_i64().map(|id| id as i32).filter(|id| *id > metadata.last_column_id);
        set.extend(id.and_then(|id| declared::declaration(id, field)));
    }
    let mut updates = Vec::new();
    if after != *before {
        if metadata.properties.contains_key(NAME_MAPPING) {
            set.insert(NAME_MAPPING.into(), name_mapping(&metadata.properties, &after)?);
        }
        let last_column_id = editor.types.last_id;
        let last = metadata.schemas.iter().map(|it| it.schema_id).max();
        after.schema_id = last.unwrap_or(0).saturating_add(1);
        updates.push(Update::AddSchema { schema: after.into(), last_column_id });
        updates.push(Update::SetCurrentSchema { schema_id: LAST_ADDED });
    }
    removals.retain(|key| metadata.properties.contains_key(key));
    updates.extend((!removals.is_empty()).then_some(Update::RemoveProperties { removals }));
    updates.extend((!set.is_empty()).then_some(Update::SetProperties { updates: set }));
    if let Some(next) = metadata.apply(&[], &updates, "", 0)? {
        describe(&next, next.current_schema_id, &Options::default())?.check_writable()?;
    }
    Ok(updates)
}

/// Those to set, and those to remove.
fn properties(
    metadata: &Metadata,
    stored: &Schema,
    changed: &Changed,
) -> CodecResult<(BTreeMap<String, String>, Vec<String>)> {
    let (old, new) = (stored.options(), &changed.options);
    if new.get(FORMAT_VERSION) != old.get(FORMAT_VERSION) {
        return Err(unsupported!(
            "changing the format version, which is {}; in Spark, use ALTER TABLE ... SET \
             TBLPROPERTIES ('{FORMAT_VERSION}' = '3')",
            metadata.format_version
        ));
    }
    let mut set = BTreeMap::new();
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        if key != ALTERATIONS_OPTION {
            check_option(&changed.fields, key, value)?;
        }
        set.insert(key.clone(), value.clone());
    }
    Ok((set, old.keys().filter(|key| !new.contains_key(*key)).cloned().collect()))
}

/// Refuses to drop a field that other engines could no longer do without.
fn check_drops(metadata: &Metadata, schema: &StoredSchema, dropped: &[Field]) -> CodecResult<()> {
    let items = |list: Option<&Value>| list.and_then(Value::as_array).cloned().unwrap_or_default();
    let identifiers = items(schema.other.get("identifier-field-ids"));
    let orders = items(metadata.other.get("sort-orders"));
    let order = orders.iter().find(|order| order["order-id"] == metadata.default_sort_order_id);
    let sorted = items(order.and_then(|order| order.get("fields")));
    for field in dropped {
        let mut ids = BTreeSet::new();
        collect_ids(field, &mut ids);
        let has = |id: &Value| id.as_i64().is_some_and(|id| ids.contains(&id));
        let mut parts = metadata.partition_specs.iter().flat_map(|spec| &spec.fields);
        let reason = if parts.any(|part| has(&part.source_id.into())) {
            "the table has been partitioned by it"
        } else if identifiers.iter().any(has) {
            "it is one of the table's identifier fields"
        } else if sorted.iter().any(|it| has(&it["source-id"])) {
            "the table's sort order names it"
        } else if metadata.main().is_some_and(summary::has_equality_deletes) {
            "the table has equality deletes, which may name it; compact the table first"
        } else {
            continue;
        };
        return Err(invalid!("column {} cannot be dropped: {reason}", quote(&field.name)));
    }
    Ok(())
}

fn collect_ids(field: &Field, ids: &mut BTreeSet<i64>) {
    ids.insert(field.id.into());
    field.data_type.rows().into_iter().flatten().for_each(|inner| collect_ids(inner, ids));
}

/// Java refuses a table in which a partition field has the name of a column other than its source.
fn check_names(metadata: &Metadata, columns: &[Field]) -> CodecResult<()> {
    for part in &metadata.spec(metadata.default_spec_id)?.fields {
        if columns
            .iter()
            .any(|column| column.name == part.name && Some(column.id) != part.source_id)
        {
            let name = quote(&part.name);
            return Err(invalid!("the table has a partition field {name}; choose another name"));
        }
    }
    Ok(())
}

struct Editor {
    types: NewTypes,
    dropped: Vec<Field>,
}

impl Editor {
    /// Makes the JSON of the fields `old` that of the fields `new`.
    fn edit_row(&mut self, row: &mut Vec<Value>, old: &[Field], new: &[Field]) -> CodecResult<()> {
        let is_dropped = |old: &&Field| new.iter().all(|new| new.id != old.id);
        self.dropped.extend(old.iter().filter(is_dropped).cloned());
        let mut fields = Vec::new();
        for field in new {
            let Some((stored, old)) = row.iter_mut().zip(old).find(|(_, old)| old.id == field.id)
            else {
                fields.extend(self.types.fields(std::slice::from_ref(field))?);
                continue;
            };
            stored["name"] = field.name.as_str().into();
            self.edit(&mut stored["type"], &old.data_type, &field.data_type)
                .map_err(|error| error.within(format_args!("column {}", quote(&field.name))))?;
            fields.push(stored.take());
        }
        *row = fields;
        Ok(())
    }

    fn edit(&mut self, stored: &mut Value, old: &DataType, new: &DataType) -> CodecResult<()> {
        match (&old.kind, &new.kind) {
            (old, new) if old == new => Ok(()),
            (TypeKind::Row(old), TypeKind::Row(new)) => {
                let row = stored["fields"].as_array_mut();
                self.edit_row(row.ok_or_else(|| corrupt!("a struct has no fields"))?, old, new)
            }
            (TypeKind::Array(old), TypeKind::Array(new)) => {
                self.edit(&mut stored["element"], old, new)
            }
            (TypeKind::Map(key, old), TypeKind::Map(same, new)) if key == same => {
                self.edit(&mut stored["value"], old, new)
            }
            (old, new) => {
                let (from, to) = (self.types.primitive(old)?, self.types.primitive(new)?);
                if !from.promotes_to(to, self.types.format_version) {
                    return Err(unsupported!(
                        "widening {old} to {new}: Iceberg widens only INT to BIGINT, FLOAT to \
                         DOUBLE, the precision of a DECIMAL, and in format version 3 DATE to \
                         TIMESTAMP; add a column of that type, and fill it with an update"
                    ));
                }
                if from != to {
                    *stored = to.to_string().into();
                }
                Ok(())
            }
        }
    }
}
