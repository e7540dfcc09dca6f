//! Data files: an [`Add`] action as a manifest [`Entry`], and back.

use std::borrow::Cow;

use lakelatch_paimon::manifest::{DataFile, Entry};
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::schema::Schema;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::action::Add;
use crate::layout::LOG_FOLDER;
use crate::{Error, Result, quote, stats};

/// Other writers leave `=` as it is, and some match a remove to its add by the exact text.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/').remove(b'=');

pub(crate) fn decode_uri(uri: &str) -> Cow<'_, str> {
    percent_decode_str(uri).decode_utf8_lossy()
}

/// The path below the table that an action's URI names. It cannot name the table's own records.
pub fn path_of(uri: &str) -> Result<String> {
    let start = uri.split('/').next().unwrap_or_default();
    if start.is_empty() || (start.ends_with(':') && !start.contains('=')) {
        return Err(Error::Unsupported(format!(
            "a data file at an absolute address, as in a shallow clone ({})",
            quote(uri)
        )));
    }
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | ".." | LOG_FOLDER | "_lakelatch")
            && !part.contains(|it: char| it.is_control() || it == '\\')
    };
    match percent_decode_str(uri).decode_utf8() {
        Ok(path) if path.split('/').all(is_plain) => Ok(path.into_owned()),
        _ => Err(Error::Corrupt(format!("{} is not the path of a data file", quote(uri)))),
    }
}

/// How many rows a file has, if its writer said.
pub fn row_count(add: &Add) -> Option<u64> {
    stats::row_count(add.stats.as_deref()?)
}

/// The partition of a file.
pub fn partition_of(add: &Add, partitioner: &Partitioner) -> Result<Vec<u8>> {
    partitioner.parse_texts(|name| {
        let mut values = add.partition_values.iter();
        values.find(|(key, _)| key.to_lowercase() == name.to_lowercase())?.1.as_deref()
    })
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
        path: utf8_percent_encode(&entry.path(partitioner)?, ESCAPED).to_string(),
        partition_values: names.zip(partitioner.texts(&entry.partition)?).collect(),
        size: entry.file.size,
        modification_time: entry.file.created_ms.unwrap_or(0),
        data_change: true,
        stats: Some(stats::encode(&entry.file, written)?),
        tags: None,
    })
}
