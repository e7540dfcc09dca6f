//! A data file, as a snapshot lists it.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakelatch_protocol::storage::Path;
use serde::{Deserialize, Serialize};

use crate::{
    Bucket, CodecResult, Datum, DeletionVector, FileDetails, FileStats, PartitionValues, Schema,
    SchemaId, Transform, quote, unsupported,
};

/// A Parquet file of a table, and what is known about it without opening it.
#[derive(Clone, Debug)]
pub struct DataFile {
    /// Where it is, below the table's folder.
    pub path: Path,
    /// Its size in bytes.
    pub size: u64,
    /// How many rows it holds, with those that `deletes` names.
    pub rows: u64,
    /// The schema with which it was written. Under [`FieldIds`](crate::FieldIds) it may be any that
    /// `partition` and the statistics fit, such as the snapshot's.
    pub schema_id: SchemaId,
    /// The partition of all its rows. If it has a `former_partition`, this is a null for each part
    /// of the present partitioning, and means nothing.
    pub partition: PartitionValues,
    /// Set if it was written under another partitioning than the table has now, so that its rows
    /// may belong to any partitions.
    pub former_partition: Option<Arc<FormerPartition>>,
    /// The bucket of all its rows.
    pub bucket: Bucket,
    /// When it was written, in milliseconds since 1970, if that is known.
    pub created_ms: Option<i64>,
    /// What made it, if that is known.
    pub source: Option<FileSource>,
    /// Which of its rows no longer count. A new file has no such vector, so adding one that has is
    /// [refused](Self::check_supported).
    pub deletes: Option<DeletionVector>,
    /// The id of its first row, under row tracking.
    pub first_row_id: Option<i64>,
    /// The columns that it holds, unless that is all of its schema's.
    pub columns: Option<Vec<String>>,
    /// Its level in a keyed table's merge tree. The files of a level above 0 do not overlap.
    pub level: i32,
    /// The lowest sequence number of its rows. Under row tracking, the snapshot that added them.
    pub min_sequence_number: i64,
    /// The highest sequence number of its rows.
    pub max_sequence_number: i64,
    /// In a keyed table, how many of its rows delete their key, if that is known.
    pub delete_row_count: Option<i64>,
    /// Its statistics, and whatever else only its format understands.
    pub details: Arc<dyn FileDetails>,
}

/// What is known of the partition of a file that was written under an older partitioning.
///
/// Such a file is read like any other, and its rows go to their present partitions when a merge or
/// a full compaction copies them. [`Scope::holds_file`](crate::Scope::holds_file) refuses it.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct FormerPartition {
    /// The values of that partitioning's identity transforms, each with the id of its source. One
    /// may be of a type from which the field has been widened since.
    pub identity_values: Vec<(i32, Option<Datum>)>,
}

/// What made a data file.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileSource {
    /// A writer of new rows.
    Append,
    /// A compaction.
    Compact,
    /// A writer of the table's [changelog](crate::Changelog). Such a file holds no rows of the
    /// table, and is in no snapshot's list of data files.
    Changelog,
}

/// Tells whether two snapshots list the same file in the same way.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct FileKey {
    path: Path,
    deletes: Option<DeletionVector>,
    level: i32,
    revision: u128,
}

impl DataFile {
    /// A file of new rows in a table without buckets, with no statistics yet.
    pub fn new(
        path: Path,
        size: u64,
        rows: u64,
        schema_id: SchemaId,
        partition: PartitionValues,
    ) -> Self {
        Self {
            path,
            size,
            rows,
            schema_id,
            partition,
            former_partition: None,
            bucket: Bucket::SINGLE,
            created_ms: None,
            source: Some(FileSource::Append),
            deletes: None,
            first_row_id: None,
            columns: None,
            level: 0,
            min_sequence_number: 0,
            max_sequence_number: 0,
            delete_row_count: Some(0),
            details: Arc::new(FileStats::default()),
        }
    }

    /// Its name, without the folder.
    pub fn name(&self) -> &str {
        self.path.name()
    }

    /// Whether it is part of the changelog, and not of the table.
    pub fn is_changelog(&self) -> bool {
        self.source == Some(FileSource::Changelog)
    }

    /// The fields in which its partition gives all rows one value, by id. `written` is the schema
    /// that it names.
    pub fn identity_values(&self, written: &Schema) -> Vec<(i32, Option<Datum>)> {
        if let Some(former) = &self.former_partition {
            return former.identity_values.clone();
        }
        let parts = written.partitioner().spec().fields().iter().zip(self.partition.iter());
        let parts = parts.filter(|(field, _)| field.transform == Transform::Identity);
        parts.map(|(field, value)| (field.source_id, value.clone())).collect()
    }

    /// How many of its rows count.
    pub fn live_rows(&self) -> u64 {
        self.rows.saturating_sub(self.deletes.as_ref().map_or(0, |deletes| deletes.rows))
    }

    /// What its name shares with those of the other files of its writer: all but the last number.
    pub fn writer(&self) -> Option<&str> {
        Some(self.name().rsplit_once('-')?.0)
    }

    /// What it is known by. A compaction or a merge that read it conflicts once that key is gone.
    pub fn key(&self) -> FileKey {
        let (path, deletes) = (self.path.clone(), self.deletes.clone());
        FileKey { path, deletes, level: self.level, revision: self.details.revision() }
    }

    /// Refuses a file that would be stored as if it had more rows than count.
    pub fn check_supported(&self) -> CodecResult<()> {
        match self.deletes {
            Some(_) => Err(unsupported!("the deletion vector of data file {}", quote(self.name()))),
            None => Ok(()),
        }
    }
}

/// Those of `files` that are not among `others`.
pub fn without(files: &[DataFile], others: &[DataFile]) -> Vec<DataFile> {
    let others: BTreeSet<_> = others.iter().map(DataFile::key).collect();
    files.iter().filter(|file| !others.contains(&file.key())).cloned().collect()
}
