//! The table features that are not implemented, and the options that switch them on.

use lakelatch_core::{CodecResult, quote, unsupported};

use self::Stops::{Reading, Writing};
use super::options::DEFAULT_PARTITION_NAME;
use super::tracking::{DATA_EVOLUTION, ROW_TRACKING};
use super::{SchemaFile, keys};
use crate::codec::partition;

/// What a feature rules out. A table that cannot be read cannot be written either.
#[derive(Clone, Copy, PartialEq)]
enum Stops {
    Reading,
    Writing,
}

/// An option's key (`*` stands for any text), its harmless value, the feature that any other
/// value switches on, and what that rules out.
const FEATURES: &[(&str, &str, &str, Stops)] = &[
    ("type", "table", "tables of another type", Reading),
    ("primary-key", "", "a primary key given as an option", Reading),
    ("upsert-key", "", "upsert keys", Reading),
    ("file.format", "parquet", "data files other than Parquet", Reading),
    ("manifest.format", "avro", "manifests other than Avro", Reading),
    ("deletion-vectors.enabled", "false", "deletion vectors", Reading),
    ("data-file.path-directory", "", "a separate data directory", Reading),
    ("scan.fallback-branch", "", "fallback branches", Reading),
    ("scan.primary-branch", "", "primary branches", Reading),
    ("chain-table.enabled", "false", "chain tables", Reading),
    ("query-auth.enabled", "false", "row filters and masks kept by a catalog", Reading),
    ("fields.*.default-value", "", "default values applied on reading", Reading),
    ("fields.*.map.storage-layout", "default", "shredded maps", Reading),
    ("parquet.crypto.factory.class", "", "encrypted data files", Reading),
    ("fields.*.sequence-group", "", "sequence groups", Reading),
    ("*.remove-record-on-delete", "false", "removing merged rows on a delete", Reading),
    ("*.remove-record-on-sequence-group", "", "sequence groups", Reading),
    ("pk-clustering-override", "false", "files that are not sorted by key", Reading),
    ("bucket", "-1", "writing to an append table with buckets", Writing),
    ("bucket-key", "", "writing to an append table with buckets", Writing),
    ("bucket-function.type", "default", "writing with another bucket function", Writing),
    ("fields.*.ignore-retract", "false", "ignoring retractions by column", Writing),
    ("fields.*.distinct", "false", "aggregating distinct values", Writing),
    ("fields.*.list-agg-delimiter", "", "aggregating text", Writing),
    ("fields.*.nested-key", "", "aggregating nested rows", Writing),
    ("ignore-update-before", "false", "ignoring the old rows of updates", Writing),
    ("sequence.auto-padding", "none", "padding sequence fields", Writing),
    ("record-level.expire-time", "", "expiring rows", Writing),
    ("changelog-producer", "none", "writing changelog files", Writing),
    ("rowkind.field", "", "writing row kinds", Writing),
    ("file-index.*.columns", "", "writing file indexes", Writing),
    ("pk-*.index.columns", "", "writing primary-key indexes", Writing),
    ("file.format.per.level", "", "writing a file format per level", Writing),
    ("data-file.external-paths", "", "writing to external data paths", Writing),
    ("metadata.iceberg.storage", "disabled", "writing Iceberg metadata", Writing),
    ("metadata.iceberg-compatible", "false", "writing Iceberg metadata", Writing),
    ("metastore.partitioned-table", "false", "adding partitions to a metastore", Writing),
    ("commit.callbacks", "", "running Java commit callbacks", Writing),
];

impl SchemaFile {
    /// Refuses, by name, a table whose rows would not be read correctly.
    pub fn check_readable(&self) -> CodecResult<()> {
        self.check_features(Reading)?;
        self.keys()?;
        self.partitioner().map(drop)
    }

    /// Refuses, by name, a table to which an append would be wrong or incomplete, and bad values
    /// of the options that writers use.
    pub fn check_writable(&self) -> CodecResult<()> {
        self.check_readable()?;
        self.check_features(Writing)?;
        self.check_tracking()?;
        if let Some(keys) = self.keys()? {
            self.check_keys_writable(&keys)?;
        }
        // Java's writers put the default in place of a null.
        if let Some(field) = self.fields.iter().find(|field| field.default_value.is_some()) {
            let name = quote(&field.name);
            return Err(unsupported!("writing to a column with a default value ({name})"));
        }
        partition::check_writable(&self.partition_spec()?)?;
        self.check_option_values()
    }

    fn check_features(&self, stops: Stops) -> CodecResult<()> {
        let is_keyed = !self.primary_keys.is_empty();
        for (key, value) in self.options.iter() {
            if let Some((_, harmless, feature, rules_out)) = feature_of(key)
                && !(is_keyed && matches!(key.as_str(), "bucket" | "bucket-key"))
                && *rules_out == stops
                && !value.trim().eq_ignore_ascii_case(harmless)
            {
                return Err(unsupported!("{feature} (option {} is {})", quote(key), quote(value)));
            }
        }
        Ok(())
    }

    /// Whether setting this option would make a handle disagree with the table's other users.
    pub(super) fn changes_layout(&self, key: &str, value: &str) -> bool {
        if key == "partition.default-name" {
            return value != self.partition_default_name();
        }
        let Some(default) = layout_default(key) else { return false };
        let current = self.options.get(key).map_or(default, String::as_str);
        !value.trim().eq_ignore_ascii_case(current.trim())
    }
}

/// The default of an option that fixes how a table is stored.
fn layout_default(key: &str) -> Option<&'static str> {
    match key {
        "partition.legacy-name" => Some("true"),
        "partition" => Some(""),
        "merge-engine" => Some("deduplicate"),
        "sequence.snapshot-ordering" | "ignore-delete" | ROW_TRACKING | DATA_EVOLUTION => {
            Some("false")
        }
        _ if keys::decides_rows(key) => Some(""),
        _ => feature_of(key).map(|(_, harmless, ..)| *harmless),
    }
}

/// Whether an option that fixes how a table is stored is given its default.
pub(crate) fn is_layout_default(key: &str, value: &str) -> bool {
    match key {
        "partition.default-name" => value == DEFAULT_PARTITION_NAME,
        _ => layout_default(key).is_some_and(|default| value.trim().eq_ignore_ascii_case(default)),
    }
}

/// Whether a handle can only repeat the table's value of an option.
pub(super) fn fixes_layout(key: &str) -> bool {
    key == "partition.default-name" || layout_default(key).is_some()
}

/// Whether an option belongs to a feature that is refused unless it is switched off.
pub(super) fn is_feature(key: &str) -> bool {
    feature_of(key).is_some()
}

fn feature_of(key: &str) -> Option<&'static (&'static str, &'static str, &'static str, Stops)> {
    FEATURES.iter().find(|(pattern, ..)| match pattern.split_once('*') {
        Some((start, end)) => key.starts_with(start) && key.ends_with(end),
        None => key == *pattern,
    })
}
