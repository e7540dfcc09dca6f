//! Writing the JSON of new columns.

use lakelatch_core::types::{Field, TypeKind};
use lakelatch_core::{CodecResult, invalid, quote, unsupported};
use serde_json::{Value, json};

use super::declared;
use crate::codec::primitive::Primitive;

/// Ids above this are those of Iceberg's own columns.
const ID_MAX: i32 = i32::MAX - 200;

/// Spells types, and gives ids to all in them.
#[derive(Debug)]
pub(crate) struct NewTypes {
    pub(crate) format_version: u8,
    /// The highest id that has been given.
    pub(crate) last_id: i32,
}

impl NewTypes {
    /// All fields of a struct get their ids before anything inside them. Catalogs number a new
    /// table in the same way, so its ids stay as they are.
    pub(crate) fn fields(&mut self, fields: &[Field]) -> CodecResult<Vec<Value>> {
        let ids = fields.iter().map(|_| self.next_id()).collect::<CodecResult<Vec<_>>>()?;
        let stored = fields.iter().zip(ids).map(|(field, id)| {
            let name = &field.name;
            let kind = match declared::native(field) {
                Some(primitive) => primitive.to_string().into(),
                None => (self.kind(&field.data_type.kind))
                    .map_err(|error| error.within(format_args!("column {}", quote(name))))?,
            };
            let required = !field.data_type.nullable;
            let mut stored = json!({"id": id, "name": name, "required": required, "type": kind});
            if let Some(text) = &field.description {
                stored["doc"] = text.as_str().into();
            }
            Ok(stored)
        });
        stored.collect()
    }

    /// Before version 3, timestamps have microseconds alone. A value with more digits is refused
    /// when it is written.
    pub(super) fn primitive(&self, kind: &TypeKind) -> CodecResult<Primitive> {
        match Primitive::of(kind) {
            Some(Primitive::Timestamp { zoned, .. }) if self.format_version < 3 => {
                Ok(Primitive::Timestamp { zoned, has_nanos: false })
            }
            Some(primitive) => Ok(primitive),
            None => Err(unsupported!("{kind} in an Iceberg table; use STRING or BYTES")),
        }
    }

    fn kind(&mut self, kind: &TypeKind) -> CodecResult<Value> {
        Ok(match kind {
            TypeKind::Row(fields) => json!({"type": "struct", "fields": self.fields(fields)?}),
            TypeKind::Array(element) => json!({
                "type": "list",
                "element-id": self.next_id()?,
                "element": self.kind(&element.kind)?,
                "element-required": !element.nullable,
            }),
            TypeKind::Map(key, value) => json!({
                "type": "map",
                "key-id": self.next_id()?,
                "value-id": self.next_id()?,
                "key": self.kind(&key.kind)?,
                "value": self.kind(&value.kind)?,
                "value-required": !value.nullable,
            }),
            scalar => self.primitive(scalar)?.to_string().into(),
        })
    }

    fn next_id(&mut self) -> CodecResult<i32> {
        if !(0..ID_MAX).contains(&self.last_id) {
            return Err(invalid!("no field id is left after {}", self.last_id));
        }
        self.last_id += 1;
        Ok(self.last_id)
    }
}
