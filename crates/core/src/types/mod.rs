//! Column types, and their spellings in SQL and Arrow.

mod arrow;
mod declared;
mod names;
mod parse;

use std::fmt;

pub use self::arrow::fields_from_arrow;
pub use self::declared::{DECLARED_TYPE_KEY, DeclaredType, arrow_children, without_extensions};
pub use self::names::{check_new_names, path_to, position};
pub use self::parse::{parse_fields, unknown_type};
use crate::{CodecResult, invalid};

/// How many arrays, maps and rows may enclose a value. Every parser stops beyond it.
pub const NESTING_MAX: usize = 32;

/// The length that makes `VARCHAR` a `STRING`, and `VARBINARY` `BYTES`.
const LENGTH_MAX: u32 = i32::MAX as u32;

/// A type, and whether it admits null. Parses from and displays as SQL.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct DataType {
    /// Which values the type holds.
    pub kind: TypeKind,
    /// False for `NOT NULL`.
    pub nullable: bool,
}

/// The types that can be read and written.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum TypeKind {
    /// `BOOLEAN`.
    Boolean,
    /// `TINYINT`, 8 bits.
    TinyInt,
    /// `SMALLINT`, 16 bits.
    SmallInt,
    /// `INT`, 32 bits.
    Int,
    /// `BIGINT`, 64 bits.
    BigInt,
    /// `FLOAT`, 32 bits.
    Float,
    /// `DOUBLE`, 64 bits.
    Double,
    /// `DECIMAL(p, s)`.
    Decimal {
        /// All digits, 1 to 38.
        precision: u8,
        /// Digits after the point, at most the precision.
        scale: u8,
    },
    /// `STRING`, of any length.
    String,
    /// `CHAR(n)`.
    Char(u32),
    /// `VARCHAR(n)`.
    VarChar(u32),
    /// `BYTES`, of any length.
    Bytes,
    /// `BINARY(n)`.
    Binary(u32),
    /// `VARBINARY(n)`.
    VarBinary(u32),
    /// `DATE`.
    Date,
    /// `TIME(p)`. Milliseconds are stored whatever the precision.
    Time(u8),
    /// `TIMESTAMP(p)`, with or without a zone.
    Timestamp {
        /// Digits after the second, 0 to 9.
        precision: u8,
        /// True for `WITH LOCAL TIME ZONE`: an instant, stored in UTC.
        zoned: bool,
    },
    /// `ARRAY<element>`.
    Array(Box<DataType>),
    /// `MAP<key, value>`.
    Map(Box<DataType>, Box<DataType>),
    /// `ROW<fields>`.
    Row(Vec<Field>),
}

/// A column, or a field of a row.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Field {
    /// Unique in the table across all nesting levels, and kept by a rename.
    pub id: i32,
    /// The name, under which data files hold it unless it has a `mapping`.
    pub name: String,
    /// The type.
    pub data_type: DataType,
    /// A comment.
    pub description: Option<String>,
    /// The default value, as SQL text.
    pub default_value: Option<String>,
    /// The Arrow type of a column, if `data_type` alone would lose it.
    pub declared: Option<DeclaredType>,
    /// What data files call it, in a table that renames columns without rewriting those.
    pub mapping: Option<Mapping>,
}

/// The name and the id that a field has in data files, whatever the table calls it.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Mapping {
    /// The name.
    pub name: String,
    /// The id.
    pub id: i32,
    /// Whether readers find it by the id, and not by the name.
    pub is_found_by_id: bool,
}

impl Field {
    /// A field with no description, default value, declared type or mapping.
    pub fn new(id: i32, name: impl Into<String>, data_type: DataType) -> Self {
        Self {
            id,
            name: name.into(),
            data_type,
            description: None,
            default_value: None,
            declared: None,
            mapping: None,
        }
    }

    /// Its name in data files and their statistics.
    pub fn stored_name(&self) -> &str {
        self.mapping.as_ref().map_or(&self.name, |mapping| &mapping.name)
    }

    /// Its id in data files.
    pub fn stored_id(&self) -> i32 {
        self.mapping.as_ref().map_or(self.id, |mapping| mapping.id)
    }

    /// Whether readers find it by that id.
    pub fn is_found_by_id(&self) -> bool {
        self.mapping.as_ref().is_some_and(|mapping| mapping.is_found_by_id)
    }
}

impl DataType {
    /// The type that admits null.
    pub fn nullable(kind: TypeKind) -> Self {
        Self { kind, nullable: true }
    }

    /// The `NOT NULL` type.
    pub fn not_null(kind: TypeKind) -> Self {
        Self { kind, nullable: false }
    }

    /// Whether this is an array, a map or a row.
    pub fn is_nested(&self) -> bool {
        matches!(self.kind, TypeKind::Array(_) | TypeKind::Map(..) | TypeKind::Row(_))
    }

    /// The fields of the outermost rows in this type, one list a row.
    pub fn rows(&self) -> Vec<&[Field]> {
        match &self.kind {
            TypeKind::Array(element) => element.rows(),
            TypeKind::Map(key, value) => [key.rows(), value.rows()].concat(),
            TypeKind::Row(fields) => vec![fields],
            _ => Vec::new(),
        }
    }

    /// Checks the parameters and the nesting of a type that `depth` others enclose.
    pub fn check(&self, depth: usize) -> CodecResult<()> {
        check_depth(depth)?;
        match &self.kind {
            TypeKind::Array(element) => element.check(depth + 1),
            TypeKind::Map(key, value) => key.check(depth + 1).and(value.check(depth + 1)),
            TypeKind::Row(fields) => {
                fields.iter().try_for_each(|field| field.data_type.check(depth + 1))
            }
            scalar => scalar.check_parameters(),
        }
    }

    fn number_fields(&mut self, next: &mut i32) {
        match &mut self.kind {
            TypeKind::Array(element) => element.number_fields(next),
            TypeKind::Map(key, value) => {
                key.number_fields(next);
                value.number_fields(next);
            }
            TypeKind::Row(fields) => number_fields(fields, next),
            _ => {}
        }
    }
}

impl TypeKind {
    fn check_parameters(&self) -> CodecResult<()> {
        match *self {
            Self::Decimal { precision, scale }
                if !(1..=38).contains(&precision) || scale > precision =>
            {
                Err(invalid!("{self} needs a precision of 1 to 38 and a scale no larger than that"))
            }
            Self::Time(precision) | Self::Timestamp { precision, .. } if precision > 9 => {
                Err(invalid!("{self} needs a precision of 0 to 9"))
            }
            Self::Char(n) | Self::VarChar(n) | Self::Binary(n) | Self::VarBinary(n)
                if !(1..=LENGTH_MAX).contains(&n) =>
            {
                Err(invalid!("{self} needs a length of 1 to {LENGTH_MAX}"))
            }
            _ => Ok(()),
        }
    }
}

/// Gives ids from `next` on, each field before those inside it.
pub fn number_fields(fields: &mut [Field], next: &mut i32) {
    for field in fields {
        field.id = *next;
        *next += 1;
        field.data_type.number_fields(next);
    }
}

/// Refuses a type that `depth` others enclose, if that is too many.
pub fn check_depth(depth: usize) -> CodecResult<()> {
    if depth > NESTING_MAX {
        return Err(invalid!("the type is nested more than {NESTING_MAX} levels deep"));
    }
    Ok(())
}

impl fmt::Display for TypeKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => out.write_str("BOOLEAN"),
            Self::TinyInt => out.write_str("TINYINT"),
            Self::SmallInt => out.write_str("SMALLINT"),
            Self::Int => out.write_str("INT"),
            Self::BigInt => out.write_str("BIGINT"),
            Self::Float => out.write_str("FLOAT"),
            Self::Double => out.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(out, "DECIMAL({precision}, {scale})"),
            Self::String => out.write_str("STRING"),
            Self::Char(length) => write!(out, "CHAR({length})"),
            Self::VarChar(length) => write!(out, "VARCHAR({length})"),
            Self::Bytes => out.write_str("BYTES"),
            Self::Binary(length) => write!(out, "BINARY({length})"),
            Self::VarBinary(length) => write!(out, "VARBINARY({length})"),
            Self::Date => out.write_str("DATE"),
            Self::Time(precision) => write!(out, "TIME({precision})"),
            Self::Timestamp { precision, zoned } => {
                let zone = if *zoned { " WITH LOCAL TIME ZONE" } else { "" };
                write!(out, "TIMESTAMP({precision}){zone}")
            }
            Self::Array(element) => write!(out, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(out, "MAP<{key}, {value}>"),
            Self::Row(fields) => write!(out, "ROW<{}>", display_fields(fields)),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.kind, if self.nullable { "" } else { " NOT NULL" })
    }
}

/// Shows `name TYPE`. A name is quoted where needed, and its control codes are escaped.
impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        if !name.is_empty() && name.chars().all(parse::is_word_character) {
            return write!(out, "{name} {}", self.data_type);
        }
        write!(out, "`{}` {}", escape_controls(name).replace('`', "``"), self.data_type)
    }
}

/// Spells fields as [`parse_fields`] reads them.
pub fn display_fields(fields: &[Field]) -> String {
    fields.iter().map(Field::to_string).collect::<Vec<_>>().join(", ")
}

/// Makes text safe to print on a terminal.
pub(crate) fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
