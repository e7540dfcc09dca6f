//! What a manifest says about one data file.

use lakelatch_core::v1::{self, Stats, row};
use lakelatch_core::{CodecResult, Datum, FileSource, Partitioner, quote, unsupported};
use lakelatch_protocol::storage::Path;

/// A data file, apart from its partition and bucket.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub struct DataFileMeta {
    /// The bare file name, whose extension gives the format.
    pub name: String,
    /// The size in bytes.
    pub size: u64,
    /// The number of rows.
    pub rows: u64,
    /// The lowest primary key, as a binary row.
    pub min_key: Vec<u8>,
    /// The highest primary key, as a binary row.
    pub max_key: Vec<u8>,
    /// Statistics of the primary key's columns.
    pub key_stats: Stats,
    /// Statistics of the columns in `value_stats_columns`.
    pub value_stats: Stats,
    /// The lowest sequence number.
    pub min_sequence_number: i64,
    /// The highest sequence number.
    pub max_sequence_number: i64,
    /// The schema with which the file was written.
    pub schema_id: u64,
    /// The level in a primary-key table's merge tree.
    pub level: i32,
    /// Files that go with this one, such as its index.
    pub extra_files: Vec<String>,
    /// When the file was written, in milliseconds since 1970.
    pub created_ms: Option<i64>,
    /// How many rows are deletions.
    pub delete_row_count: Option<i64>,
    /// A small file index, held in the manifest itself.
    pub embedded_index: Option<Vec<u8>>,
    /// What made the file.
    pub source: Option<FileSource>,
    /// The columns that `value_stats` covers; `None` means all.
    pub value_stats_columns: Option<Vec<String>>,
    /// The file's full address, if it lies outside the table.
    pub external_path: Option<String>,
    /// The id of the first row, under row tracking.
    pub first_row_id: Option<i64>,
    /// The columns that the file holds; `None` means all.
    pub write_columns: Option<Vec<String>>,
    /// A sequence number for each column that the file holds.
    pub write_column_sequences: Option<Vec<i64>>,
    /// A field of a newer writer that has a value for this file. It cannot be written back.
    pub unknown_field: Option<String>,
}

impl DataFileMeta {
    /// The id after its last row, if its rows have ids.
    pub fn row_id_end(&self) -> Option<i64> {
        self.first_row_id.map(|first| first.saturating_add_unsigned(self.rows))
    }

    /// A new file of an append table.
    pub fn appended(
        name: impl Into<String>,
        size: u64,
        rows: u64,
        value_stats: Stats,
        value_stats_columns: Option<Vec<String>>,
        schema_id: u64,
        created_ms: i64,
    ) -> Self {
        Self {
            name: name.into(),
            size,
            rows,
            min_key: row::EMPTY.into(),
            max_key: row::EMPTY.into(),
            key_stats: Stats::empty(),
            value_stats,
            min_sequence_number: 0,
            max_sequence_number: 0,
            schema_id,
            level: 0,
            extra_files: Vec::new(),
            created_ms: Some(created_ms),
            delete_row_count: Some(0),
            embedded_index: None,
            source: Some(FileSource::Append),
            value_stats_columns,
            external_path: None,
            first_row_id: None,
            write_columns: None,
            write_column_sequences: None,
            unknown_field: None,
        }
    }
}

/// Whether an entry adds its file or deletes it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum EntryKind {
    /// The file joins the table.
    Add,
    /// The file leaves the table.
    Delete,
}

/// One record of a manifest.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct ManifestEntry {
    /// Whether the file is added or deleted.
    pub kind: EntryKind,
    /// The partition's values, as a binary row.
    pub partition: Vec<u8>,
    /// The bucket: 0 in a table without buckets.
    pub bucket: i32,
    /// The number of buckets: -1 in a table without buckets.
    pub total_buckets: i32,
    /// The file.
    pub file: DataFileMeta,
}

/// What a delete must share with an add to cancel it.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Identity {
    name: String,
    partition: Vec<u8>,
    bucket: i32,
    level: i32,
    extra_files: Vec<String>,
    embedded_index: Option<Vec<u8>>,
    external_path: Option<String>,
}

impl ManifestEntry {
    /// The entry that adds a file to an append table without buckets.
    pub fn appended(partition: Vec<u8>, file: DataFileMeta) -> Self {
        Self { kind: EntryKind::Add, partition, bucket: 0, total_buckets: -1, file }
    }

    /// The identity of the entry's file.
    pub fn identity(&self) -> Identity {
        Identity {
            name: self.file.name.clone(),
            partition: self.partition.clone(),
            bucket: self.bucket,
            level: self.file.level,
            extra_files: self.file.extra_files.clone(),
            embedded_index: self.file.embedded_index.clone(),
            external_path: self.file.external_path.clone(),
        }
    }

    /// The file's path below the table's directory, which it cannot leave.
    pub fn path(&self, partitioner: &Partitioner) -> CodecResult<Path> {
        self.path_in(partitioner, &v1::decode_partition(partitioner, &self.partition)?)
    }

    pub(super) fn path_in(
        &self,
        partitioner: &Partitioner,
        partition: &[Option<Datum>],
    ) -> CodecResult<Path> {
        if let Some(path) = &self.file.external_path {
            return Err(unsupported!("a data file at an external path ({})", quote(path)));
        }
        partitioner.path(partition, self.bucket, &self.file.name)
    }
}
