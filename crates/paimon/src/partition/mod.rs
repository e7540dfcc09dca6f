//! Partitions: their values, their bytes in manifests, and their directories.

mod hive;
mod text;

use std::fmt::Write;

pub use self::hive::LOCAL_FOLDERS;
pub use self::text::parse_local_time;
use crate::Result;
use crate::error::{corrupt, invalid, quote, unsupported};
use crate::row::{self, Datum};
use crate::schema::Schema;
use crate::types::{DataType, TypeKind, escape_controls};

/// Converts between the forms of a table's partitions.
///
/// The typed values decide which partition a file is in. Directories do not: null, empty and
/// blank text share one. Nor do the bytes, since writers pad some values differently.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Partitioner {
    names: Vec<String>,
    types: Vec<DataType>,
    default_name: String,
    legacy_names: bool,
    is_hive: bool,
    has_local_folders: bool,
}

impl Partitioner {
    /// The partitioner of a table, which may have no partition columns.
    pub fn new(schema: &Schema) -> Result<Self> {
        let is_hive = schema.is_delta();
        let partitioner = Self {
            names: schema.partition_keys().to_vec(),
            types: schema.partition_fields().iter().map(|field| field.data_type.clone()).collect(),
            default_name: if is_hive { hive::NULL_NAME } else { schema.partition_default_name() }
                .to_owned(),
            legacy_names: schema.partition_legacy_name()?,
            is_hive,
            has_local_folders: is_hive && schema.options().contains_key(LOCAL_FOLDERS),
        };
        for (name, data_type) in partitioner.columns() {
            // These names depend on the writer's release and, with a zone, on its machine.
            let clock = matches!(data_type.kind, TypeKind::Time(_) | TypeKind::Timestamp { .. });
            if clock && !partitioner.legacy_names {
                let (name, kind) = (quote(name), &data_type.kind);
                return Err(unsupported!(
                    "partitioning by {name}, a {kind}, with \"partition.legacy-name\" set to false"
                ));
            }
        }
        Ok(partitioner)
    }

    /// The names of the partition columns.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The types of the partition columns.
    pub fn types(&self) -> &[DataType] {
        &self.types
    }

    /// The bytes of the partition with these values, one for each partition column.
    ///
    /// Refuses a value under which one of Paimon's readers would not find the files.
    pub fn encode(&self, values: &[Option<Datum>]) -> Result<Vec<u8>> {
        if values.len() != self.types.len() {
            let (given, wanted) = (values.len(), self.types.len());
            return Err(invalid!("{given} partition values were given for {wanted} columns"));
        }
        for ((name, data_type), value) in self.columns().zip(values) {
            let checked = match value {
                Some(value @ Datum::String(text)) if self.is_hive && value.fits(data_type) => {
                    hive::check_text(text)
                }
                // Delta has partition values as text, which has one form.
                Some(value @ Datum::Decimal(_)) if self.is_hive && value.fits(data_type) => Ok(()),
                _ => check_value(value.as_ref(), data_type),
            };
            checked
                .map_err(|error| error.within(format_args!("partition column {}", quote(name))))?;
        }
        Ok(row::encode(values, &self.types))
    }

    /// The values of a stored partition.
    pub fn decode(&self, partition: &[u8]) -> Result<Vec<Option<Datum>>> {
        row::decode(partition, &self.types).map_err(|error| error.within("partition"))
    }

    /// The partition's directory below the table, such as `a=1/b=x`; empty if unpartitioned.
    pub fn directory(&self, partition: &[u8]) -> Result<String> {
        if self.is_hive {
            return self.hive_directory(partition, hive::LOCAL_FORMAT);
        }
        let mut path = String::new();
        for ((name, data_type), value) in self.columns().zip(self.decode(partition)?) {
            let text = match value {
                None => String::new(),
                Some(Datum::Date(number) | Datum::Time(number)) if self.legacy_names => {
                    number.to_string()
                }
                Some(value) => text::format(&value, &data_type.kind)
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

    /// The partition for people, such as `day=2024-01-01/city=null`, safe for a terminal.
    pub fn display(&self, partition: &[u8]) -> Result<String> {
        let parts =
            self.columns().zip(self.decode(partition)?).map(|((name, data_type), value)| {
                let text = match value {
                    None => "null".to_owned(),
                    Some(Datum::String(text)) if text::needs_quotes(&text) => format!("{text:?}"),
                    Some(value) => text::format(&value, &data_type.kind)
                        .unwrap_or_else(|| format!("{value:?}")),
                };
                escape_controls(&format!("{name}={text}"))
            });
        Ok(parts.collect::<Vec<_>>().join("/"))
    }

    /// Reads a user's value for the partition column at `index`: `3`, `true`, `1.50`,
    /// `2024-01-01`, `12:30` or `2024-01-01 12:30:00`.
    ///
    /// The table's default partition name means null, and so does `null` unless the column is text.
    pub fn parse_value(&self, index: usize, value: &str) -> Result<Option<Datum>> {
        let (name, data_type) =
            self.columns().nth(index).ok_or_else(|| invalid!("no partition column {index}"))?;
        if value == self.default_name {
            return Ok(None);
        }
        match text::parse(value, &data_type.kind).filter(|datum| datum.fits(data_type)) {
            None if value.trim().eq_ignore_ascii_case("null") => Ok(None),
            None => {
                let (value, name, kind) = (quote(value), quote(name), &data_type.kind);
                let example = text::example(kind);
                Err(invalid!(
                    "partition column {name} needs a {kind} such as {example}, not {value}"
                ))
            }
            datum => Ok(datum),
        }
    }

    /// Refuses the column types whose directories Paimon's own tools name differently.
    pub(crate) fn check_writable(&self) -> Result<()> {
        for (name, data_type) in self.columns() {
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

    fn columns(&self) -> impl Iterator<Item = (&String, &DataType)> {
        self.names.iter().zip(&self.types)
    }
}

fn check_value(value: Option<&Datum>, data_type: &DataType) -> Result<()> {
    // pypaimon turns each partition into Python values, and fails on the whole table otherwise.
    const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
    const MILLIS_PER_DAY: i64 = 86_400_000;
    let in_range = match value {
        None if data_type.nullable => true,
        None => return Err(invalid!("a null is not allowed in {data_type}")),
        Some(value) if !value.fits(data_type) => {
            return Err(invalid!("the value is not a {}", data_type.kind));
        }
        Some(Datum::String(text))
            if text.chars().all(|c| c.is_whitespace() || is_java_space(c))
                && !text.chars().all(is_java_space) =>
        {
            return Err(invalid!(
                "Paimon's tools disagree on whether {} is blank, so some would not find its \
                 files; replace the non-breaking space",
                quote(text)
            ));
        }
        Some(&Datum::Decimal(unscaled)) if has_two_encodings(unscaled, &data_type.kind) => {
            let text = text::format(&Datum::Decimal(unscaled), &data_type.kind).unwrap_or_default();
            return Err(invalid!(
                "Paimon's tools store {text} in different bytes, so rows that one overwrites would \
                 stay for the others; use a DECIMAL of at most 18 digits"
            ));
        }
        Some(&Datum::Date(days)) => DAYS.contains(&days.into()),
        Some(&Datum::Timestamp { millis, .. }) => DAYS.contains(&millis.div_euclid(MILLIS_PER_DAY)),
        Some(&Datum::Time(millis)) => (0..MILLIS_PER_DAY).contains(&millis.into()),
        Some(_) => true,
    };
    if !in_range {
        return Err(invalid!("a date must lie in the years 1 to 9999, and a time within the day"));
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
