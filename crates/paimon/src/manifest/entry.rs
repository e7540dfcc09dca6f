//! What a manifest says about one data file.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::{corrupt, quote, unsupported};
use crate::partition::Partitioner;
use crate::row;

/// The bucket of files that wait to be given one.
const POSTPONED_BUCKET: i32 = -2;

/// Bounds and null counts of some columns.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Stats {
    /// A [binary row](crate::row) of lower bounds; null where there is none.
    #[serde(with = "base64_bytes")]
    pub min_values: Vec<u8>,
    /// A [binary row](crate::row) of upper bounds; null where there is none.
    #[serde(with = "base64_bytes")]
    pub max_values: Vec<u8>,
    /// Each column's number of nulls, where known.
    pub null_counts: Option<Vec<Option<i64>>>,
}

impl Stats {
    /// The statistics of no columns.
    pub fn empty() -> Self {
        Self { min_values: empty_row(), max_values: empty_row(), null_counts: Some(Vec::new()) }
    }

    fn is_empty(&self) -> bool {
        *self == Self::empty()
    }
}

/// What made a data file.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileSource {
    /// A writer of new rows.
    Append,
    /// A compaction.
    Compact,
}

/// A data file. Its serde form leaves out what an appended file does not use.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DataFile {
    /// The bare file name, whose extension gives the format.
    pub name: String,
    /// The size in bytes.
    pub size: u64,
    /// The number of rows.
    pub rows: u64,
    /// The lowest primary key, as a binary row.
    #[serde(default = "empty_row", skip_serializing_if = "is_empty_row", with = "base64_bytes")]
    pub min_key: Vec<u8>,
    /// The highest primary key, as a binary row.
    #[serde(default = "empty_row", skip_serializing_if = "is_empty_row", with = "base64_bytes")]
    pub max_key: Vec<u8>,
    /// Statistics of the primary key's columns.
    #[serde(default = "Stats::empty", skip_serializing_if = "Stats::is_empty")]
    pub key_stats: Stats,
    /// Statistics of the columns in `value_stats_columns`.
    #[serde(default = "Stats::empty", skip_serializing_if = "Stats::is_empty")]
    pub value_stats: Stats,
    /// The lowest sequence number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_sequence_number: i64,
    /// The highest sequence number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_sequence_number: i64,
    /// The schema with which the file was written.
    pub schema_id: u64,
    /// The level in a primary-key table's merge tree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub level: i32,
    /// Files that go with this one, such as its index.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_files: Vec<String>,
    /// When the file was written, in milliseconds since 1970.
    pub created_ms: Option<i64>,
    /// How many rows are deletions.
    pub delete_row_count: Option<i64>,
    /// A small file index, held in the manifest itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub embedded_index: Option<Vec<u8>>,
    /// What made the file.
    pub source: Option<FileSource>,
    /// The columns that `value_stats` covers; `None` means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_stats_columns: Option<Vec<String>>,
    /// The file's full address, if it lies outside the table. In a Delta table, its path below
    /// the table, if that is not in its partition's folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub external_path: Option<String>,
    /// The id of the first row, under row tracking.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_row_id: Option<i64>,
    /// The columns that the file holds; `None` means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub write_columns: Option<Vec<String>>,
    /// A sequence number for each column that the file holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub write_column_sequences: Option<Vec<i64>>,
    /// A field of a newer writer that has a value for this file. It cannot be written back.
    #[serde(skip)]
    pub unknown_field: Option<String>,
}

impl DataFile {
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
            min_key: empty_row(),
            max_key: empty_row(),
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
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    /// The file joins the table.
    Add,
    /// The file leaves the table.
    Delete,
}

/// One record of a manifest.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Entry {
    /// Whether the file is added or deleted.
    pub kind: EntryKind,
    /// The partition's values, as a binary row.
    #[serde(with = "base64_bytes")]
    pub partition: Vec<u8>,
    /// The bucket: 0 in a table without buckets.
    pub bucket: i32,
    /// The number of buckets: -1 in a table without buckets.
    pub total_buckets: i32,
    /// The file.
    pub file: DataFile,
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

impl Entry {
    /// The entry that adds a file to an append table without buckets.
    pub fn appended(partition: Vec<u8>, file: DataFile) -> Self {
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
    pub fn path(&self, partitioner: &Partitioner) -> Result<String> {
        let name = &self.file.name;
        if let Some(path) = &self.file.external_path {
            if partitioner.is_hive() {
                path.split('/').try_for_each(check_file_name)?;
                return Ok(path.clone());
            }
            return Err(unsupported!("a data file at an external path ({})", quote(path)));
        }
        check_file_name(name)?;
        let directory = partitioner.directory(&self.partition)?;
        let slash = if directory.is_empty() { "" } else { "/" };
        match self.bucket {
            _ if partitioner.is_hive() => Ok(format!("{directory}{slash}{name}")),
            POSTPONED_BUCKET => Ok(format!("{directory}{slash}bucket-postpone/{name}")),
            bucket @ 0.. => Ok(format!("{directory}{slash}bucket-{bucket}/{name}")),
            bucket => Err(corrupt!("data file {} is in bucket {bucket}", quote(name))),
        }
    }
}

/// Metadata holds bare names; anything else could reach outside the table.
pub(crate) fn check_file_name(name: &str) -> Result<()> {
    let separates = |character: char| character.is_control() || "/\\".contains(character);
    if matches!(name, "" | "." | "..") || name.contains(separates) {
        return Err(corrupt!("{} is not a bare file name", quote(name)));
    }
    Ok(())
}

fn empty_row() -> Vec<u8> {
    row::EMPTY.to_vec()
}

fn is_empty_row(bytes: &[u8]) -> bool {
    bytes == row::EMPTY
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

mod base64_bytes {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}
