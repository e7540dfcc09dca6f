//! Data files: an [`Add`] action as a manifest [`Entry`], and back.

use lakelatch_paimon::manifest::{DataFile, Entry};
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::schema::Schema;

use crate::action::Add;
pub use crate::address::path_of;
use crate::address::uri_of;
use crate::{Result, stats};

/// How many rows a file has, if its writer said.
pub fn row_count(add: &Add) -> Option<u64> {
    stats::row_count(add.stats.as_deref()?)
}

/// The partition of a file.
pub fn partition_of(add: &Add, partitioner: &Partitioner) -> Result<Vec<u8>> {
    partitioner.parse_texts(|name| Some(add.partition_value(name)?.1))
}

/// The entry of a file that has `rows`, in a table that has `schema`.
pub fn to_entry(add: &Add, rows: u64, schema: &Schema, partitioner: &Partitioner) -> Result<Entry> {
    let path = path_of(&add.path)?;
    let name = path.rsplit('/').next().unwrap_or_default();
    let (stats, columns) = stats::decode(add.stats.as_deref(), schema);
    let file = DataFile::appended(
        name,
        add.size,
        rows,
        stats,
        Some(columns),
        schema.id(),
        add.modification_time,
    );
    let mut entry = Entry::appended(partition_of(add, partitioner)?, file);
    if entry.path(partitioner)? != path {
        entry.file.external_path = Some(path);
    }
    Ok(entry)
}

/// The action that adds a file which was `written` under a schema.
pub fn to_add(entry: &Entry, written: &Schema, partitioner: &Partitioner) -> Result<Add> {
    let names = partitioner.names().iter().cloned();
    Ok(Add {
        path: uri_of(&entry.path(partitioner)?),
        partition_values: names.zip(partitioner.texts(&entry.partition)?).collect(),
        size: entry.file.size,
        modification_time: entry.file.created_ms.unwrap_or(0),
        data_change: true,
        stats: Some(stats::encode(&entry.file, written)?),
        tags: None,
    })
}
