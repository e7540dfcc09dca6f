//! A table's metadata as a [`Schema`], and changes to it.

mod admits;
mod columns;
mod declared;
mod defaults;
mod folders;
mod name_mapping;
pub(crate) mod new_types;
mod next;
pub(crate) mod options;

use std::sync::Arc;

use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::{
    Capabilities, CodecResult, Options, PartitionSpec, Schema, SchemaId, TableSpec, invalid, quote,
    unsupported,
};

pub use self::admits::admits;
use self::columns::Columns;
pub(crate) use self::declared::declaration;
pub use self::folders::DATA_FOLDER;
use self::folders::DataFolders;
pub use self::name_mapping::{NAME_MAPPING, name_mapping};
pub use self::next::next;
pub use self::options::{FORMAT_VERSION, MERGES_MANIFESTS, check_handle_options};
use crate::codec::metadata::{Metadata, version_1_refusal};
use crate::codec::partitioning::Partitioning;

/// The columns in which copied rows keep their id and the sequence number of their last change.
const ROW_ID_COLUMNS: [(i32, &str); 2] =
    [(2_147_483_540, "_row_id"), (2_147_483_539, "_last_updated_sequence_number")];

/// The id of a table's columns `schema_id` under the partitioning `spec_id`. A file's partition
/// means nothing without the latter. Tasks keep it for good, so **this definition never changes**.
pub fn id_of(schema_id: i32, spec_id: i32) -> SchemaId {
    SchemaId(u64::from(spec_id.cast_unsigned()) << 32 | u64::from(schema_id.cast_unsigned()))
}

/// The `schema_id` and the `spec_id` that [`id_of`] was given.
pub fn parts_of(id: SchemaId) -> (i32, i32) {
    (id.0 as i32, (id.0 >> 32) as i32)
}

/// The columns `schema_id` of a table, with its present partitioning and properties, and with the
/// options of a handle in place of its own. Refuses columns that cannot be read.
///
/// Columns from before one that the table is now partitioned by have no partitioning, and are only
/// for reading.
pub fn describe(
    metadata: &Metadata,
    schema_id: i32,
    handle_options: &Options,
) -> CodecResult<Schema> {
    describe_id(metadata, id_of(schema_id, metadata.default_spec_id), handle_options)
}

/// Like [`describe`], for the schema that has this very id, whose partitioning may be an older one.
pub fn describe_id(
    metadata: &Metadata,
    id: SchemaId,
    handle_options: &Options,
) -> CodecResult<Schema> {
    let (schema_id, spec_id) = parts_of(id);
    let Columns { mut fields, mut ids, void_columns, unwritable } =
        Columns::decode(metadata.schema(schema_id)?)?;
    declared::attach(&mut fields, &ids, &metadata.properties);
    ids.names = name_mapping::decode(&metadata.properties)?;
    let mut options = options::of_table(metadata, &fields);
    options.extend(handle_options.0.clone());

    let partitioning = Partitioning::of(metadata, spec_id)?;
    let sources: Vec<_> = partitioning.active().map(|it| (it.source_id, it.transform)).collect();
    let spec = match PartitionSpec::of_sources(&fields, &sources) {
        Err(error)
            if schema_id == metadata.current_schema_id && spec_id == metadata.default_spec_id =>
        {
            return Err(error.stored());
        }
        spec => spec,
    };
    let has_row_ids = metadata.format_version > 2;
    let readable = check_unencrypted(metadata).and(partitioning.check_readable());
    let writable = (readable.clone())
        .and(if metadata.format_version < 2 { Err(version_1_refusal()) } else { Ok(()) })
        .and(unwritable.map_or(Ok(()), Err))
        .and(partitioning.check_known())
        .and(spec.as_ref().map(drop).map_err(Clone::clone))
        .and(if has_row_ids { check_row_id_names(&fields) } else { Ok(()) })
        .and(options.check_for_writers(&fields));
    let row_id_fields =
        ROW_ID_COLUMNS.map(|(id, name)| Field::new(id, name, DataType::nullable(TypeKind::BigInt)));
    let capabilities = Capabilities {
        readable,
        writable,
        rewritable: Ok(()),
        primary_key: Ok(None),
        bucketing: None,
        rules: Vec::new(),
        void_columns,
        changelog: None,
        marks_rows: has_row_ids && !options::copies_on_write(&options),
        counts_deleted_rows: true,
        row_id_fields: has_row_ids.then_some(row_id_fields),
        has_row_tracking: false,
        has_data_evolution: false,
        stores_partition_columns: true,
        names_file_formats: false,
        allows_extra_columns: true,
        reader_features: Vec::from_iter(has_row_ids.then(|| format!("{FORMAT_VERSION} 3"))),
        records_paths: true,
        field_ids: Some(ids.into()),
    };
    let table = TableSpec { fields, options, ..TableSpec::default() };
    let layout = Arc::new(DataFolders(partitioning.parts));
    Ok(Schema::with_spec(id, table, spec.unwrap_or_default(), layout, capabilities))
}

/// The columns of all schemas but the current one, newest first. Those of a schema that cannot be
/// read are left out.
pub fn older_columns(metadata: &Metadata) -> Vec<Field> {
    let older =
        metadata.schemas.iter().rev().filter(|it| it.schema_id != metadata.current_schema_id);
    older.filter_map(|schema| Columns::decode(schema).ok()).flat_map(|it| it.fields).collect()
}

fn check_unencrypted(metadata: &Metadata) -> CodecResult<()> {
    match metadata.properties.contains_key("encryption.key-id") {
        true => Err(unsupported!("an encrypted Iceberg table; use an engine that has its keys")),
        false => Ok(()),
    }
}

fn check_row_id_names(fields: &[Field]) -> CodecResult<()> {
    match fields.iter().find(|field| ROW_ID_COLUMNS.iter().any(|(_, name)| field.name == *name)) {
        Some(field) => Err(invalid!(
            "Iceberg's format version 3 has a column {} of its own; rename the table's",
            quote(&field.name)
        )),
        None => Ok(()),
    }
}
