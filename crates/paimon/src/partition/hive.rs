//! Partitions as Delta has them: values as text in the log, and folders named as Hive's.

use std::fmt::Write;

use chrono::DateTime;

use super::{Partitioner, text};
use crate::Result;
use crate::error::{corrupt, invalid, quote, unsupported};
use crate::row::{self, Datum};
use crate::types::TypeKind;

/// What a folder calls a null.
pub(super) const NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";
pub(super) const LOCAL_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.6f";
const ZONED_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.6fZ";
/// The option that a handle is given when it finds that its Delta table spells instants without a
/// zone in the names of its folders.
pub const LOCAL_FOLDERS: &str = "partition.local-time-folders";

impl Partitioner {
    /// Whether data files lie directly in Hive's folders, with no buckets.
    pub fn is_hive(&self) -> bool {
        self.is_hive
    }

    /// A partition's values as Delta's log spells them.
    pub fn texts(&self, partition: &[u8]) -> Result<Vec<Option<String>>> {
        self.spell(partition, ZONED_FORMAT)
    }

    /// The directory for a partition's new files. If it is not [`Self::directory`], their entries
    /// must hold their paths.
    ///
    /// polars reads Delta's partitions from the folders, and fails if instants are spelled in two
    /// ways. So they are spelled as the table has them, or else as deltalake does.
    pub fn new_directory(&self, partition: &[u8]) -> Result<String> {
        if self.is_hive && !self.has_local_folders {
            return self.hive_directory(partition, ZONED_FORMAT);
        }
        self.directory(partition)
    }

    /// The partition whose values Delta's log spells so. Empty text is null.
    pub fn parse_texts<'a>(&self, text_of: impl Fn(&str) -> Option<&'a str>) -> Result<Vec<u8>> {
        let values = self.columns().map(|(name, data_type)| {
            // Early releases of deltalake copied a null's folder name into the log.
            let is_null = |text: &str| {
                text.is_empty() || (text == NULL_NAME && data_type.kind != TypeKind::String)
            };
            let Some(text) = text_of(name).filter(|text| !is_null(text)) else { return Ok(None) };
            let (name, kind, shown) = (quote(name), &data_type.kind, quote(text));
            match text::parse(text, kind) {
                Some(value) if value.fits(data_type) => Ok(Some(value)),
                Some(Datum::Timestamp { .. }) => Err(unsupported!(
                    "the value {shown} of partition column {name}, which is finer than Delta's \
                     microseconds; rewrite that partition with the tool that made it"
                )),
                _ => {
                    Err(corrupt!("partition column {name} is a {kind}, and has the value {shown}"))
                }
            }
        });
        Ok(row::encode(&values.collect::<Result<Vec<_>>>()?, &self.types))
    }

    fn spell(&self, partition: &[u8], zoned_format: &str) -> Result<Vec<Option<String>>> {
        let text = |value: Datum, kind: &TypeKind| match (value, kind) {
            (Datum::Timestamp { millis, nanos }, TypeKind::Timestamp { zoned, .. }) => {
                let micros = millis.checked_mul(1000)?.checked_add((nanos / 1000).into())?;
                let format = if *zoned { zoned_format } else { LOCAL_FORMAT };
                Some(DateTime::from_timestamp_micros(micros)?.format(format).to_string())
            }
            (value, kind) => text::format(&value, kind),
        };
        let texts = self.columns().zip(self.decode(partition)?).map(|((name, column), value)| {
            let beyond = || corrupt!("partition column {} is out of range", quote(name));
            value.map(|value| text(value, &column.kind).ok_or_else(beyond)).transpose()
        });
        texts.collect()
    }

    pub(super) fn hive_directory(&self, partition: &[u8], zoned_format: &str) -> Result<String> {
        let parts =
            self.names.iter().zip(self.spell(partition, zoned_format)?).map(|(name, text)| {
                let value = text.map_or(NULL_NAME.into(), |text| escape(&text, is_plain_in_value));
                format!("{}={value}", escape(name, is_plain_in_name))
            });
        Ok(parts.collect::<Vec<_>>().join("/"))
    }

    pub(crate) fn check_hive_writable(&self) -> Result<()> {
        for (name, data_type) in self.columns() {
            let kind = &data_type.kind;
            if matches!(kind, TypeKind::Float | TypeKind::Double | TypeKind::Bytes) {
                return Err(unsupported!(
                    "partitioning by {}, a {kind}: Delta's tools spell such values differently; \
                     use an integer, a DECIMAL or a STRING",
                    quote(name)
                ));
            }
        }
        Ok(())
    }
}

/// Refuses text that would come back as a null.
pub(super) fn check_text(text: &str) -> Result<()> {
    if text.is_empty() || text == NULL_NAME {
        return Err(invalid!(
            "Delta reads the partition value {} as null; give a null or other text",
            quote(text)
        ));
    }
    Ok(())
}

/// polars looks for a column by its folder's name without decoding it, as deltalake writes it.
fn is_plain_in_name(character: char) -> bool {
    !character.is_control() && !"/\\=".contains(character)
}

fn is_plain_in_value(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-._~".contains(character)
}

fn escape(text: &str, is_plain: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_plain(character) {
            escaped.push(character);
            continue;
        }
        for byte in character.encode_utf8(&mut [0; 4]).bytes() {
            // Writing to a string cannot fail.
            let _ = write!(escaped, "%{byte:02X}");
        }
    }
    escaped
}
