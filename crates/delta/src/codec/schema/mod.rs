//! A table's protocol and metadata as a [`Schema`], and back.

mod admits;
mod ids;
pub mod names;
mod next;
mod types;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use lakelatch_core::schema_change::ALTERATIONS_OPTION;
use lakelatch_core::types::{DataType, Field, TypeKind, check_new_names};
use lakelatch_core::{
    Capabilities, Changelog, CodecError, CodecResult, Options, PartitionSpec, Rule, Schema,
    SchemaId, TableSpec, WRITER_OPTIONS, spelling,
};

pub use self::admits::admits;
pub use self::next::next;
use self::types::{Findings, damaged};
use crate::codec::action::{FileFormat, Metadata, Protocol};
use crate::codec::features::{
    self, APPEND_ONLY, CHANGE_FEED_ON, MAPPING_MODE, TYPE_WIDENING_ON, VECTORS_ON,
};
use crate::codec::layout::CHANGE_FOLDER;
use crate::codec::partition::{self, HiveFolders, LOCAL_FOLDERS};
use crate::codec::{quote, row_tracking, zone};

const CHANGE_TYPE: &str = "_change_type";
const INTERVAL: &str = "delta.checkpointInterval";
const INTERVAL_DEFAULT: u64 = 100;
/// Delta's properties that a table may be given. None needs a feature that we lack.
const PROPERTIES: [&str; 9] = [
    APPEND_ONLY,
    CHANGE_FEED_ON,
    MAPPING_MODE,
    TYPE_WIDENING_ON,
    VECTORS_ON,
    INTERVAL,
    "delta.deletedFileRetentionDuration",
    "delta.enableExpiredLogCleanup",
    "delta.logRetentionDuration",
];

fn is_writer_option(key: &str) -> bool {
    WRITER_OPTIONS.contains(&key) || spelling::stats_column(key).is_some()
}

/// The protocol and metadata of a new table.
pub fn create(
    id: String,
    fields: &[Field],
    partition_columns: Vec<String>,
    options: BTreeMap<String, String>,
    time_ms: i64,
) -> CodecResult<(Protocol, Metadata)> {
    let mut findings = Findings::default();
    let mut columns = findings.encode_fields(fields)?;
    of_columns(fields.to_vec(), &partition_columns, Options::default(), Ok(()))?;
    options.iter().try_for_each(|(key, value)| check_option(fields, key, value))?;
    if partition_columns.len() == fields.len() {
        return Err(only_partitions());
    }
    let mut metadata = Metadata {
        id,
        format: FileFormat { provider: "parquet".into(), options: BTreeMap::new() },
        partition_columns,
        created_time: Some(time_ms),
        configuration: options.into_iter().map(|(key, value)| (key, Some(value))).collect(),
        ..Metadata::default()
    };
    if metadata.property(MAPPING_MODE).is_some_and(|mode| mode != "none") {
        next::map(&mut columns, &mut metadata, &mut |name| name.into());
    }
    metadata.schema_string = columns.to_string();
    let protocol = Protocol { min_reader_version: 1, min_writer_version: 2, ..Protocol::default() };
    let protocol = protocol.fit_for(&metadata, findings.has_local_timestamp);
    describe(&protocol, &metadata)?.check_writable()?;
    Ok((protocol, metadata))
}

fn only_partitions() -> CodecError {
    CodecError::Invalid("a Delta table needs a column that it is not partitioned by".into())
}

fn check_known(fields: &[Field], key: &str) -> CodecResult<()> {
    if is_writer_option(key) || PROPERTIES.contains(&key) {
        let column = spelling::stats_column(key);
        return column.map_or(Ok(()), |column| spelling::check_column(fields, key, column));
    }
    let known = [&WRITER_OPTIONS[..], &PROPERTIES].concat();
    let suggestion = spelling::suggestion(fields, key, &known);
    let (key, known) = (quote(key), known.join(", "));
    Err(CodecError::Unsupported(format!(
        "the option {key} on a Delta table, which takes {known}{suggestion}"
    )))
}

fn check_option(fields: &[Field], key: &str, value: &str) -> CodecResult<()> {
    let wanted = match key {
        INTERVAL if !value.parse::<i32>().is_ok_and(|count| count > 0) => "a number above zero",
        APPEND_ONLY
        | CHANGE_FEED_ON
        | VECTORS_ON
        | TYPE_WIDENING_ON
        | "delta.enableExpiredLogCleanup"
            if value.parse::<bool>().is_err() =>
        {
            "true or false"
        }
        _ if key.ends_with("RetentionDuration")
            && PROPERTIES.contains(&key)
            && crate::codec::state::parse_interval(value).is_none() =>
        {
            "a duration such as \"interval 7 days\""
        }
        MAPPING_MODE if !["none", "name", "id"].contains(&value) => "name, id or none",
        _ => return check_known(fields, key),
    };
    Err(CodecError::Invalid(format!(
        "option {} is {}; set it to {wanted}",
        quote(key),
        quote(value)
    )))
}

/// The schema of a table, or the refusal to read it.
pub fn describe(protocol: &Protocol, metadata: &Metadata) -> CodecResult<Schema> {
    describe_with(protocol, metadata, &Options::default())
}

/// Like [`describe`], with the options of a handle in place of the table's own.
pub fn describe_with(
    protocol: &Protocol,
    metadata: &Metadata,
    overrides: &Options,
) -> CodecResult<Schema> {
    features::check_readable(protocol, metadata)?;
    let stored =
        serde_json::from_str(&metadata.schema_string).map_err(|cause| damaged(quote(cause)))?;
    let mapping_mode = features::mapping_mode(protocol, metadata)?;
    let mut findings = Findings { mapping_mode, ..Findings::default() };
    let fields = findings.decode_fields(&stored, 0)?;
    let shredding = features::SHREDDING.into_iter().find(|feature| protocol.lists(feature));
    if let Some(feature) = shredding.filter(|_| findings.has_variant) {
        return Err(features::refusal(feature, "reading"));
    }
    names::check_stored(&fields)?;
    let options = metadata.configuration.iter().filter_map(|(key, value)| {
        let is_known = is_writer_option(key)
            || key.starts_with("delta.")
            || [zone::OPTION, ALTERATIONS_OPTION].contains(&key.as_str());
        Some((key.clone(), value.clone().filter(|_| is_known)?))
    });
    let options = Options(options.chain(overrides.0.clone()).collect());
    let row_id_fields = row_tracking::kept_in(protocol, metadata);
    let duties = Duties {
        unwritable: features::check_writable(protocol, metadata).err().or(findings.unwritable),
        unrewritable: row_id_fields.clone().err(),
        rules: features::rules(protocol, metadata, findings.rules),
        void_columns: findings.void_columns,
        row_id_fields: row_id_fields.unwrap_or_default(),
        has_change_feed: features::has_change_feed(metadata),
        has_vectors: features::has_vectors(protocol, metadata),
        reader_features: protocol.for_readers(),
    };
    let schema = build(fields, &metadata.partition_columns, options, duties).map_err(damaged)?;
    as_stored(&schema).map_err(damaged)?;
    if let Some(field) =
        schema.partition_fields().iter().find(|it| it.data_type.kind == TypeKind::Bytes)
    {
        let name = quote(&field.name);
        return Err(CodecError::Unsupported(format!(
            "a Delta table partitioned by the binary column {name}"
        )));
    }
    Ok(schema)
}

/// What a table's features ask of its writers.
#[derive(Default)]
struct Duties {
    unwritable: Option<CodecError>,
    unrewritable: Option<CodecError>,
    rules: Vec<Rule>,
    void_columns: Vec<String>,
    row_id_fields: Option<[Field; 2]>,
    has_change_feed: bool,
    has_vectors: bool,
    reader_features: Vec<String>,
}

/// The schema of a table with these columns, whose features may have made it not `writable`.
pub fn of_columns(
    fields: Vec<Field>,
    partition_columns: &[String],
    options: Options,
    writable: CodecResult<()>,
) -> CodecResult<Schema> {
    build(
        fields,
        partition_columns,
        options,
        Duties { unwritable: writable.err(), ..Duties::default() },
    )
}

/// The same schema under the names that the log and the data files have for its columns.
pub fn as_stored(schema: &Schema) -> CodecResult<Schema> {
    fn rename(field: &mut Field) {
        if let Some(mapping) = field.mapping.take() {
            field.name = mapping.name;
        }
        rename_within(&mut field.data_type);
    }
    fn rename_within(data_type: &mut DataType) {
        match &mut data_type.kind {
            TypeKind::Row(fields) => fields.iter_mut().for_each(rename),
            TypeKind::Array(element) => rename_within(element),
            TypeKind::Map(key, value) => [key, value].into_iter().for_each(|it| rename_within(it)),
            _ => {}
        }
    }
    let keys: Vec<_> = schema.partition_fields().iter().map(|it| it.stored_name().into()).collect();
    let mut fields = schema.fields().to_vec();
    fields.iter_mut().for_each(rename);
    of_columns(fields, &keys, schema.options().clone(), Ok(()))
}

fn build(
    mut fields: Vec<Field>,
    partition_columns: &[String],
    options: Options,
    duties: Duties,
) -> CodecResult<Schema> {
    fields.iter().try_for_each(|field| field.data_type.check(0))?;
    check_new_names(&fields)?;
    ids::number_fields(&mut fields);
    let spec = PartitionSpec::new(&fields, partition_columns)?;
    let id = ids::schema_id(&fields, partition_columns, &duties);
    let changelog = duties.has_change_feed.then(|| Changelog::Merges {
        folder: CHANGE_FOLDER,
        kind_field: Field::new(i32::MAX - 2, CHANGE_TYPE, DataType::nullable(TypeKind::String))
            .into(),
    });
    let capabilities = Capabilities {
        readable: Ok(()),
        writable: (duties.unwritable.map_or(Ok(()), Err))
            .and(partition::check_writable(&spec))
            .and(options.check_for_writers(&fields))
            .and(changelog.as_ref().map_or(Ok(()), |_| check_feed_names(&fields))),
        rewritable: duties.unrewritable.map_or(Ok(()), Err),
        primary_key: Ok(None),
        bucketing: None,
        rules: duties.rules,
        void_columns: duties.void_columns,
        changelog,
        marks_rows: duties.has_vectors,
        counts_deleted_rows: false,
        row_id_fields: duties.row_id_fields,
        has_row_tracking: false,
        has_data_evolution: false,
        stores_partition_columns: false,
        names_file_formats: false,
        // Such as `_change_type`.
        allows_extra_columns: true,
        reader_features: duties.reader_features,
        records_paths: true,
        field_ids: None,
    };
    let layout = HiveFolders { has_local_folders: options.contains_key(LOCAL_FOLDERS) };
    let table = TableSpec {
        fields,
        partition_keys: partition_columns.into(),
        primary_key: Vec::new(),
        options,
    };
    Schema::new(id, table, Arc::new(layout), capabilities)
}

/// Refuses a column whose name the change data feed needs for itself.
fn check_feed_names(fields: &[Field]) -> CodecResult<()> {
    let reserved = [CHANGE_TYPE, "_commit_version", "_commit_timestamp"];
    match fields.iter().find(|field| reserved.contains(&field.name.to_lowercase().as_str())) {
        Some(field) => Err(CodecError::Invalid(format!(
            "the change data feed has a column {} of its own; rename the table's",
            quote(&field.name)
        ))),
        None => Ok(()),
    }
}

/// Refuses the options `given` to a handle that have bad values, or would do nothing.
pub fn check_handle_options(stored: &Schema, given: &Options) -> CodecResult<()> {
    given.check_for_writers(stored.fields())?;
    spelling::check_handle_options(
        stored.fields(),
        stored.options(),
        &given.0,
        &[INTERVAL, zone::OPTION],
    )?;
    given.parsed(INTERVAL, "a number above zero", |text| text.parse::<NonZeroU32>().ok()).map(drop)
}

/// The schema with this id, if `schema` is what became of it when columns were added at its end.
pub fn ancestor(schema: &Schema, id: SchemaId) -> Option<Schema> {
    let keys = schema.partition_keys();
    let mut starts = (1..=schema.fields().len()).map(|count| &schema.fields()[..count]);
    let fields = starts.find(|fields| ids::schema_id(fields, keys, &Duties::default()) == id)?;
    of_columns(fields.to_vec(), keys, schema.options().clone(), Ok(())).ok()
}

/// How many commits lie between two checkpoints, and whether the table itself says so.
pub fn checkpoint_interval(schema: &Schema) -> (u64, bool) {
    let interval = schema.options().get(INTERVAL).and_then(|text| text.trim().parse().ok());
    (interval.map_or(INTERVAL_DEFAULT, NonZeroU64::get), interval.is_some())
}
