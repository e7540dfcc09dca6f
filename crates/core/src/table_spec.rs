//! A table that is yet to be created.

use crate::Options;
use crate::types::Field;

/// What a caller asks of a new table. A format validates it, numbers its fields and adds defaults.
#[derive(Clone, Debug, Default)]
pub struct TableSpec {
    /// The columns.
    pub fields: Vec<Field>,
    /// The [keys](crate::PartitionSpec) of the partitioning, outermost first.
    pub partition_keys: Vec<String>,
    /// The names of the primary key's columns, or none for an append table.
    pub primary_key: Vec<String>,
    /// The options to store.
    pub options: Options,
}
