//! The SQL spelling of types, as users type it and as schema files hold it.

use std::str::FromStr;

use super::{DataType, Field, LENGTH_MAX, TypeKind, check_depth, number_fields};
use crate::{CodecError, CodecResult, invalid, quote, unsupported};

/// Types that other tools have, and that are not implemented here.
const UNSUPPORTED: [&str; 6] = ["BLOB", "GEOGRAPHY", "GEOMETRY", "MULTISET", "VARIANT", "VECTOR"];

/// Parses columns such as `id BIGINT NOT NULL, tags ARRAY<STRING>`, and numbers them from 0.
///
/// Keywords take any letter case. A name with spaces or punctuation goes in backticks or double
/// quotes, inside which the quote is doubled.
pub fn parse_fields(text: &str) -> CodecResult<Vec<Field>> {
    let mut parser = Parser { rest: text };
    let mut fields = parser.fields(0)?;
    parser.end("a comma before the next column")?;
    number_fields(&mut fields, &mut 0);
    Ok(fields)
}

impl FromStr for DataType {
    type Err = CodecError;

    fn from_str(text: &str) -> CodecResult<Self> {
        let mut parser = Parser { rest: text };
        let mut data_type = parser.data_type(0)?;
        parser.end("the end of the type")?;
        data_type.number_fields(&mut 0);
        Ok(data_type)
    }
}

/// Refuses the unimplemented types by name, and anything else as unknown.
pub fn unknown_type(name: &str) -> CodecError {
    let upper = name.to_ascii_uppercase();
    if UNSUPPORTED.contains(&upper.as_str()) {
        return unsupported!("the type {upper}");
    }
    invalid!(
        "unknown type {}; use BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, \
         DECIMAL(p, s), STRING, BYTES, DATE, TIME, TIMESTAMP, TIMESTAMP_LTZ, ARRAY<t>, MAP<k, v> \
         or ROW<name t, ...>",
        quote(name)
    )
}

pub(super) fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn fields(&mut self, depth: usize) -> CodecResult<Vec<Field>> {
        let mut fields = Vec::new();
        loop {
            let name = self.name()?;
            self.symbol(':');
            let data_type = self.data_type(depth).map_err(|error| match depth {
                0 => error.within(format_args!("column {}", quote(&name))),
                _ => error,
            })?;
            fields.push(Field::new(0, name, data_type));
            if !self.symbol(',') {
                return Ok(fields);
            }
        }
    }

    fn name(&mut self) -> CodecResult<String> {
        let Some(mark) = ['`', '"'].into_iter().find(|&mark| self.symbol(mark)) else {
            return self.word().map(str::to_owned).ok_or_else(|| self.expected("a column name"));
        };
        let mut name = String::new();
        loop {
            let (part, rest) = self.rest.split_once(mark).ok_or_else(|| {
                invalid!("the name that starts with {} lacks its closing {mark}", quote(self.rest))
            })?;
            name.push_str(part);
            self.rest = rest;
            let Some(rest) = rest.strip_prefix(mark) else { return Ok(name) };
            name.push(mark);
            self.rest = rest;
        }
    }

    fn data_type(&mut self, depth: usize) -> CodecResult<DataType> {
        check_depth(depth)?;
        let Some(word) = self.word() else {
            return Err(self.expected("a type (put a name with punctuation in backticks)"));
        };
        let kind = match word.to_ascii_uppercase().as_str() {
            "ARRAY" | "LIST" => {
                self.enclosed(|parser| Ok(TypeKind::Array(Box::new(parser.data_type(depth + 1)?))))?
            }
            "MAP" => self.enclosed(|parser| {
                let key = parser.data_type(depth + 1)?;
                parser.require(',')?;
                Ok(TypeKind::Map(Box::new(key), Box::new(parser.data_type(depth + 1)?)))
            })?,
            "ROW" | "STRUCT" => {
                self.enclosed(|parser| parser.fields(depth + 1).map(TypeKind::Row))?
            }
            upper => self.scalar(upper)?.ok_or_else(|| unknown_type(word))?,
        };
        kind.check_parameters()?;
        let nullable = !self.keywords(&["NOT", "NULL"]);
        if nullable {
            self.keywords(&["NULL"]);
        }
        Ok(DataType { kind, nullable })
    }

    fn scalar(&mut self, word: &str) -> CodecResult<Option<TypeKind>> {
        Ok(Some(match word {
            "BOOLEAN" | "BOOL" => TypeKind::Boolean,
            "TINYINT" => TypeKind::TinyInt,
            "SMALLINT" | "SHORT" | "INT16" => TypeKind::SmallInt,
            "INT" | "INTEGER" | "INT32" => TypeKind::Int,
            "BIGINT" | "LONG" | "INT64" => TypeKind::BigInt,
            "FLOAT" | "REAL" | "FLOAT32" => TypeKind::Float,
            "DOUBLE" | "FLOAT64" => {
                self.keywords(&["PRECISION"]);
                TypeKind::Double
            }
            "DECIMAL" | "DEC" | "NUMERIC" => self.decimal()?,
            "STRING" | "TEXT" => TypeKind::String,
            "CHAR" => TypeKind::Char(self.parameter(1)?),
            "VARCHAR" => match self.parameter(LENGTH_MAX)? {
                LENGTH_MAX => TypeKind::String,
                length => TypeKind::VarChar(length),
            },
            "BYTES" | "BYTEA" => TypeKind::Bytes,
            "BINARY" | "VARBINARY" => match self.parameter(LENGTH_MAX)? {
                LENGTH_MAX => TypeKind::Bytes,
                length if word == "BINARY" => TypeKind::Binary(length),
                length => TypeKind::VarBinary(length),
            },
            "DATE" => TypeKind::Date,
            "TIME" => {
                let precision = self.parameter(0)?;
                self.keywords(&["WITHOUT", "TIME", "ZONE"]);
                TypeKind::Time(precision)
            }
            "TIMESTAMP" | "DATETIME" | "TIMESTAMP_NTZ" => {
                let precision = self.parameter(6)?;
                let zoned = !self.keywords(&["WITHOUT", "TIME", "ZONE"])
                    && (self.keywords(&["WITH", "LOCAL", "TIME", "ZONE"])
                        || self.keywords(&["WITH", "TIME", "ZONE"]));
                TypeKind::Timestamp { precision, zoned }
            }
            "TIMESTAMP_LTZ" | "TIMESTAMPTZ" => {
                TypeKind::Timestamp { precision: self.parameter(6)?, zoned: true }
            }
            _ => return Ok(None),
        }))
    }

    fn decimal(&mut self) -> CodecResult<TypeKind> {
        if !self.symbol('(') {
            return Ok(TypeKind::Decimal { precision: 10, scale: 0 });
        }
        let precision = self.number()?;
        let scale = if self.symbol(',') { self.number()? } else { 0 };
        self.require(')')?;
        Ok(TypeKind::Decimal { precision, scale })
    }

    fn enclosed(
        &mut self,
        inner: impl FnOnce(&mut Self) -> CodecResult<TypeKind>,
    ) -> CodecResult<TypeKind> {
        let close = if self.symbol('(') { ')' } else { self.require('<').map(|()| '>')? };
        let kind = inner(self)?;
        self.require(close)?;
        Ok(kind)
    }

    fn parameter<T: FromStr>(&mut self, default: T) -> CodecResult<T> {
        if !self.symbol('(') {
            return Ok(default);
        }
        let number = self.number()?;
        self.require(')')?;
        Ok(number)
    }

    fn number<T: FromStr>(&mut self) -> CodecResult<T> {
        let word = self.word().ok_or_else(|| self.expected("a number"))?;
        word.parse().map_err(|_| invalid!("{} is not a valid length or precision", quote(word)))
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let (word, rest) =
            text.split_at(text.find(|c| !is_word_character(c)).unwrap_or(text.len()));
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    /// Takes all of `keywords` or nothing.
    fn keywords(&mut self, keywords: &[&str]) -> bool {
        let start = self.rest;
        let found = keywords
            .iter()
            .all(|keyword| self.word().is_some_and(|word| word.eq_ignore_ascii_case(keyword)));
        if !found {
            self.rest = start;
        }
        found
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, symbol: char) -> CodecResult<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("{symbol:?}"))) }
    }

    fn end(&self, wanted: &str) -> CodecResult<()> {
        if self.rest.trim().is_empty() { Ok(()) } else { Err(self.expected(wanted)) }
    }

    fn expected(&self, wanted: &str) -> CodecError {
        match self.rest.trim() {
            "" => invalid!("expected {wanted}, but the text ends"),
            rest => invalid!("expected {wanted} at {}", quote(rest)),
        }
    }
}
