//! A table's protocol and metadata as a [`Schema`], and back.

pub mod names;
mod types;

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use lakelatch_paimon::schema::{Schema, WRITER_OPTIONS};
use lakelatch_paimon::types::{DataType, Field, TypeKind, display_fields};
use xxhash_rust::xxh3::xxh3_64;

use self::types::{Findings, damaged};
use crate::action::{FileFormat, Metadata, Protocol};
use crate::features::{self, APPEND_ONLY, DOMAINS, LOCAL_TIMESTAMPS};
use crate::{Error, Result, quote};

const INTERVAL: &str = "delta.checkpointInterval";
const INTERVAL_DEFAULT: u64 = 100;
/// Delta's properties that a new table may have. None needs a feature that we lack.
const PROPERTIES: [&str; 5] = [
    APPEND_ONLY,
    INTERVAL,
    "delta.deletedFileRetentionDuration",
    "delta.enableExpiredLogCleanup",
    "delta.logRetentionDuration",
];
/// The low bits of a schema's id, which hold a hash of its columns.
const HASH_BITS: u32 = 36;

fn is_writer_option(key: &str) -> bool {
    WRITER_OPTIONS.contains(&key) || (key.starts_with("fields.") && key.ends_with(".stats-mode"))
}

/// The protocol and metadata of a new table.
pub fn create(
    id: String,
    fields: &[Field],
    partition_columns: Vec<String>,
    options: BTreeMap<String, String>,
    time_ms: i64,
) -> Result<(Protocol, Metadata)> {
    let mut findings = Findings::default();
    let schema_string = findings.encode_fields(fields)?.to_string();
    let columns =
        Schema::delta(0, fields.to_vec(), partition_columns.clone(), BTreeMap::new(), None)?;
    options.iter().try_for_each(|(key, value)| check_option(&columns, key, value))?;
    if partition_columns.len() == fields.len() {
        return Err(Error::Invalid(
            "a Delta table needs a column that it is not partitioned by".into(),
        ));
    }
    let metadata = Metadata {
        id,
        format: FileFormat { provider: "parquet".into(), options: BTreeMap::new() },
        schema_string,
        partition_columns,
        created_time: Some(time_ms),
        configuration: options.into_iter().map(|(key, value)| (key, Some(value))).collect(),
        ..Metadata::default()
    };
    let legacy = Protocol { min_reader_version: 1, min_writer_version: 2, ..Protocol::default() };
    let mut protocol = legacy.with(DOMAINS);
    if findings.has_local_timestamp {
        let reader_features = Some(vec![LOCAL_TIMESTAMPS.into()]);
        protocol =
            Protocol { min_reader_version: 3, reader_features, ..protocol.with(LOCAL_TIMESTAMPS) };
    }
    describe(&protocol, &metadata)?.check_writable()?;
    Ok((protocol, metadata))
}

fn check_option(columns: &Schema, key: &str, value: &str) -> Result<()> {
    let wanted = match key {
        INTERVAL if !value.parse::<i32>().is_ok_and(|count| count > 0) => "a number above zero",
        APPEND_ONLY | "delta.enableExpiredLogCleanup" if value.parse::<bool>().is_err() => {
            "true or false"
        }
        _ if key.ends_with("RetentionDuration")
            && PROPERTIES.contains(&key)
            && crate::state::parse_interval(value).is_none() =>
        {
            "a duration such as \"interval 7 days\""
        }
        _ if is_writer_option(key) || PROPERTIES.contains(&key) => {
            return columns.check_column_option(key);
        }
        _ => {
            let known = [&WRITER_OPTIONS[..], &PROPERTIES].concat();
            let suggestion = columns.suggestion(key, &known);
            let (key, known) = (quote(key), known.join(", "));
            return Err(Error::Unsupported(format!(
                "the option {key} on a Delta table, which takes {known}{suggestion}"
            )));
        }
    };
    Err(Error::Invalid(format!("option {} is {}; set it to {wanted}", quote(key), quote(value))))
}

/// The schema of a table, or the refusal to read it.
///
/// Delta numbers no schemas, so the id is made of the columns: their count, then a hash. Adding a
/// column raises it.
pub fn describe(protocol: &Protocol, metadata: &Metadata) -> Result<Schema> {
    features::check_readable(protocol, metadata)?;
    let stored =
        serde_json::from_str(&metadata.schema_string).map_err(|cause| damaged(quote(cause)))?;
    let mut findings = Findings::default();
    let fields = findings.decode_fields(&stored, 0)?;
    names::check_stored(&fields)?;
    let options = metadata.configuration.iter().filter_map(|(key, value)| {
        let is_known =
            is_writer_option(key) || key.starts_with("delta.") || key == crate::zone::OPTION;
        Some((key.clone(), value.clone().filter(|_| is_known)?))
    });
    let unwritable = features::check_writable(protocol, metadata).err().or(findings.unwritable);
    let keys = metadata.partition_columns.clone();
    let schema = Schema::delta(id_of(&fields, &keys), fields, keys, options.collect(), unwritable)
        .map_err(damaged)?;
    if let Some(field) =
        schema.partition_fields().iter().find(|it| it.data_type.kind == TypeKind::Bytes)
    {
        let name = quote(&field.name);
        return Err(Error::Unsupported(format!(
            "a Delta table partitioned by the binary column {name}"
        )));
    }
    Ok(schema)
}

fn id_of(fields: &[Field], partition_columns: &[String]) -> u64 {
    fn count(data_type: &DataType) -> u64 {
        match &data_type.kind {
            TypeKind::Array(element) => count(element),
            TypeKind::Map(key, value) => count(key) + count(value),
            TypeKind::Row(fields) => fields.iter().map(|field| count(&field.data_type)).sum(),
            _ => 1,
        }
    }
    let text = format!("{}\n{}", display_fields(fields), partition_columns.join("\n"));
    let leaves: u64 = fields.iter().map(|field| count(&field.data_type)).sum();
    leaves << HASH_BITS | xxh3_64(text.as_bytes()) >> (u64::BITS - HASH_BITS)
}

/// The schema with this id, if `schema` is what became of it when columns were added at its end.
pub fn ancestor(schema: &Schema, id: u64) -> Option<Schema> {
    let keys = schema.partition_keys();
    let mut starts = (1..=schema.fields().len()).map(|count| &schema.fields()[..count]);
    let fields = starts.find(|fields| id_of(fields, keys) == id)?;
    Schema::delta(id, fields.to_vec(), keys.to_vec(), schema.options().clone(), None).ok()
}

/// Whether a file that was written under `old` is a valid file of a table that has `new`.
pub fn admits(new: &Schema, old: &Schema) -> bool {
    fn fields_admit(new: &[Field], old: &[Field]) -> bool {
        let find = |name: &str| old.iter().find(|field| field.name == name);
        old.iter().all(|old| new.iter().any(|new| new.name == old.name))
            && new.iter().all(|new| {
                find(&new.name).map_or(new.data_type.nullable, |old| {
                    type_admits(&new.data_type, &old.data_type)
                })
            })
    }
    fn type_admits(new: &DataType, old: &DataType) -> bool {
        (new.nullable || !old.nullable)
            && match (&new.kind, &old.kind) {
                (TypeKind::Row(new), TypeKind::Row(old)) => fields_admit(new, old),
                (TypeKind::Array(new), TypeKind::Array(old)) => type_admits(new, old),
                (TypeKind::Map(key, value), TypeKind::Map(old_key, old_value)) => {
                    type_admits(key, old_key) && type_admits(value, old_value)
                }
                (new, old) => new == old,
            }
    }
    new.partition_keys() == old.partition_keys() && fields_admit(new.fields(), old.fields())
}

/// How many commits lie between two checkpoints.
pub fn checkpoint_interval(schema: &Schema) -> u64 {
    let interval = schema.options().get(INTERVAL).and_then(|text| text.trim().parse().ok());
    interval.map_or(INTERVAL_DEFAULT, NonZeroU64::get)
}
