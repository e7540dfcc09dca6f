//! The name mapping, by which data files without field ids are read.

use std::collections::BTreeMap;

use lakelatch_core::{CodecError, CodecResult};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::codec::metadata::StoredSchema;

/// The property that holds it.
pub const NAME_MAPPING: &str = "schema.name-mapping.default";

#[derive(Default, Deserialize, Serialize)]
struct Mapped {
    #[serde(rename = "field-id", default, skip_serializing_if = "Option::is_none")]
    id: Option<i64>,
    #[serde(default)]
    names: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fields: Option<Vec<Mapped>>,
}

/// The names of each field, if a table with these `properties` has a mapping.
pub(super) fn decode(
    properties: &BTreeMap<String, String>,
) -> CodecResult<Option<BTreeMap<i32, Vec<String>>>> {
    let Some(mut open) = parse(properties)? else { return Ok(None) };
    let mut names = BTreeMap::<_, Vec<_>>::new();
    while let Some(mapped) = open.pop() {
        if let Some(id) = mapped.id.and_then(|id| id.try_into().ok()) {
            names.entry(id).or_default().extend(mapped.names);
        }
        open.extend(mapped.fields.into_iter().flatten());
    }
    Ok(Some(names))
}

/// The value of [`NAME_MAPPING`] that adds the names in `schema` to what a table with these
/// `properties` maps already.
///
/// A name that has meant another field stays with that one, since older files still mean it.
pub fn name_mapping(
    properties: &BTreeMap<String, String>,
    schema: &StoredSchema,
) -> CodecResult<String> {
    let mut mapping = parse(properties)?.unwrap_or_default();
    extend(&mut mapping, schema.fields.iter().filter_map(of_field).collect());
    Ok(json!(mapping).to_string())
}

fn parse(properties: &BTreeMap<String, String>) -> CodecResult<Option<Vec<Mapped>>> {
    let mapping = properties.get(NAME_MAPPING).map(|text| serde_json::from_str(text));
    mapping.transpose().map_err(|cause| CodecError::of_json("name mapping", &cause))
}

/// The id, the name and the type of a field, an element, a key or a value.
type Child<'a> = (i64, &'a str, &'a Value);

fn of_field(field: &Value) -> Option<Child<'_>> {
    Some((field["id"].as_i64()?, field["name"].as_str()?, &field["type"]))
}

fn children(kind: &Value) -> Vec<Child<'_>> {
    let fields = kind["fields"].as_array().into_iter().flatten().filter_map(of_field);
    let inner = ["element", "key", "value"].into_iter();
    let inner =
        inner.filter_map(|name| Some((kind[format!("{name}-id")].as_i64()?, name, &kind[name])));
    fields.chain(inner).collect()
}

fn extend(mapping: &mut Vec<Mapped>, fields: Vec<Child<'_>>) {
    for (id, name, kind) in fields {
        let is_free = mapping.iter().all(|mapped| mapped.names.iter().all(|it| it != name));
        let at = mapping.iter().position(|mapped| mapped.id == Some(id)).unwrap_or_else(|| {
            mapping.push(Mapped { id: Some(id), ..Mapped::default() });
            mapping.len() - 1
        });
        mapping[at].names.extend(is_free.then(|| name.into()));
        if kind.is_object() {
            extend(mapping[at].fields.get_or_insert_default(), children(kind));
        }
    }
}
