//! What a format says about a table, so that no other code needs to know which format it is.

use std::sync::Arc;

use crate::types::Field;
use crate::{Bucketing, CodecResult, FieldIds, PrimaryKey};

/// What a table with some schema can do, and how its data files are to be read.
///
/// It has no default. A format that forgot one of these would give wrong rows.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Capabilities {
    /// The refusal, if its rows would not be read correctly.
    pub readable: CodecResult<()>,
    /// The refusal, if a write would be wrong or incomplete.
    pub writable: CodecResult<()>,
    /// The refusal, if rows would lose something by being copied to other files.
    pub rewritable: CodecResult<()>,
    /// The rules of its primary key if it has one, or why they cannot be followed.
    pub primary_key: CodecResult<Option<PrimaryKey>>,
    /// Its buckets, if it has some and no primary key.
    pub bucketing: Option<Bucketing>,
    /// What every row that is written must satisfy.
    pub rules: Vec<Rule>,
    /// The columns that can hold nothing but nulls, and are in no data file.
    pub void_columns: Vec<String>,
    /// What writers must add for the readers that follow its changes.
    pub changelog: Option<Changelog>,
    /// Whether a merge marks rows in deletion vectors, instead of rewriting their files.
    pub marks_rows: bool,
    /// Whether a snapshot's count of rows takes in those that deletion vectors delete.
    pub counts_deleted_rows: bool,
    /// If rows must keep their ids when they are copied, the extra columns that then hold each row's
    /// id and the snapshot that last changed it. A null there stands for what its file implies:
    /// its `first_row_id` plus the row's position, and its `min_sequence_number`. Under
    /// [`field_ids`](Self::field_ids) a file may have no first id yet, and the nulls then stay.
    pub row_id_fields: Option<[Field; 2]>,
    /// Whether each commit gives its new rows ids, which are known by their position alone.
    pub has_row_tracking: bool,
    /// Whether files with the same row ids overlay each other's columns.
    pub has_data_evolution: bool,
    /// Whether partition columns are read from the data files. If not, the values in the metadata
    /// count, whatever a file holds.
    pub stores_partition_columns: bool,
    /// Whether a data file's extension says how it is encoded. If not, all are Parquet.
    pub names_file_formats: bool,
    /// Whether writers may keep columns of their own in data files.
    pub allows_extra_columns: bool,
    /// What its readers must implement beyond the basics, in the format's own words.
    pub reader_features: Vec<String>,
    /// Whether the metadata holds each file's path. If not, the partition and the bucket give it.
    pub records_paths: bool,
    /// What its data files are like, if they are written and read by field id alone. Then
    /// `stores_partition_columns` and `allows_extra_columns` do not count.
    pub field_ids: Option<Arc<FieldIds>>,
}

/// A demand on every row, as an expression in Spark's SQL.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Rule {
    /// The expression must be true.
    Check {
        /// What messages call it, such as `the constraint "positive"`.
        name: String,
        /// The expression.
        expression: String,
    },
    /// A column must hold the value of the expression.
    Generated {
        /// The column's name.
        column: String,
        /// The expression.
        expression: String,
    },
}

/// The files that tell streaming readers what a commit has changed.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Changelog {
    /// Every row that a keyed table was given, with its kind.
    Input,
    /// The rows that a merge inserted or deleted, and those that it updated before and after.
    Merges {
        /// The folder that holds the files, in the folders of their partitions.
        folder: &'static str,
        /// The extra column that says which of these a row is.
        kind_field: Box<Field>,
    },
}
