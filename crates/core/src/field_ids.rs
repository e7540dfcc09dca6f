//! What the data path must know of a table whose data files are read by field id alone.

use std::collections::BTreeMap;

use crate::Datum;

/// Describes Parquet files that carry the table's own id on every field, element, key and value.
///
/// Such a table has no [`Mapping`](crate::types::Mapping)s: a file holds each field under its
/// [`id`](crate::types::Field::id). The maps below are by those ids, at any depth.
///
/// **Writing.** Elements and values are required if their types say so. A `TIME` is stored as
/// microseconds, and a `TIMESTAMP` as 64 bits of microseconds or nanoseconds. One with a precision
/// below 4 is refused, so a format describes its timestamps with 6 or 9.
///
/// **Reading.** The schema with which a file was written need not be known. Each field is found by
/// its id and brought to the table's present type, if no value changes. A `TIME` that is finer than
/// milliseconds is refused. A field that a file lacks has the file's identity partition value, or
/// else its [initial default](Self::initial_defaults), or else null.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct FieldIds {
    /// By the id of each array, that of its element. An array may itself be an element, a key or a
    /// value.
    pub elements: BTreeMap<i32, i32>,
    /// By the id of each map, those of its key and its value.
    pub entries: BTreeMap<i32, (i32, i32)>,
    /// The bytes that are stored with a fixed length. A value of another length is refused.
    pub fixed: BTreeMap<i32, FixedBytes>,
    /// The name mapping, if the table has one: the names that each field may have in a file without
    /// any ids. Elements, keys and values need none. Without a mapping such files are refused.
    pub names: Option<BTreeMap<i32, Vec<String>>>,
    /// The values of scalar fields in the files that lack them.
    pub initial_defaults: BTreeMap<i32, Datum>,
}

/// Bytes that Parquet holds as `FIXED_LEN_BYTE_ARRAY`. In the model they have any type of bytes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FixedBytes {
    /// 16 bytes, marked as a UUID.
    Uuid,
    /// So many bytes.
    Length(u32),
}
