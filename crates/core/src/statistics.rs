//! What the metadata says about the values in a data file.

use std::any::Any;
use std::fmt::Debug;

use crate::types::DataType;
use crate::{CodecResult, Datum, Schema};

/// The part of a file's record that stays encoded until it is needed. Most calls never look at it.
pub trait FileDetails: Any + Debug + Send + Sync {
    /// The statistics of those columns that have any, given the schema that the file was `written`
    /// with.
    fn column_stats(&self, written: &Schema) -> CodecResult<Vec<ColumnStats>>;

    /// The lowest and the highest key in a keyed table's file, whose key columns have `types`.
    fn key_range(&self, types: &[DataType]) -> CodecResult<KeyRange>;

    /// A digest of whatever else the format tells two records of one path apart by, or else 0.
    fn revision(&self) -> u128;
}

/// One column's statistics in one file. A bound holds for every value, or is absent.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct ColumnStats {
    /// The id of the column.
    pub field_id: i32,
    /// No value is lower.
    pub min: Option<Datum>,
    /// No value is higher.
    pub max: Option<Datum>,
    /// How many values are null, if that is known.
    pub null_count: Option<u64>,
}

/// The first and the last key of a sorted file. Both are empty in an append table.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct KeyRange {
    /// The first.
    pub min: Vec<Option<Datum>>,
    /// The last.
    pub max: Vec<Option<Datum>>,
}

/// The details of a file that has just been written.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct FileStats {
    /// The statistics of its columns. In a keyed table, the copies of the key's are among them.
    pub columns: Vec<ColumnStats>,
    /// Its first and last key.
    pub key_range: KeyRange,
}

impl FileDetails for FileStats {
    fn column_stats(&self, _: &Schema) -> CodecResult<Vec<ColumnStats>> {
        Ok(self.columns.clone())
    }

    fn key_range(&self, _: &[DataType]) -> CodecResult<KeyRange> {
        Ok(self.key_range.clone())
    }

    fn revision(&self) -> u128 {
        0
    }
}
