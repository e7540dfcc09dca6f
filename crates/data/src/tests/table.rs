//! Schemas for tests, of a format that keeps each partition's files in one bucket's folder.

use std::sync::Arc;

use lakelatch_core::types::{Field, TypeKind, number_fields, parse_fields};
use lakelatch_core::{
    Capabilities, CodecResult, Datum, FileLayout, Options, PartitionSpec, Partitioner, Schema,
    SchemaId, TableSpec,
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Folders {
    Flat,
    ByBucket,
}

impl FileLayout for Folders {
    fn null_name(&self) -> &str {
        "null"
    }

    fn check_value(&self, _: &Datum, _: &TypeKind) -> CodecResult<()> {
        Ok(())
    }

    fn folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String> {
        Ok(Partitioner::new(spec.clone(), Arc::new(*self)).display(values))
    }

    fn new_folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String> {
        self.folder(spec, values)
    }

    fn bucket_folder(&self, bucket: i32) -> CodecResult<Option<String>> {
        Ok(matches!(self, Self::ByBucket).then(|| format!("bucket-{bucket}")))
    }
}

/// A table's first schema, whose fields are numbered from 0.
pub(super) fn table(
    mut fields: Vec<Field>,
    keys: &[&str],
    options: &[(&str, &str)],
) -> Arc<Schema> {
    number_fields(&mut fields, &mut 0);
    let partition_keys = keys.iter().map(|key| key.to_string()).collect();
    let options = options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    build(
        0,
        TableSpec { fields, partition_keys, primary_key: Vec::new(), options: Options(options) },
    )
}

/// A later schema, with these field ids: each field's, and then those of the fields inside it.
pub(super) fn evolved(columns: &str, ids: &[i32]) -> Arc<Schema> {
    fn renumber(fields: &mut [Field], ids: &[i32]) {
        for field in fields {
            field.id = ids[field.id as usize];
            if let TypeKind::Array(element) = &mut field.data_type.kind
                && let TypeKind::Row(inner) = &mut element.kind
            {
                renumber(inner, ids);
            }
        }
    }
    let mut fields = parse_fields(columns).unwrap();
    renumber(&mut fields, ids);
    build(1, TableSpec { fields, ..TableSpec::default() })
}

fn build(id: u64, table: TableSpec) -> Arc<Schema> {
    let layout = Arc::new(Folders::ByBucket);
    Arc::new(Schema::new(SchemaId(id), table, layout, plain_capabilities()).unwrap())
}

pub(super) fn plain_capabilities() -> Capabilities {
    Capabilities {
        readable: Ok(()),
        writable: Ok(()),
        rewritable: Ok(()),
        primary_key: Ok(None),
        bucketing: None,
        rules: Vec::new(),
        void_columns: Vec::new(),
        changelog: None,
        marks_rows: false,
        counts_deleted_rows: false,
        row_id_fields: None,
        has_row_tracking: false,
        has_data_evolution: false,
        stores_partition_columns: true,
        names_file_formats: true,
        allows_extra_columns: false,
        reader_features: Vec::new(),
        records_paths: false,
        field_ids: None,
    }
}
