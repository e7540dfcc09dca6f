//! The folders of partitions and buckets, as Paimon's Java names them.

use std::fmt::Write;

use lakelatch_core::types::TypeKind;
use lakelatch_core::{
    CodecResult, Datum, FileLayout, PartitionSpec, corrupt, datum_text, invalid, quote, unsupported,
};

/// The bucket of files that wait to be given one.
const POSTPONED_BUCKET: i32 = -2;

/// A table's options that name its folders. Null, empty and blank text share one folder.
#[derive(Debug, Eq, PartialEq)]
pub(crate) struct Folders {
    /// `partition.default-name`.
    pub(crate) default_name: String,
    /// `partition.legacy-name`: whether a date is called by its day number.
    pub(crate) has_legacy_names: bool,
}

impl Folders {
    /// Refuses the column types whose folders cannot be found.
    pub(crate) fn check_readable(&self, spec: &PartitionSpec) -> CodecResult<()> {
        for (name, data_type) in spec.columns() {
            // These names depend on the writer's release and, with a zone, on its machine.
            let is_clock = matches!(data_type.kind, TypeKind::Time(_) | TypeKind::Timestamp { .. });
            if is_clock && !self.has_legacy_names {
                let (name, kind) = (quote(name), &data_type.kind);
                return Err(unsupported!(
                    "partitioning by {name}, a {kind}, with \"partition.legacy-name\" set to false"
                ));
            }
        }
        Ok(())
    }
}

impl FileLayout for Folders {
    fn null_name(&self) -> &str {
        &self.default_name
    }

    fn check_value(&self, value: &Datum, kind: &TypeKind) -> CodecResult<()> {
        match value {
            Datum::String(text)
                if text.chars().all(|c| c.is_whitespace() || is_java_space(c))
                    && !text.chars().all(is_java_space) =>
            {
                Err(invalid!(
                    "Paimon's tools disagree on whether {} is blank, so some would not find its \
                     files; replace the non-breaking space",
                    quote(text)
                ))
            }
            Datum::Decimal(unscaled) if has_two_encodings(*unscaled, kind) => {
                let text = datum_text::format(value, kind).unwrap_or_default();
                Err(invalid!(
                    "Paimon's tools store {text} in different bytes, so rows that one overwrites \
                     would stay for the others; use a DECIMAL of at most 18 digits"
                ))
            }
            _ => Ok(()),
        }
    }

    fn folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String> {
        let mut path = String::new();
        for ((name, data_type), value) in spec.columns().zip(values) {
            let text = match value {
                None => String::new(),
                Some(Datum::Date(number) | Datum::Time(number)) if self.has_legacy_names => {
                    number.to_string()
                }
                Some(value) => datum_text::format(value, &data_type.kind)
                    .ok_or_else(|| corrupt!("partition column {} is out of range", quote(name)))?,
            };
            if !path.is_empty() {
                path.push('/');
            }
            escape(name, &mut path);
            path.push('=');
            escape(
                if text.chars().all(is_java_space) { &self.default_name } else { &text },
                &mut path,
            );
        }
        Ok(path)
    }

    fn new_folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String> {
        self.folder(spec, values)
    }

    fn bucket_folder(&self, bucket: i32) -> CodecResult<Option<String>> {
        match bucket {
            POSTPONED_BUCKET => Ok(Some("bucket-postpone".into())),
            0.. => Ok(Some(format!("bucket-{bucket}"))),
            _ => Err(corrupt!("a data file is in bucket {bucket}")),
        }
    }
}

/// Refuses the column types whose directories Paimon's own tools name differently.
pub(crate) fn check_writable(spec: &PartitionSpec) -> CodecResult<()> {
    for (name, data_type) in spec.columns() {
        let advice = match data_type.kind {
            TypeKind::Float | TypeKind::Double => "an integer, a DECIMAL or a STRING",
            TypeKind::Bytes | TypeKind::Binary(_) | TypeKind::VarBinary(_) => "a STRING",
            TypeKind::Timestamp { precision: 7.., .. } => "a DATE or a TIMESTAMP(6)",
            _ => continue,
        };
        let (name, kind) = (quote(name), &data_type.kind);
        return Err(unsupported!(
            "partitioning by {name}, a {kind}: Paimon's tools disagree on the names of such \
                 directories; use {advice}"
        ));
    }
    Ok(())
}

/// pypaimon gives -2^7, -2^15 and so on a byte more than Java does, even when it deletes a file,
/// and a delete cancels only an add with the same bytes.
fn has_two_encodings(unscaled: i128, kind: &TypeKind) -> bool {
    matches!(kind, TypeKind::Decimal { precision: 19.., .. })
        && unscaled < 0
        && unscaled.unsigned_abs().is_power_of_two()
        && unscaled.trailing_zeros() % 8 == 7
}

/// Java's `Character.isWhitespace`, which leaves out the non-breaking spaces.
fn is_java_space(character: char) -> bool {
    match character {
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        '\u{1c}'..='\u{1f}' => true,
        other => other.is_whitespace(),
    }
}

fn escape(text: &str, path: &mut String) {
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{}[]^".contains(character) {
            // Writing to a string cannot fail.
            let _ = write!(path, "%{:02X}", u32::from(character));
        } else {
            path.push(character);
        }
    }
}
