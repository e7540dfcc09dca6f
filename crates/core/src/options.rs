//! A table's options, and as typed values those that writers honour in every format.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use crate::types::Field;
use crate::{CodecResult, invalid, quote};

const MEBIBYTE: u64 = 1 << 20;

/// The options of a writer in any format, beside `fields.<column>.stats-mode`. A handle can set
/// them for itself.
pub const WRITER_OPTIONS: [&str; 9] = [
    "file.block-size",
    "file.compression",
    "file.compression.zstd-level",
    "metadata.stats-mode",
    "parquet.block.size",
    "parquet.writer.version",
    "share-snapshots",
    "target-file-size",
    "write-buffer-size",
];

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

/// Which statistics the metadata keeps for a column: `metadata.stats-mode`.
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

/// Options by name, as text.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Options(pub BTreeMap<String, String>);

impl Deref for Options {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Options {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Options {
    /// `target-file-size`: the bytes at which a data file is closed; 256 MiB by default.
    pub fn target_file_size(&self) -> CodecResult<u64> {
        Ok(self.size("target-file-size")?.unwrap_or(256 * MEBIBYTE))
    }

    /// `write-buffer-size`: the bytes that a writer may buffer, if set.
    pub fn write_buffer_size(&self) -> CodecResult<Option<u64>> {
        self.size("write-buffer-size")
    }

    /// `file.block-size`, or else `parquet.block.size`: the bytes in a row group, if set.
    pub fn parquet_block_size(&self) -> CodecResult<Option<u64>> {
        Ok(self.size("file.block-size")?.or(self.size("parquet.block.size")?))
    }

    /// `parquet.writer.version`: whether files may have the encodings of Parquet's version 2.
    pub fn has_parquet_v2(&self) -> CodecResult<bool> {
        let is_v2 = self.parsed("parquet.writer.version", "v1 or v2", |text| match text {
            "v1" | "parquet_1_0" => Some(false),
            "v2" | "parquet_2_0" => Some(true),
            _ => None,
        })?;
        Ok(is_v2.unwrap_or(false))
    }

    /// `file.compression`, with its level.
    pub fn file_compression(&self) -> CodecResult<Compression> {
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

    /// `fields.<column>.stats-mode`, or else `metadata.stats-mode`.
    pub fn stats_mode(&self, column: &str) -> CodecResult<StatsMode> {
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

    /// `share-snapshots`: whether processes commit each other's appends, as they do by default.
    pub fn shares_snapshots(&self) -> CodecResult<bool> {
        Ok(self.flag("share-snapshots")?.unwrap_or(true))
    }

    /// Refuses a bad value of any option that a writer of these columns uses.
    pub fn check_for_writers(&self, fields: &[Field]) -> CodecResult<()> {
        self.target_file_size()?;
        self.write_buffer_size()?;
        self.parquet_block_size()?;
        self.file_compression()?;
        self.has_parquet_v2()?;
        self.shares_snapshots()?;
        fields.iter().try_for_each(|field| self.stats_mode(&field.name).map(drop))
    }

    /// An option that is true or false.
    pub fn flag(&self, key: &str) -> CodecResult<Option<bool>> {
        self.parsed(key, "true or false", |text| text.parse().ok())
    }

    /// An option that is a number of bytes.
    pub fn size(&self, key: &str) -> CodecResult<Option<u64>> {
        let parse = |text: &str| parse_size(text).filter(|bytes| *bytes > 0);
        self.parsed(key, "a size above zero, such as \"128 mb\"", parse)
    }

    /// Hands `parse` the option's value, trimmed and in lower case.
    pub fn parsed<T>(
        &self,
        key: &str,
        wanted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> CodecResult<Option<T>> {
        let Some(text) = self.get(key) else { return Ok(None) };
        parse(&text.trim().to_ascii_lowercase())
            .map(Some)
            .ok_or_else(|| invalid!("option {} is {}; set it to {wanted}", quote(key), quote(text)))
    }
}

/// The bytes of a size such as `128 mb`. It takes only the units that Paimon's Java takes, since
/// that must be able to open the table.
pub fn parse_size(text: &str) -> Option<u64> {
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
