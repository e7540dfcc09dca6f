//! A schema file as a schema of Lakelatch's model.

use std::sync::Arc;

use lakelatch_core::{
    Capabilities, Changelog, CodecResult, Partitioner, Schema, SchemaId, TableSpec,
};

use super::SchemaFile;
use crate::codec::partition::Folders;

impl SchemaFile {
    /// What the rest of Lakelatch knows of it. A feature that is not implemented is no error here:
    /// the schema refuses it when it is asked to read or to write.
    pub fn to_schema(&self) -> CodecResult<Schema> {
        let table = TableSpec {
            fields: self.fields.clone(),
            partition_keys: self.partition_keys.clone(),
            primary_key: self.primary_keys.clone(),
            options: self.options.clone(),
        };
        let capabilities = Capabilities {
            readable: self.check_readable(),
            writable: self.check_writable(),
            rewritable: Ok(()),
            primary_key: self.keys(),
            bucketing: self.bucketing().unwrap_or_default(),
            rules: Vec::new(),
            void_columns: Vec::new(),
            changelog: self.has_input_changelog().then_some(Changelog::Input),
            marks_rows: self.has_vectors(),
            counts_deleted_rows: true,
            row_id_fields: None,
            has_row_tracking: self.has_row_tracking(),
            has_data_evolution: self.has_data_evolution(),
            stores_partition_columns: true,
            names_file_formats: true,
            allows_extra_columns: false,
            reader_features: Vec::new(),
            records_paths: false,
            field_ids: None,
        };
        Schema::new(SchemaId(self.id), table, Arc::new(self.folders()), capabilities)
    }

    /// How it is partitioned, unless the folders of its partitions cannot be found.
    pub fn partitioner(&self) -> CodecResult<Partitioner> {
        self.partition_legacy_name()?;
        let (spec, folders) = (self.partition_spec()?, self.folders());
        folders.check_readable(&spec)?;
        Ok(Partitioner::new(spec, Arc::new(folders)))
    }

    /// Takes a bad value of an option for its default. [`Self::partitioner`] refuses that.
    pub(crate) fn folders(&self) -> Folders {
        Folders {
            default_name: self.partition_default_name().into(),
            has_legacy_names: self.partition_legacy_name().unwrap_or(true),
        }
    }
}
