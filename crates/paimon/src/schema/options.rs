//! The table options that are honoured, as typed values.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::Schema;
use super::features::fixes_layout;
use crate::error::{invalid, quote, unsupported};
use crate::{Error, Result};

const MEBIBYTE: u64 = 1 << 20;

/// The options of a writer in any format, beside `fields.<column>.stats-mode`. A handle can set
/// them for itself.
pub const WRITER_OPTIONS: [&str; 7] = [
    "file.block-size",
    "file.compression",
    "file.compression.zstd-level",
    "metadata.stats-mode",
    "parquet.block.size",
    "target-file-size",
    "write-buffer-size",
];
const PAIMON_HANDLE_OPTIONS: &[&str] = &["manifest.compression", "manifest.target-file-size"];
const DELTA_HANDLE_OPTIONS: &[&str] = &["delta.checkpointInterval", "partition.time-zone"];

/// How data files are compressed: `file.compression`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Compression {
    /// Not at all.
    None,
    /// Snappy.
    Snappy,
    /// Gzip.
    Gzip,
    /// LZ4.
    Lz4,
    /// Brotli.
    Brotli,
    /// Zstandard, the default, at `file.compression.zstd-level` (1 to 22; 1 by default).
    Zstd(i32),
}

/// How manifests are compressed: `manifest.compression`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum ManifestCompression {
    /// Not at all.
    None,
    /// Deflate.
    Deflate,
    /// Snappy, which Java 0.9 cannot read.
    Snappy,
    /// Zstandard, the default.
    Zstd,
}

/// Which statistics a manifest keeps for a column: `metadata.stats-mode`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum StatsMode {
    /// Nothing.
    None,
    /// The number of nulls.
    Counts,
    /// Also bounds, with text cut to this many characters. The default is 16.
    Truncate(usize),
    /// Also bounds, whole.
    Full,
}

impl Schema {
    /// `target-file-size`: the bytes at which a data file is closed; 256 MiB by default.
    pub fn target_file_size(&self) -> Result<u64> {
        Ok(self.size("target-file-size")?.unwrap_or(256 * MEBIBYTE))
    }

    /// `write-buffer-size`: the bytes that a writer may buffer, if set.
    pub fn write_buffer_size(&self) -> Result<Option<u64>> {
        self.size("write-buffer-size")
    }

    /// `file.block-size`, or else `parquet.block.size`: the bytes in a row group, if set.
    pub fn parquet_block_size(&self) -> Result<Option<u64>> {
        Ok(self.size("file.block-size")?.or(self.size("parquet.block.size")?))
    }

    /// `manifest.target-file-size`: the bytes up to which manifests merge; 8 MiB by default.
    pub fn manifest_target_size(&self) -> Result<u64> {
        Ok(self.size("manifest.target-file-size")?.unwrap_or(8 * MEBIBYTE))
    }

    /// `file.compression`, with its level.
    pub fn file_compression(&self) -> Result<Compression> {
        let level =
            self.parsed("file.compression.zstd-level", "a number from 1 to 22", |text| {
                text.parse().ok().filter(|level| (1..=22).contains(level))
            })?;
        let zstd = Compression::Zstd(level.unwrap_or(1));
        let wanted = "zstd, snappy, gzip, lz4, brotli or none";
        let compression = self.parsed("file.compression", wanted, |text| match text {
            "none" | "uncompressed" => Some(Compression::None),
            "snappy" => Some(Compression::Snappy),
            "gzip" => Some(Compression::Gzip),
            "lz4" | "lz4_raw" => Some(Compression::Lz4),
            "brotli" => Some(Compression::Brotli),
            "zstd" => Some(zstd),
            _ => None,
        })?;
        Ok(compression.unwrap_or(zstd))
    }

    /// `manifest.compression`.
    pub(crate) fn manifest_compression(&self) -> Result<ManifestCompression> {
        let wanted = "zstd, deflate, snappy or none";
        let compression = self.parsed("manifest.compression", wanted, |text| match text {
            "none" | "null" | "uncompressed" => Some(ManifestCompression::None),
            "deflate" => Some(ManifestCompression::Deflate),
            "snappy" => Some(ManifestCompression::Snappy),
            "zstd" | "zstandard" => Some(ManifestCompression::Zstd),
            _ => None,
        })?;
        Ok(compression.unwrap_or(ManifestCompression::Zstd))
    }

    /// `fields.<column>.stats-mode`, or else `metadata.stats-mode`.
    pub fn stats_mode(&self, column: &str) -> Result<StatsMode> {
        let mode = |key: &str| {
            self.parsed(key, "none, counts, full or truncate(16)", |text| match text {
                "none" => Some(StatsMode::None),
                "counts" => Some(StatsMode::Counts),
                "full" => Some(StatsMode::Full),
                _ => {
                    let length = text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok()?;
                    (length > 0).then_some(StatsMode::Truncate(length))
                }
            })
        };
        let mode = mode(&format!("fields.{column}.stats-mode"))?.or(mode("metadata.stats-mode")?);
        Ok(mode.unwrap_or(StatsMode::Truncate(16)))
    }

    /// `partition.default-name`: what a directory calls a null or blank value.
    pub fn partition_default_name(&self) -> &str {
        self.options.get("partition.default-name").map_or("__DEFAULT_PARTITION__", String::as_str)
    }

    /// `partition.legacy-name`: whether a directory calls a date by its day number, the default.
    pub fn partition_legacy_name(&self) -> Result<bool> {
        Ok(self.flag("partition.legacy-name")?.unwrap_or(true))
    }

    /// This schema with options set for one table handle. Nothing stored changes.
    ///
    /// Refuses bad values, and any change to an option that fixes the table's layout.
    pub fn with_options<K: Into<String>, V: Into<String>>(
        &self,
        overrides: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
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
        schema.options.extend(changes.options);
        Ok(schema)
    }

    /// Refuses what [`with_options`](Self::with_options) would, and any option that would do
    /// nothing, as a misspelled one would. One that only repeats what the table has is let through.
    ///
    /// This is for a handle that is being opened: a later schema must not make it fail.
    pub fn check_handle_options(&self, overrides: &BTreeMap<String, String>) -> Result<()> {
        self.with_options(overrides.clone())?;
        let of_format = if self.is_delta() { DELTA_HANDLE_OPTIONS } else { PAIMON_HANDLE_OPTIONS };
        let known = [&WRITER_OPTIONS, of_format].concat();
        for (key, value) in overrides {
            let column = key.strip_prefix("fields.").and_then(|it| it.strip_suffix(".stats-mode"));
            let is_known = known.contains(&key.as_str())
                || column.is_some_and(|name| self.field(name).is_some())
                || fixes_layout(key);
            if !is_known && self.options.get(key) != Some(value) {
                self.check_column_option(key)?;
                let suggestion = self.suggestion(key, &known);
                let (key, known) = (quote(key), known.join(", "));
                return Err(invalid!(
                    "the option {key} does nothing on a table that exists, where a handle takes \
                     {known} and fields.<column>.stats-mode{suggestion}"
                ));
            }
        }
        let given = Self { options: overrides.clone(), ..self.clone() };
        let count = |text: &str| text.parse::<NonZeroU32>().ok();
        given.parsed("delta.checkpointInterval", "a number above zero", count).map(drop)
    }

    pub(super) fn check_option_values(&self) -> Result<()> {
        self.target_file_size()?;
        self.write_buffer_size()?;
        self.parquet_block_size()?;
        self.manifest_target_size()?;
        self.file_compression()?;
        self.manifest_compression()?;
        self.partition_legacy_name()?;
        self.fields.iter().try_for_each(|field| self.stats_mode(&field.name).map(drop))
    }

    pub(super) fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.parsed(key, "true or false", |text| text.parse().ok())
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        let parse = |text: &str| parse_size(text).filter(|bytes| *bytes > 0);
        self.parsed(key, "a size above zero, such as \"128 mb\"", parse)
    }

    /// Hands `parse` the option's value, trimmed and in lower case.
    pub(super) fn parsed<T>(
        &self,
        key: &str,
        wanted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.options.get(key) else { return Ok(None) };
        parse(&text.trim().to_ascii_lowercase())
            .map(Some)
            .ok_or_else(|| invalid!("option {} is {}; set it to {wanted}", quote(key), quote(text)))
    }
}

/// Takes only the units that Java takes, since Java must be able to open the table.
pub(super) fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kibibytes" => 10,
        "m" | "mb" | "mebibytes" => 20,
        "g" | "gb" | "gibibytes" => 30,
        "t" | "tb" | "tebibytes" => 40,
        _ => return None,
    };
    number.parse::<i64>().ok()?.checked_mul(1 << shift).map(i64::unsigned_abs)
}
