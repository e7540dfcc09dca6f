//! Column types, to and from the JSON of `schemaString`.

use lakelatch_core::schema_change::widens;
use lakelatch_core::types::{
    DECLARED_TYPE_KEY, DataType, DeclaredType, Field, Mapping, NESTING_MAX, TypeKind,
};
use lakelatch_core::{CodecError, CodecResult, Rule};
use serde_json::{Value, json};

use crate::codec::features::{MappingMode, refusal};
use crate::codec::quote;

pub(super) const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
pub(super) const MAPPING_ID: &str = "delta.columnMapping.id";
pub(super) const TYPE_CHANGES: &str = "delta.typeChanges";

/// The types that have a plain name.
const NAMED: [(&str, TypeKind); 12] = [
    ("boolean", TypeKind::Boolean),
    ("byte", TypeKind::TinyInt),
    ("short", TypeKind::SmallInt),
    ("integer", TypeKind::Int),
    ("long", TypeKind::BigInt),
    ("float", TypeKind::Float),
    ("double", TypeKind::Double),
    ("string", TypeKind::String),
    ("binary", TypeKind::Bytes),
    ("date", TypeKind::Date),
    ("timestamp", TypeKind::Timestamp { precision: 6, zoned: true }),
    ("timestamp_ntz", TypeKind::Timestamp { precision: 6, zoned: false }),
];

/// How the keys of a column's metadata begin that ask more of writers than we do, and the feature
/// that each is.
const REFUSED: [(&str, &str); 4] = [
    ("CURRENT_DEFAULT", "allowColumnDefaults"),
    ("__COLLATIONS", "collations"),
    ("delta.identity.", "identityColumns"),
    ("__CHAR_VARCHAR_TYPE_STRING", "CHAR or VARCHAR columns"),
];

/// What was met among a table's columns.
#[derive(Debug, Default)]
pub(super) struct Findings {
    /// Why they cannot be written.
    pub(super) unwritable: Option<CodecError>,
    pub(super) rules: Vec<Rule>,
    pub(super) void_columns: Vec<String>,
    pub(super) has_local_timestamp: bool,
    pub(super) has_variant: bool,
    /// The mode that the columns are decoded under.
    pub(super) mapping_mode: MappingMode,
}

impl Findings {
    pub(super) fn encode_fields(&mut self, fields: &[Field]) -> CodecResult<Value> {
        let mut encoded = Vec::new();
        for Field { name, data_type, description, declared, .. } in fields {
            let kind = self.encode(&data_type.kind, name)?;
            let mut metadata =
                description.as_ref().map_or(json!({}), |text| json!({"comment": text}));
            if let Some(declared) = declared {
                metadata[DECLARED_TYPE_KEY] = declared.text().into();
            }
            encoded.push(json!({"name": name, "type": kind, "nullable": data_type.nullable, "metadata": metadata}));
        }
        Ok(json!({"type": "struct", "fields": encoded}))
    }

    pub(super) fn encode(&mut self, kind: &TypeKind, column: &str) -> CodecResult<Value> {
        Ok(match kind {
            TypeKind::Decimal { precision, scale } => {
                format!("decimal({precision},{scale})").into()
            }
            // Delta has microseconds alone. A value with more digits is refused when it is written.
            TypeKind::Timestamp { zoned, .. } => {
                self.has_local_timestamp |= !zoned;
                if *zoned { "timestamp" } else { "timestamp_ntz" }.into()
            }
            TypeKind::Row(fields) => self.encode_fields(fields)?,
            TypeKind::Array(element) => json!({
                "type": "array",
                "elementType": self.encode(&element.kind, column)?,
                "containsNull": element.nullable,
            }),
            TypeKind::Map(key, value) => json!({
                "type": "map",
                "keyType": self.encode(&key.kind, column)?,
                "valueType": self.encode(&value.kind, column)?,
                "valueContainsNull": value.nullable,
            }),
            _ => {
                let name = NAMED.iter().find(|(_, named)| named == kind).map(|(name, _)| *name);
                let name = name.ok_or_else(|| {
                    let column = quote(column);
                    CodecError::Unsupported(format!(
                        "{kind} in a Delta table (column {column}); use STRING or BYTES"
                    ))
                });
                name?.into()
            }
        })
    }

    pub(super) fn decode_fields(&mut self, row: &Value, depth: usize) -> CodecResult<Vec<Field>> {
        let mut fields = Vec::new();
        for stored in row["fields"].as_array().ok_or_else(|| damaged("a struct has no fields"))? {
            let name = stored["name"].as_str().ok_or_else(|| damaged("a column has no name"))?;
            let keys = || stored["metadata"].as_object().into_iter().flat_map(|all| all.keys());
            let refused =
                REFUSED.iter().find(|(start, _)| keys().any(|key| key.starts_with(start)));
            if let Some((_, feature)) = refused {
                self.unwritable = Some(refusal(feature, "writing to"));
            }
            self.note_rules(&stored["metadata"], name, depth);
            let data_type = if depth == 0 && stored["type"] == "void" {
                self.void_columns.push(name.into());
                DataType::nullable(TypeKind::String)
            } else {
                self.decode(stored, "type", "nullable", depth)?
            };
            let mut field = Field::new(0, name, data_type);
            field.description = stored["metadata"]["comment"].as_str().map(Into::into);
            let declared = stored["metadata"][DECLARED_TYPE_KEY].as_str().filter(|_| depth == 0);
            field.declared = declared.and_then(|text| DeclaredType::decode(text, &field.data_type));
            field.mapping = self.mapping(&stored["metadata"], name)?;
            let changes = stored["metadata"][TYPE_CHANGES].as_array();
            changes.into_iter().flatten().try_for_each(|change| check_change(change, name))?;
            fields.push(field);
        }
        Ok(fields)
    }

    fn note_rules(&mut self, metadata: &Value, column: &str, depth: usize) {
        if let Some(stored) = metadata.get("delta.invariants") {
            let stored = stored.as_str().and_then(|text| text.parse::<Value>().ok());
            match stored.as_ref().and_then(|it| it["expression"]["expression"].as_str()) {
                Some(expression) => self.rules.push(Rule::Check {
                    name: format!("the invariant of column {}", quote(column)),
                    expression: expression.into(),
                }),
                None => self.unwritable = Some(refusal("invariants", "writing to")),
            }
        }
        if let Some(stored) = metadata.get("delta.generationExpression") {
            match stored.as_str().filter(|_| depth == 0) {
                Some(expression) => self
                    .rules
                    .push(Rule::Generated { column: column.into(), expression: expression.into() }),
                None => self.unwritable = Some(refusal("generatedColumns", "writing to")),
            }
        }
    }

    fn mapping(&self, metadata: &Value, column: &str) -> CodecResult<Option<Mapping>> {
        if self.mapping_mode == MappingMode::None {
            return Ok(None);
        }
        let name = metadata[PHYSICAL_NAME].as_str();
        let id = metadata[MAPPING_ID].as_i64().and_then(|id| id.try_into().ok());
        let (name, id) = name.zip(id).ok_or_else(|| {
            damaged(format_args!("column {} lacks its physical name or its id", quote(column)))
        })?;
        let is_found_by_id = self.mapping_mode == MappingMode::Id;
        Ok(Some(Mapping { name: name.into(), id, is_found_by_id }))
    }

    /// A type that is read as another, and so cannot be written.
    fn read_as(&mut self, name: &str, kind: TypeKind) -> TypeKind {
        let cause = format!("writing to a Delta table with a column of the type {name:?}");
        self.unwritable = Some(CodecError::Unsupported(cause));
        kind
    }

    /// The type that `parent` holds under one key, with its nullability under another.
    fn decode(
        &mut self,
        parent: &Value,
        key: &str,
        nulls: &str,
        depth: usize,
    ) -> CodecResult<DataType> {
        if depth > NESTING_MAX {
            return Err(CodecError::Unsupported(format!(
                "a type nested more than {NESTING_MAX} levels deep"
            )));
        }
        let (stored, depth) = (&parent[key], depth + 1);
        let mut inner = |key, nulls| self.decode(stored, key, nulls, depth).map(Box::new);
        let kind = match (stored.as_str(), stored["type"].as_str()) {
            // No file holds its values, which are all null.
            (Some("void"), _) => {
                return Ok(DataType::nullable(self.read_as("void, nested", TypeKind::String)));
            }
            (Some(name @ "variant"), _) => {
                self.has_variant = true;
                let part = |name| Field::new(0, name, DataType::nullable(TypeKind::Bytes));
                self.read_as(name, TypeKind::Row(vec![part("metadata"), part("value")]))
            }
            (Some(name), _) => scalar(name).ok_or_else(|| unknown(name))?,
            (_, Some("array")) => TypeKind::Array(inner("elementType", "containsNull")?),
            (_, Some("map")) => {
                let key = DataType::not_null(inner("keyType", "")?.kind);
                TypeKind::Map(key.into(), inner("valueType", "valueContainsNull")?)
            }
            (_, Some("struct")) => TypeKind::Row(self.decode_fields(stored, depth)?),
            (_, Some(name)) => return Err(unknown(name)),
            (None, None) => return Err(damaged("a column has no type")),
        };
        Ok(DataType { kind, nullable: parent[nulls].as_bool().unwrap_or(true) })
    }
}

fn scalar(name: &str) -> Option<TypeKind> {
    if let Some(digits) = name.strip_prefix("decimal(") {
        let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        return Some(TypeKind::Decimal { precision, scale });
    }
    NAMED.into_iter().find(|(named, _)| *named == name).map(|(_, kind)| kind)
}

/// Refuses a change of type after which older files would not be read as the table means them.
fn check_change(change: &Value, column: &str) -> CodecResult<()> {
    let [from, to] = ["fromType", "toType"].map(|key| change[key].as_str().and_then(scalar));
    if from.zip(to).is_some_and(|(from, to)| widens(&from, &to)) {
        return Ok(());
    }
    Err(CodecError::Unsupported(format!(
        "the change of column {}: {}",
        quote(column),
        quote(change)
    )))
}

fn unknown(name: &str) -> CodecError {
    CodecError::Unsupported(format!("Delta's column type {}", quote(name)))
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> CodecError {
    CodecError::Corrupt(format!("the table's schema is not valid: {cause}"))
}
