//! Partitions: their values as text in the log, and their folders, which are named as Hive's.

use std::fmt::Write;

use chrono::DateTime;
use lakelatch_core::types::TypeKind;
use lakelatch_core::{
    CodecResult, Datum, FileLayout, PartitionSpec, PartitionValues, corrupt, datum_text, invalid,
    quote, unsupported,
};

/// What a folder calls a null.
const NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";
const LOCAL_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.6f";
const ZONED_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.6fZ";

/// The option that a handle is given when it finds that its Delta table spells instants without a
/// zone in the names of its folders.
pub const LOCAL_FOLDERS: &str = "partition.local-time-folders";

/// Data files lie directly in the folders of their partitions.
#[derive(Debug)]
pub(crate) struct HiveFolders {
    /// See [`LOCAL_FOLDERS`].
    pub(crate) has_local_folders: bool,
}

impl FileLayout for HiveFolders {
    fn null_name(&self) -> &str {
        NULL_NAME
    }

    /// Refuses text that would come back as a null.
    fn check_value(&self, value: &Datum, _: &TypeKind) -> CodecResult<()> {
        match value {
            Datum::String(text) if text.is_empty() || text == NULL_NAME => Err(invalid!(
                "Delta reads the partition value {} as null; give a null or other text",
                quote(text)
            )),
            _ => Ok(()),
        }
    }

    fn folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String> {
        folder(spec, values, LOCAL_FORMAT)
    }

    /// polars reads partitions from the folders, and fails if instants are spelled in two ways. So
    /// they are spelled as the table has them, or else as deltalake does.
    fn new_folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String> {
        folder(spec, values, if self.has_local_folders { LOCAL_FORMAT } else { ZONED_FORMAT })
    }

    fn bucket_folder(&self, _: i32) -> CodecResult<Option<String>> {
        Ok(None)
    }
}

/// A partition's values as the log spells them.
pub fn texts(spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<Vec<Option<String>>> {
    spell(spec, values, ZONED_FORMAT)
}

/// The partition whose values the log spells so. Empty text is null.
pub fn parse_texts<'a>(
    spec: &PartitionSpec,
    text_of: impl Fn(&str) -> Option<&'a str>,
) -> CodecResult<PartitionValues> {
    let values = spec.columns().map(|(name, data_type)| {
        // Early releases of deltalake copied a null's folder name into the log.
        let is_null = |text: &str| {
            text.is_empty() || (text == NULL_NAME && data_type.kind != TypeKind::String)
        };
        let Some(text) = text_of(name).filter(|text| !is_null(text)) else { return Ok(None) };
        let (name, kind, shown) = (quote(name), &data_type.kind, quote(text));
        match datum_text::parse(text, kind) {
            Some(value) if value.fits(data_type) => Ok(Some(value)),
            Some(Datum::Timestamp { .. }) => Err(unsupported!(
                "the value {shown} of partition column {name}, which is finer than Delta's \
                     microseconds; rewrite that partition with the tool that made it"
            )),
            _ => Err(corrupt!("partition column {name} is a {kind}, and has the value {shown}")),
        }
    });
    values.collect()
}

fn spell(
    spec: &PartitionSpec,
    values: &[Option<Datum>],
    zoned_format: &str,
) -> CodecResult<Vec<Option<String>>> {
    let text = |value: &Datum, kind: &TypeKind| match (value, kind) {
        (Datum::Timestamp { millis, nanos }, TypeKind::Timestamp { zoned, .. }) => {
            let micros = millis.checked_mul(1000)?.checked_add((nanos / 1000).into())?;
            let format = if *zoned { zoned_format } else { LOCAL_FORMAT };
            Some(DateTime::from_timestamp_micros(micros)?.format(format).to_string())
        }
        (value, kind) => datum_text::format(value, kind),
    };
    let texts = spec.columns().zip(values).map(|((name, column), value)| {
        let beyond = || corrupt!("partition column {} is out of range", quote(name));
        value.as_ref().map(|value| text(value, &column.kind).ok_or_else(beyond)).transpose()
    });
    texts.collect()
}

fn folder(
    spec: &PartitionSpec,
    values: &[Option<Datum>],
    zoned_format: &str,
) -> CodecResult<String> {
    let parts = spec.columns().zip(spell(spec, values, zoned_format)?).map(|((name, _), text)| {
        let value = text.map_or(NULL_NAME.into(), |text| escape(&text, is_plain_in_value));
        format!("{}={value}", escape(name, is_plain_in_name))
    });
    Ok(parts.collect::<Vec<_>>().join("/"))
}

/// Refuses the column types whose values Delta's own tools spell differently.
pub(crate) fn check_writable(spec: &PartitionSpec) -> CodecResult<()> {
    for (name, data_type) in spec.columns() {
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
