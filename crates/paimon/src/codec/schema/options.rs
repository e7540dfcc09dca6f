//! Paimon's own options that are honoured, as typed values.

use std::collections::BTreeMap;

use lakelatch_avro::Codec;
use lakelatch_core::{CodecResult, quote, spelling, unsupported};

use super::SchemaFile;
use super::features::fixes_layout;

/// What a folder calls a null, unless the table says otherwise.
pub(super) const DEFAULT_PARTITION_NAME: &str = "__DEFAULT_PARTITION__";
const MEBIBYTE: u64 = 1 << 20;

/// What a handle can set beside the options of writers.
const HANDLE_OPTIONS: &[&str] = &["manifest.compression", "manifest.target-file-size"];

impl SchemaFile {
    /// `manifest.target-file-size`: the bytes up to which manifests merge; 8 MiB by default.
    pub fn manifest_target_size(&self) -> CodecResult<u64> {
        Ok(self.options.size("manifest.target-file-size")?.unwrap_or(8 * MEBIBYTE))
    }

    /// `manifest.compression`.
    pub(crate) fn manifest_compression(&self) -> CodecResult<Codec> {
        let wanted = "zstd, deflate, snappy or none";
        let compression =
            self.options.parsed("manifest.compression", wanted, |text| match text {
                "none" | "null" | "uncompressed" => Some(Codec::None),
                "deflate" => Some(Codec::Deflate),
                "snappy" => Some(Codec::Snappy),
                "zstd" | "zstandard" => Some(Codec::Zstd),
                _ => None,
            })?;
        Ok(compression.unwrap_or(Codec::Zstd))
    }

    /// `partition.default-name`: what a directory calls a null or blank value.
    pub fn partition_default_name(&self) -> &str {
        self.options.get("partition.default-name").map_or(DEFAULT_PARTITION_NAME, String::as_str)
    }

    /// `partition.legacy-name`: whether a directory calls a date by its day number, the default.
    pub fn partition_legacy_name(&self) -> CodecResult<bool> {
        Ok(self.options.flag("partition.legacy-name")?.unwrap_or(true))
    }

    /// This schema with options set for one table handle. Nothing stored changes.
    ///
    /// Refuses bad values, and any change to an option that fixes the table's layout.
    pub fn with_options<K: Into<String>, V: Into<String>>(
        &self,
        overrides: impl IntoIterator<Item = (K, V)>,
    ) -> CodecResult<Self> {
        let mut schema = self.clone();
        // Judged alone, so that a stored value which only writers need does not stop a reader.
        let mut changes = Self { options: Default::default(), ..self.clone() };
        for (key, value) in overrides {
            let (key, value) = (key.into(), value.into());
            if self.changes_layout(&key, &value) {
                let key = quote(&key);
                return Err(unsupported!(
                    "changing the option {key} on a table handle: it fixes how the table is stored"
                ));
            }
            changes.options.insert(key, value);
        }
        changes.check_option_values()?;
        schema.options.extend(changes.options.0);
        Ok(schema)
    }

    /// Refuses what [`with_options`](Self::with_options) would, and any option that would do
    /// nothing, as a misspelled one would. One that only repeats what the table has is let through.
    ///
    /// This is for a handle that is being opened: a later schema must not make it fail.
    pub fn check_handle_options(&self, overrides: &BTreeMap<String, String>) -> CodecResult<()> {
        self.with_options(overrides.clone())?;
        let given = overrides.iter().filter(|(key, _)| !fixes_layout(key));
        spelling::check_handle_options(&self.fields, &self.options, given, HANDLE_OPTIONS)
    }

    pub(super) fn check_option_values(&self) -> CodecResult<()> {
        self.options.check_for_writers(&self.fields)?;
        self.manifest_target_size()?;
        self.manifest_compression()?;
        self.partition_legacy_name().map(drop)
    }
}
