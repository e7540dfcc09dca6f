//! A table's properties as options.

use lakelatch_core::schema_change::ALTERATIONS_OPTION;
use lakelatch_core::types::Field;
use lakelatch_core::{
    CodecResult, Options, Schema, WRITER_OPTIONS, invalid, quote, spelling, unsupported,
};

use super::NAME_MAPPING;
use crate::codec::apply::PREVIOUS_VERSIONS_MAX;
use crate::codec::metadata::Metadata;

/// The option that chooses the format version of a new table. It is no property.
pub const FORMAT_VERSION: &str = "format-version";
/// The property that turns off the merging of small manifests.
pub const MERGES_MANIFESTS: &str = "commit.manifest-merge.enabled";

const MERGE_MODE: &str = "write.merge.mode";
const COPY_ON_WRITE: &str = "copy-on-write";
const COLUMN_METRICS: &str = "write.metadata.metrics.column.";
/// How Lakelatch's own properties begin, such as the stamp. They are no options.
const OWN_PREFIX: &str = "lakelatch.";

/// Iceberg's properties, and the options that they stand for unless those are set.
const EQUIVALENTS: [(&str, &str); 5] = [
    ("write.metadata.metrics.default", "metadata.stats-mode"),
    ("write.parquet.compression-codec", "file.compression"),
    ("write.parquet.compression-level", "file.compression.zstd-level"),
    ("write.parquet.row-group-size-bytes", "file.block-size"),
    ("write.target-file-size-bytes", "target-file-size"),
];
/// How the names of the properties begin that a table may be given for other engines.
const FAMILIES: [&str; 5] = ["commit.", "gc.", "history.expire.", "read.", "write."];
const NOTES: [&str; 2] = ["comment", "owner"];
/// With these, other engines would write files outside the table's folder.
const FOLDERS: [&str; 5] = [
    "write.data.path",
    "write.folder-storage.path",
    "write.location-provider.impl",
    "write.metadata.path",
    "write.object-storage.path",
];

/// The options of a table with these columns.
pub(super) fn of_table(metadata: &Metadata, fields: &[Field]) -> Options {
    let is_option = |key: &str| {
        (!key.starts_with(OWN_PREFIX) || key == ALTERATIONS_OPTION) && key != NAME_MAPPING
    };
    let stored = || metadata.properties.iter().filter(|(key, _)| is_option(key));
    let mut options = Options(stored().map(|(key, value)| (key.clone(), value.clone())).collect());
    options.insert(FORMAT_VERSION.into(), metadata.format_version.to_string());
    for (key, value) in stored() {
        // A value that means nothing to us, such as a level of gzip, must not stop all writes.
        let own = equivalent(fields, key).filter(|own| check_value(fields, own, value).is_ok());
        if let Some(own) = own {
            options.entry(own).or_insert_with(|| value.clone());
        }
    }
    options
}

/// Whether a merge is to rewrite files even where it could write deletion vectors.
pub(super) fn copies_on_write(options: &Options) -> bool {
    options.get(MERGE_MODE).is_some_and(|mode| mode.eq_ignore_ascii_case(COPY_ON_WRITE))
}

/// Refuses the options `given` to a handle that have bad values, or would do nothing.
pub fn check_handle_options(stored: &Schema, given: &Options) -> CodecResult<()> {
    given.check_for_writers(stored.fields())?;
    spelling::check_handle_options(stored.fields(), stored.options(), &given.0, &[])
}

/// Refuses an option that a table with these columns is not to be given.
pub(crate) fn check_option(fields: &[Field], key: &str, value: &str) -> CodecResult<()> {
    if let Some(column) = spelling::stats_column(key) {
        spelling::check_column(fields, key, column)?;
        return check_value(fields, key, value);
    }
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
    let wanted = match key {
        _ if WRITER_OPTIONS.contains(&key) => return check_value(fields, key, value),
        _ if FOLDERS.contains(&key) => {
            return Err(unsupported!(
                "the option {}: all files must be inside the table's location; leave it out",
                quote(key)
            ));
        }
        "write.format.default" | "write.delete.format.default" if !is_among(&["parquet"]) => {
            "parquet"
        }
        MERGE_MODE if !is_among(&[COPY_ON_WRITE, "merge-on-read"]) => {
            "copy-on-write or merge-on-read"
        }
        MERGES_MANIFESTS if !is_among(&["true", "false"]) => "true or false",
        PREVIOUS_VERSIONS_MAX if !value.parse::<i32>().is_ok_and(|it| it > 0) => {
            "a number above zero"
        }
        "write.parquet.row-group-size-bytes" | "write.target-file-size-bytes"
            if !value.parse::<i64>().is_ok_and(|bytes| bytes > 0) =>
        {
            "a number of bytes"
        }
        _ if NOTES.contains(&key) || FAMILIES.iter().any(|it| key.starts_with(it)) => return Ok(()),
        _ => {
            let known = [&WRITER_OPTIONS[..], &[FORMAT_VERSION], &NOTES].concat();
            let suggestion = spelling::suggestion(fields, key, &known);
            let (key, known, families) = (quote(key), known.join(", "), FAMILIES.join("*, "));
            return Err(unsupported!(
                "the option {key} on an Iceberg table, which takes {known}, {families}*{suggestion}"
            ));
        }
    };
    Err(invalid!("option {} is {}; set it to {wanted}", quote(key), quote(value)))
}

fn equivalent(fields: &[Field], key: &str) -> Option<String> {
    if let Some(column) = key.strip_prefix(COLUMN_METRICS) {
        return fields
            .iter()
            .any(|it| it.name == column)
            .then(|| format!("fields.{column}.stats-mode"));
    }
    EQUIVALENTS.iter().find(|(theirs, _)| *theirs == key).map(|(_, own)| (*own).into())
}

fn check_value(fields: &[Field], key: &str, value: &str) -> CodecResult<()> {
    let alone = Options([(key.into(), value.into())].into());
    match spelling::stats_column(key) {
        Some(column) => alone.stats_mode(column).map(drop),
        None => alone.check_for_writers(&fields[..fields.len().min(1)]),
    }
}
