//! Paths to columns and to the fields inside them, such as `address.zip`.
//!
//! A path passes through arrays and the values of maps without naming them. A name that holds a dot
//! goes in backticks, unless it is a whole column's.

use crate::types::{DataType, Field, TypeKind};
use crate::{CodecResult, invalid, quote};

/// Splits `address.zip STRING` into a path and the rest.
pub fn split_column(text: &str) -> (&str, &str) {
    let (text, mut is_quoted) = (text.trim(), false);
    let end = text.find(|character: char| {
        is_quoted ^= character == '`';
        !is_quoted && character.is_whitespace()
    });
    let (path, rest) = text.split_at(end.unwrap_or(text.len()));
    (path, rest.trim_start())
}

/// The names along a path, outermost first. There is at least one.
pub(crate) fn names(path: &str) -> Vec<String> {
    let mut is_quoted = false;
    let is_dot = |character| {
        is_quoted ^= character == '`';
        !is_quoted && character == '.'
    };
    path.split(is_dot).map(unquoted).collect()
}

pub(super) fn unquoted(name: &str) -> String {
    let inside = name.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
    inside.map_or(name.into(), |inside| inside.replace("``", "`"))
}

/// The position of the field that has this name, or else has it in another letter case.
pub fn position(fields: &[Field], name: &str) -> Option<usize> {
    let lower = name.to_lowercase();
    let exact = fields.iter().position(|field| field.name == name);
    exact.or_else(|| fields.iter().position(|field| field.name.to_lowercase() == lower))
}

/// The position of each field along a path.
pub(super) fn locate(columns: &mut Vec<Field>, path: &str) -> CodecResult<Vec<usize>> {
    match position(columns, path) {
        Some(at) => Ok(vec![at]),
        None => follow(columns, &names(path), path),
    }
}

/// The positions of the fields with these `names`, which are some of `path`.
pub(super) fn follow(
    columns: &mut Vec<Field>,
    names: &[String],
    path: &str,
) -> CodecResult<Vec<usize>> {
    let mut place = Vec::new();
    for name in names {
        let fields = inside(columns, &place)?;
        place.push(position(fields, name).ok_or_else(|| {
            let known: Vec<_> = fields.iter().take(50).map(|it| quote(&it.name)).collect();
            let within = if names.len() > 1 || name != path {
                format!(" (in {}; put a name that has a dot in backticks)", quote(path))
            } else {
                String::new()
            };
            invalid!("there is no column {}{within}; there are {}", quote(name), known.join(", "))
        })?);
    }
    Ok(place)
}

/// The fields of the row at `place`, or the columns if that is empty.
pub(super) fn inside<'a>(
    mut fields: &'a mut Vec<Field>,
    place: &[usize],
) -> CodecResult<&'a mut Vec<Field>> {
    fn row(data_type: &mut DataType) -> Option<&mut Vec<Field>> {
        match &mut data_type.kind {
            TypeKind::Row(fields) => Some(fields),
            TypeKind::Array(inner) | TypeKind::Map(_, inner) => row(inner),
            _ => None,
        }
    }
    for at in place {
        let Field { name, data_type, .. } = &mut fields[*at];
        let refusal = invalid!("column {} is {data_type}, which has no fields", quote(name));
        fields = row(data_type).ok_or(refusal)?;
    }
    Ok(fields)
}
