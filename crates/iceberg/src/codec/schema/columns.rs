//! Reading the JSON of a schema's columns.

use std::collections::BTreeSet;

use lakelatch_core::types::{DataType, Field, NESTING_MAX, TypeKind};
use lakelatch_core::{CodecError, CodecResult, FieldIds, FixedBytes, corrupt, quote, unsupported};
use serde_json::Value;

use super::defaults;
use crate::codec::metadata::StoredSchema;
use crate::codec::primitive::Primitive;

/// The columns of a schema, and what was met among them.
#[derive(Debug, Default)]
pub(super) struct Columns {
    pub(super) fields: Vec<Field>,
    pub(super) ids: FieldIds,
    pub(super) void_columns: Vec<String>,
    /// Why they cannot be written.
    pub(super) unwritable: Option<CodecError>,
}

impl Columns {
    pub(super) fn decode(schema: &StoredSchema) -> CodecResult<Self> {
        let mut decoder = Decoder::default();
        let fields = decoder.fields(&schema.fields, 0)?;
        Ok(Self { fields, ..decoder.found })
    }
}

#[derive(Default)]
struct Decoder {
    found: Columns,
    taken_ids: BTreeSet<i32>,
}

impl Decoder {
    fn fields(&mut self, stored: &[Value], depth: usize) -> CodecResult<Vec<Field>> {
        if stored.is_empty() {
            return Err(unsupported!("a table or a struct without fields; add one to it"));
        }
        let mut names = BTreeSet::new();
        let fields = stored.iter().map(|stored| {
            let name = stored["name"].as_str().ok_or_else(|| damaged("a field has no name"))?;
            if !names.insert(name) {
                return Err(damaged("two fields have one name"));
            }
            self.field(stored, name, depth)
                .map_err(|it| it.within(format_args!("column {}", quote(name))))
        });
        fields.collect()
    }

    fn field(&mut self, stored: &Value, name: &str, depth: usize) -> CodecResult<Field> {
        let id = self.id(&stored["id"])?;
        let data_type = if depth == 0 && stored["type"] == "unknown" {
            self.found.void_columns.push(name.into());
            DataType::nullable(TypeKind::String)
        } else {
            self.data_type(id, &stored["type"], &stored["required"], depth)?
        };
        if !stored["initial-default"].is_null() {
            let value = defaults::decode(&stored["initial-default"], &stored["type"])?;
            self.found.ids.initial_defaults.insert(id, value);
        }
        if !stored["write-default"].is_null() {
            self.found.unwritable = Some(unsupported!(
                "writing to an Iceberg table whose column {} has a default; drop the default",
                quote(name)
            ));
        }
        let description = stored["doc"].as_str().map(Into::into);
        Ok(Field { description, ..Field::new(id, name, data_type) })
    }

    fn id(&mut self, stored: &Value) -> CodecResult<i32> {
        let id = stored.as_i64().and_then(|id| i32::try_from(id).ok());
        id.filter(|id| *id >= 0 && self.taken_ids.insert(*id))
            .ok_or_else(|| damaged("a field has no id of its own"))
    }

    /// The type of the field, element, key or value with this id.
    fn data_type(
        &mut self,
        id: i32,
        stored: &Value,
        required: &Value,
        depth: usize,
    ) -> CodecResult<DataType> {
        if depth > NESTING_MAX {
            return Err(unsupported!("a type nested more than {NESTING_MAX} levels deep"));
        }
        let depth = depth + 1;
        let kind = match (stored.as_str(), stored["type"].as_str()) {
            // No file holds its values, which are all null.
            (Some("unknown"), _) => {
                self.found.unwritable = Some(unsupported!(
                    "writing to an Iceberg table with a nested type \"unknown\""
                ));
                return Ok(DataType::nullable(TypeKind::String));
            }
            (Some(name), _) => self.primitive(id, name)?,
            (_, Some("struct")) => {
                let fields = stored["fields"].as_array();
                TypeKind::Row(
                    self.fields(fields.ok_or_else(|| damaged("a struct has no fields"))?, depth)?,
                )
            }
            (_, Some("list")) => {
                let inner = self.id(&stored["element-id"])?;
                self.found.ids.elements.insert(id, inner);
                let element =
                    self.data_type(inner, &stored["element"], &stored["element-required"], depth)?;
                TypeKind::Array(element.into())
            }
            (_, Some("map")) => {
                let ids = (self.id(&stored["key-id"])?, self.id(&stored["value-id"])?);
                self.found.ids.entries.insert(id, ids);
                let key = self.data_type(ids.0, &stored["key"], &true.into(), depth)?;
                let value =
                    self.data_type(ids.1, &stored["value"], &stored["value-required"], depth)?;
                TypeKind::Map(key.into(), value.into())
            }
            (_, Some(name)) => return Err(unknown(name)),
            (None, None) => return Err(damaged("a field has no type")),
        };
        Ok(DataType { kind, nullable: *required != true })
    }

    fn primitive(&mut self, id: i32, name: &str) -> CodecResult<TypeKind> {
        let primitive = Primitive::parse(name).ok_or_else(|| unknown(name))?;
        self.found.ids.fixed.extend(match primitive {
            Primitive::Uuid => Some((id, FixedBytes::Uuid)),
            Primitive::Fixed(length) => Some((id, FixedBytes::Length(length))),
            _ => None,
        });
        Ok(primitive.kind())
    }
}

fn unknown(name: &str) -> CodecError {
    unsupported!("Iceberg's type {}; use an engine that has it", quote(name))
}

fn damaged(cause: &str) -> CodecError {
    corrupt!("the table's schema is not valid: {cause}")
}
