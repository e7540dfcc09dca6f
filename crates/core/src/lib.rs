//! Lakelatch's model of a table, which knows no format and does no I/O.
//!
//! This crate is internal to Lakelatch, and makes no promise of stability: use `lakelatch`.
//!
//! A table has a [`TableId`], and versions of its [`Schema`]. A snapshot is a list of
//! [`DataFile`]s, and a commit applies a [`ChangeSet`] to that list. What differs between formats
//! is data: a schema's [`Capabilities`] and its [`FileLayout`]. [`v1`] has the encodings that
//! Lakelatch's first stored version froze.

mod buckets;
mod capabilities;
mod change_set;
mod codec_error;
mod data_file;
mod datum;
pub mod datum_text;
mod delete_file;
mod error;
mod field_ids;
mod options;
mod partition;
mod partition_spec;
mod primary_key;
mod read_error;
pub mod row_ids;
mod schema;
pub mod schema_change;
mod snapshot_info;
pub mod spelling;
mod statistics;
pub mod sync;
mod table_id;
mod table_spec;
mod transform;
pub mod types;
pub mod v1;
pub mod vector;

pub use self::buckets::{Bucket, BucketFunction, Bucketing};
pub use self::capabilities::{Capabilities, Changelog, Rule};
pub use self::change_set::{ChangeSet, Marks, Removal, Scope};
pub use self::codec_error::{CodecError, CodecResult, quote};
pub use self::data_file::{DataFile, FileKey, FileSource, FormerPartition, without};
pub use self::datum::{Datum, NANOS_PER_MILLI};
pub use self::delete_file::{DeleteFile, DeleteKind, UnresolvedFile};
pub use self::error::{CHECK_ADVICE, Error, ErrorKind, Result};
pub use self::field_ids::{FieldIds, FixedBytes};
pub use self::options::{Compression, Options, StatsMode, WRITER_OPTIONS, parse_size};
pub use self::partition::{FileLayout, PartitionValues, Partitioner, check_file_name};
pub use self::partition_spec::{PartitionField, PartitionSpec};
pub use self::primary_key::{AggregateFunction, KIND_COLUMN, MergeEngine, PrimaryKey};
pub use self::read_error::{ReadError, ReadResult, describe, unless_missing};
pub use self::schema::{Schema, SchemaId};
pub use self::schema_change::SchemaChange;
pub use self::snapshot_info::{SnapshotInfo, SnapshotKind};
pub use self::statistics::{ColumnStats, FileDetails, FileStats, KeyRange};
pub use self::table_id::TableId;
pub use self::table_spec::TableSpec;
pub use self::transform::{Transform, split_list as split_partition_keys};
pub use self::vector::{DeletionVector, VectorPlace};
