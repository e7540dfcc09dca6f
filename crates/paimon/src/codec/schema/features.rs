//! The table features that are not implemented, and the options that switch them on.

use lakelatch_core::vector::Width;
use lakelatch_core::{CodecResult, quote, unsupported};

use self::Stops::{Reading, Writing};
use super::options::DEFAULT_PARTITION_NAME;
use super::tracking::{DATA_EVOLUTION, ROW_TRACKING};
use super::{SchemaFile, keys};
use crate::codec::partition;

pub(super) const VECTORS: &str = "deletion-vectors.enabled";
pub(super) const INDEX_PLACE: &str = "index-file-in-data-file-dir";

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
    (VECTORS, "false", "deletion vectors under data evolution", Reading),
    (INDEX_PLACE, "false", "index files among the data files", Reading),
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
    ("bucket", "-1", "writing to postponed buckets", Writing),
    ("bucket-key", "", "a bucket key without a fixed number of buckets", Writing),
    ("bucket-function.type", "default", "writing with another bucket function", Writing),
    ("fields.*.ignore-retract", "false", "ignoring retractions by column", Writing),
    ("fields.*.distinct", "false", "aggregating distinct values", Writing),
    ("fields.*.list-agg-delimiter", "", "aggregating text", Writing),
    ("fields.*.nested-key", "", "aggregating nested rows", Writing),
    ("ignore-update-before", "false", "ignoring the old rows of updates", Writing),
    ("sequence.auto-padding", "none", "padding sequence fields", Writing),
    ("record-level.expire-time", "", "expiring rows", Writing),
    ("changelog-producer", "none", "writing any changelog but the input of a keyed table", Writing),
    ("rowkind.field", "", "writing row kinds", Writing),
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
        self.bucketing()?;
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
        for (key, value) in self.options.iter() {
            if let Some((_, harmless, feature, rules_out)) = feature_of(key)
                && !self.is_implemented(key)
                && *rules_out == stops
                && !value.trim().eq_ignore_ascii_case(harmless)
            {
                return Err(unsupported!("{feature} (option {} is {})", quote(key), quote(value)));
            }
        }
        Ok(())
    }

    /// Whether this table uses a feature in a way that is implemented.
    fn is_implemented(&self, key: &str) -> bool {
        let is_keyed = !self.primary_keys.is_empty();
        match key {
            "bucket" | "bucket-key" => self.bucket_count().is_ok_and(|count| count > 0),
            "changelog-producer" => is_keyed && self.has_input_changelog(),
            VECTORS => !self.has_data_evolution(),
            INDEX_PLACE => !self.has_vectors(),
            _ => false,
        }
    }

    /// `deletion-vectors.enabled`: whether index files say which rows of a data file are deleted.
    pub fn has_vectors(&self) -> bool {
        self.is_enabled(VECTORS)
    }

    /// The width of the positions in new deletion vectors.
    pub fn vector_width(&self) -> Width {
        if self.is_enabled("deletion-vectors.bitmap64") { Width::Bits64 } else { Width::Bits32 }
    }

    /// `changelog-producer=input`: whether every row that is written goes to the changelog too.
    pub fn has_input_changelog(&self) -> bool {
        self.options
            .get("changelog-producer")
            .is_some_and(|it| it.trim().eq_ignore_ascii_case("input"))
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
