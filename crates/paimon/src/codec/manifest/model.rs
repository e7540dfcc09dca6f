//! Manifest entries as the data files of Lakelatch's model, and back.

use std::any::Any;
use std::sync::Arc;

use lakelatch_core::types::DataType;
use lakelatch_core::v1::{self, FileRecord, row};
use lakelatch_core::{
    Bucket, CodecResult, ColumnStats, DataFile, FileDetails, KeyRange, Partitioner, Schema,
    SchemaId, invalid, quote,
};
use lakelatch_protocol::Digest;

use super::{DataFileMeta, EntryKind, ManifestEntry};

impl ManifestEntry {
    /// The file that it adds. The entry stays with the file, since a delete must repeat it exactly.
    pub fn into_file(self, partitioner: &Partitioner) -> CodecResult<DataFile> {
        let (file, partition) = (&self.file, v1::decode_partition(partitioner, &self.partition)?);
        Ok(DataFile {
            path: self.path_in(partitioner, &partition)?,
            size: file.size,
            rows: file.rows,
            schema_id: SchemaId(file.schema_id),
            partition,
            former_partition: None,
            bucket: Bucket { number: self.bucket, count: self.total_buckets },
            created_ms: file.created_ms,
            source: file.source,
            deletes: None,
            first_row_id: file.first_row_id,
            columns: file.write_columns.clone(),
            level: file.level,
            min_sequence_number: file.min_sequence_number,
            max_sequence_number: file.max_sequence_number,
            delete_row_count: file.delete_row_count,
            details: Arc::new(self),
        })
    }

    /// The entry that [`into_file`](Self::into_file) made `file` of.
    pub fn behind(file: &DataFile) -> CodecResult<&Self> {
        let entry = (&*file.details as &dyn Any).downcast_ref();
        entry.ok_or_else(|| {
            invalid!("data file {} is not one that a snapshot listed", quote(file.name()))
        })
    }

    /// The entry that adds a new file, which was `written` with some schema.
    pub fn adding(
        file: &DataFile,
        written: &Schema,
        partitioner: &Partitioner,
    ) -> CodecResult<Self> {
        // Version 1's record was modelled on this entry, and encodes its rows in the same way.
        let FileRecord { partition, bucket, total_buckets, file: meta, .. } =
            FileRecord::of(file, written, partitioner)?;
        if let Some(path) = &meta.external_path {
            return Err(invalid!("data file {} is not in the folder of its bucket", quote(path)));
        }
        let file = DataFileMeta {
            name: meta.name,
            size: meta.size,
            rows: meta.rows,
            min_key: meta.min_key,
            max_key: meta.max_key,
            key_stats: meta.key_stats,
            value_stats: meta.value_stats,
            min_sequence_number: meta.min_sequence_number,
            max_sequence_number: meta.max_sequence_number,
            schema_id: meta.schema_id.0,
            level: meta.level,
            created_ms: meta.created_ms,
            delete_row_count: meta.delete_row_count,
            source: meta.source,
            value_stats_columns: meta.value_stats_columns,
            first_row_id: meta.first_row_id,
            write_columns: meta.write_columns,
            extra_files: Vec::new(),
            embedded_index: None,
            external_path: None,
            write_column_sequences: None,
            unknown_field: None,
        };
        Ok(Self { kind: EntryKind::Add, partition, bucket, total_buckets, file })
    }
}

impl FileDetails for ManifestEntry {
    fn column_stats(&self, written: &Schema) -> CodecResult<Vec<ColumnStats>> {
        self.file.value_stats.decode(written.fields(), self.file.value_stats_columns.as_deref())
    }

    fn key_range(&self, types: &[DataType]) -> CodecResult<KeyRange> {
        let DataFileMeta { min_key, max_key, .. } = &self.file;
        Ok(KeyRange { min: row::decode(min_key, types)?, max: row::decode(max_key, types)? })
    }

    /// Covers what an [`Identity`](super::Identity) has beside the path and the level.
    fn revision(&self) -> u128 {
        let DataFileMeta { extra_files, embedded_index, .. } = &self.file;
        let parts = extra_files.iter().map(String::as_bytes).chain(embedded_index.as_deref());
        let mut bytes = self.partition.clone();
        for part in parts {
            bytes.extend(part.len().to_le_bytes().iter().chain(part));
        }
        Digest::of(&bytes).0
    }
}
