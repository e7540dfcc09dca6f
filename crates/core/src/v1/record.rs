//! A data file as a serialized task holds it.

use std::sync::Arc;

use crate::check_file_name;
use lakelatch_protocol::storage::Path;
use serde::{Deserialize, Serialize};

use super::{FormerRecord, Stats, base64_bytes, decode_partition, encode_partition, row};
use crate::types::{DataType, Field};
use crate::{
    Bucket, CodecResult, ColumnStats, DataFile, FileDetails, FileSource, KeyRange, Partitioner,
    PrimaryKey, Schema, SchemaId, corrupt,
};

/// A [`DataFile`] in a form that can be read back without its table.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct FileRecord {
    kind: Kind,
    /// The partition's values, as a binary row.
    #[serde(with = "base64_bytes")]
    pub partition: Vec<u8>,
    /// Its place under an older partitioning. Only a file that a merge reads can have one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub former_partition: Option<FormerRecord>,
    /// The number of the bucket.
    pub bucket: i32,
    /// How many buckets the partition has.
    pub total_buckets: i32,
    /// The rest.
    pub file: FileMeta,
}

/// The form has room for removals, but a task only adds files.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Add,
    Delete,
}

/// Most of a [`FileRecord`]. Its serde form leaves out what an appended file does not use.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct FileMeta {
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
    pub schema_id: SchemaId,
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
    /// What made the file.
    pub source: Option<FileSource>,
    /// The columns that `value_stats` covers; `None` means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_stats_columns: Option<Vec<String>>,
    /// Its path below the table, unless its partition, bucket and name imply that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub external_path: Option<String>,
    /// The id of the first row, under row tracking.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_row_id: Option<i64>,
    /// The columns that the file holds; `None` means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub write_columns: Option<Vec<String>>,
}

impl FileRecord {
    /// The record of a file that was `written` with some schema, in a table with this `partitioner`.
    pub fn of(file: &DataFile, written: &Schema, partitioner: &Partitioner) -> CodecResult<Self> {
        file.check_supported()?;
        let (known, key) = (file.details.column_stats(written)?, written.keys()?);
        let (copies, types) = key_fields(key.as_ref());
        let range = file.details.key_range(&types)?;
        let encode_key = |key: &[_]| {
            if key.len() == types.len() { row::encode(key, &types) } else { empty_row() }
        };
        let (value_stats, covered) = Stats::encode(written.fields(), &known);
        // Readers differ on what "all columns" means for a file that holds only some.
        let is_implied = covered.len() == written.fields().len() && file.columns.is_none();
        let implied_path = partitioner.path(&file.partition, file.bucket.number, file.name())?;
        Ok(Self {
            kind: Kind::Add,
            partition: encode_partition(partitioner, &file.partition),
            former_partition: file.former_partition.as_deref().map(FormerRecord::of),
            bucket: file.bucket.number,
            total_buckets: file.bucket.count,
            file: FileMeta {
                name: file.name().into(),
                size: file.size,
                rows: file.rows,
                min_key: encode_key(&range.min),
                max_key: encode_key(&range.max),
                key_stats: Stats::encode(copies, &known).0,
                value_stats,
                min_sequence_number: file.min_sequence_number,
                max_sequence_number: file.max_sequence_number,
                schema_id: file.schema_id,
                level: file.level,
                extra_files: Vec::new(),
                created_ms: file.created_ms,
                delete_row_count: file.delete_row_count,
                source: file.source,
                value_stats_columns: (!is_implied).then_some(covered),
                external_path: (file.path != implied_path).then(|| file.path.to_string()),
                first_row_id: file.first_row_id,
                write_columns: file.columns.clone(),
            },
        })
    }

    /// The file that it stands for in a table with this `partitioner`.
    pub fn to_file(&self, partitioner: &Partitioner) -> CodecResult<DataFile> {
        if self.kind != Kind::Add {
            return Err(corrupt!("a task cannot remove a file"));
        }
        let (file, partition) = (&self.file, decode_partition(partitioner, &self.partition)?);
        let path = match &file.external_path {
            Some(path) => {
                path.split('/').try_for_each(check_file_name)?;
                Path::parse(path).map_err(|cause| corrupt!("{cause}"))?
            }
            None => partitioner.path(&partition, self.bucket, &file.name)?,
        };
        let former = self.former_partition.as_ref().map(FormerRecord::decode).transpose()?;
        Ok(DataFile {
            path,
            size: file.size,
            rows: file.rows,
            schema_id: file.schema_id,
            partition,
            former_partition: former.map(Arc::new),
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
            details: Arc::new(file.clone()),
        })
    }
}

impl FileDetails for FileMeta {
    fn column_stats(&self, written: &Schema) -> CodecResult<Vec<ColumnStats>> {
        let mut known =
            self.value_stats.decode(written.fields(), self.value_stats_columns.as_deref())?;
        known.extend(self.key_stats.decode(key_fields(written.keys()?.as_ref()).0, None)?);
        Ok(known)
    }

    fn key_range(&self, types: &[DataType]) -> CodecResult<KeyRange> {
        Ok(KeyRange {
            min: row::decode(&self.min_key, types)?,
            max: row::decode(&self.max_key, types)?,
        })
    }

    fn revision(&self) -> u128 {
        0
    }
}

/// The copies of a key's columns, and their types. An append table has none.
fn key_fields(key: Option<&PrimaryKey>) -> (&[Field], Vec<DataType>) {
    let copies = key.map_or(&[][..], PrimaryKey::copies);
    (copies, copies.iter().map(|field| field.data_type.clone()).collect())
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
