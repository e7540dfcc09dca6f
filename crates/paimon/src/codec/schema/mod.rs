//! A table's schema file: its columns, partition keys and options.

mod buckets;
mod engine;
mod features;
mod keys;
mod model;
mod next;
mod options;
mod retention;
mod spelling;
mod tracking;

use std::collections::{BTreeMap, HashSet};

use lakelatch_core::schema_change::ALTERATIONS_OPTION;
use lakelatch_core::types::{
    DECLARED_TYPE_KEY, DeclaredType, Field, check_new_names, number_fields,
};
use lakelatch_core::{
    CodecError, CodecResult, KIND_COLUMN, Options, PartitionSpec, corrupt, invalid, quote,
    unsupported,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::codec::{from_json, types};

pub(crate) use self::features::is_layout_default;
pub use self::retention::ChangelogRetention;

const VERSION: u32 = 3;

/// The columns that Paimon adds by itself, beside those that start with `_KEY_`.
const RESERVED_NAMES: [&str; 6] =
    ["_LEVEL", "_ROW_ID", "_SEQUENCE_NUMBER", "_VALUE_COUNT", "_VALUE_KIND", KIND_COLUMN];

/// One version of a table's schema.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct SchemaFile {
    id: u64,
    fields: Vec<Field>,
    highest_field_id: i32,
    partition_keys: Vec<String>,
    primary_keys: Vec<String>,
    options: Options,
    comment: Option<String>,
    time_ms: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredSchema {
    version: Option<u32>,
    id: u64,
    fields: Vec<Value>,
    highest_field_id: i32,
    partition_keys: Vec<String>,
    primary_keys: Vec<String>,
    options: BTreeMap<String, Value>,
    comment: Option<String>,
    time_millis: Option<i64>,
}

impl SchemaFile {
    /// The first schema of a new append table. The fields are numbered afresh from 0.
    ///
    /// Refuses whatever [`check_writable`](Self::check_writable) would.
    pub fn new(
        fields: Vec<Field>,
        partition_keys: Vec<String>,
        options: BTreeMap<String, String>,
        time_ms: i64,
    ) -> CodecResult<Self> {
        Self::keyed(fields, partition_keys, Vec::new(), options, time_ms)
    }

    /// Like [`new`](Self::new), with a primary key unless `primary_keys` is empty.
    ///
    /// The key's columns become `NOT NULL`. Unless the options say otherwise, there are four
    /// buckets and the later commit wins.
    pub fn keyed(
        mut fields: Vec<Field>,
        partition_keys: Vec<String>,
        primary_keys: Vec<String>,
        mut options: BTreeMap<String, String>,
        time_ms: i64,
    ) -> CodecResult<Self> {
        check_columns(&fields)?;
        if options.contains_key("partition") {
            return Err(invalid!(
                "give partition columns as such, not as the option \"partition\""
            ));
        }
        // Options copied from another table must not give its types to these columns.
        options.retain(|key, _| !key.starts_with(DECLARED_TYPE_KEY) && key != ALTERATIONS_OPTION);
        let mut next_id = 0;
        number_fields(&mut fields, &mut next_id);
        let mut schema = Self {
            id: 0,
            fields,
            highest_field_id: next_id - 1,
            partition_keys,
            primary_keys,
            options: Options(options),
            comment: None,
            time_ms,
        };
        schema.partition_spec()?;
        if schema.primary_keys.is_empty() {
            keys::check_unkeyed(&schema.options)?;
        } else {
            schema.complete_keys().map_err(|error| match (error, schema.misspelled_option()) {
                (CodecError::Unsupported(_), Some((key, name))) => {
                    unsupported!("the option {}; did you mean {}?", quote(key), quote(&name))
                }
                (error, _) => error,
            })?;
        }
        schema.check_writable()?;
        schema.check_new_options()?;
        Ok(schema)
    }

    /// Reads a schema file of version 1 to 3. An old version's defaults become explicit options.
    pub fn decode(bytes: &[u8]) -> CodecResult<Self> {
        let stored: StoredSchema = from_json(bytes, "schema file")?;
        let version = stored.version.unwrap_or(1);
        if !(1..=VERSION).contains(&version) {
            return Err(unsupported!("schema files of version {version}"));
        }
        let mut options = values_as_text(stored.options);
        for (last_version, key, default) in [(1, "bucket", "1"), (2, "file.format", "orc")] {
            if version <= last_version {
                options.entry(key.to_owned()).or_insert_with(|| default.to_owned());
            }
        }
        let mut fields = types::decode_fields(&stored.fields, 0)?;
        for field in &mut fields {
            let text = options.remove(&declared_type_option(field));
            field.declared = text.and_then(|text| DeclaredType::decode(&text, &field.data_type));
        }
        let schema = Self {
            id: stored.id,
            fields,
            highest_field_id: stored.highest_field_id,
            partition_keys: stored.partition_keys,
            primary_keys: stored.primary_keys,
            options: Options(options),
            comment: stored.comment,
            time_ms: stored.time_millis.unwrap_or(0),
        };
        check_stored_fields(&schema.fields, &mut HashSet::new())?;
        schema.partition_spec().map_err(CodecError::stored)?;
        Ok(schema)
    }

    /// The schema file, always of version 3.
    pub fn encode(&self) -> Vec<u8> {
        format!("{:#}", self.to_json()).into_bytes()
    }

    /// The file of a table's first schema. Other tools ignore the `uuid`, which makes the file
    /// differ from that of a table created with the same columns in the same millisecond.
    pub fn encode_first(&self, uuid: &str) -> Vec<u8> {
        let mut json = self.to_json();
        json["uuid"] = uuid.into();
        format!("{json:#}").into_bytes()
    }

    fn to_json(&self) -> serde_json::Value {
        let mut options = self.options.0.clone();
        options.extend(self.fields.iter().filter_map(|field| {
            Some((declared_type_option(field), field.declared.as_ref()?.text().to_owned()))
        }));
        let mut json = json!({
            "version": VERSION,
            "id": self.id,
            "fields": types::encode_fields(&self.fields),
            "highestFieldId": self.highest_field_id,
            "partitionKeys": self.partition_keys,
            "primaryKeys": self.primary_keys,
            "options": options,
            "timeMillis": self.time_ms,
        });
        if let Some(comment) = &self.comment {
            json["comment"] = comment.as_str().into();
        }
        json
    }

    /// The number in the file's name, from 0.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The columns, partition columns included.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The column with exactly this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The names of the primary key's columns; none for an append table.
    pub fn primary_keys(&self) -> &[String] {
        &self.primary_keys
    }

    /// All options, as text.
    pub fn options(&self) -> &Options {
        &self.options
    }

    fn partition_spec(&self) -> CodecResult<PartitionSpec> {
        PartitionSpec::new(&self.fields, &self.partition_keys)
    }
}

fn check_columns(fields: &[Field]) -> CodecResult<()> {
    for field in fields {
        let name = quote(&field.name);
        field.data_type.check(0).map_err(|error| error.within(format_args!("column {name}")))?;
        if field.name.starts_with("_KEY_") || RESERVED_NAMES.contains(&field.name.as_str()) {
            return Err(invalid!("Paimon reserves the column name {name}; rename the column"));
        }
    }
    check_new_names(fields)
}

/// Other tools keep an option that they do not know, and a field's id when they rename it.
fn declared_type_option(field: &Field) -> String {
    format!("{DECLARED_TYPE_KEY}.{}", field.id)
}

/// pypaimon stores an option as it was given, be it a number or a boolean.
pub(crate) fn values_as_text(values: BTreeMap<String, Value>) -> BTreeMap<String, String> {
    let as_text = |(key, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((key, text)),
        other => Some((key, other.to_string())),
    };
    values.into_iter().filter_map(as_text).collect()
}

/// Readers find a column by id and then by name, so a repeat of either would give wrong values.
fn check_stored_fields(fields: &[Field], ids: &mut HashSet<i32>) -> CodecResult<()> {
    if fields.is_empty() {
        return Err(corrupt!("the table or one of its ROW types has no columns"));
    }
    let mut names = HashSet::new();
    for field in fields {
        if !ids.insert(field.id) || !names.insert(&field.name) {
            return Err(corrupt!("field {} repeats another's id or name", quote(&field.name)));
        }
        for row in field.data_type.rows() {
            check_stored_fields(row, ids)?;
        }
    }
    Ok(())
}
