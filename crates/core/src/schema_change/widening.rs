//! Which types hold all the values of others, so that every format's readers find old files right.

use super::NEW_FIELD_ID;
use super::paths::position;
use crate::types::TypeKind::{
    Array, BigInt, Bytes, Date, Decimal, Double, Float, Int, Map, Row, SmallInt, Timestamp,
    TinyInt, VarBinary, VarChar,
};
use crate::types::{DataType, Field, TypeKind};

/// How far [`joined`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only to more digits or bits of the same kind of value. Anything else stays as it is.
    Family,
    /// As far as a widening can, such as from integers to doubles. Anything else stays as it is.
    Any,
    /// The same, but anything else is a clash.
    Whole,
}

/// The digits that a type has before its point and after it. Delta gives integers more than they need.
fn digits(kind: &TypeKind) -> Option<(u8, u8)> {
    match *kind {
        TinyInt | SmallInt | Int => Some((10, 0)),
        BigInt => Some((20, 0)),
        Decimal { precision, scale } => Some((precision.checked_sub(scale)?, scale)),
        _ => None,
    }
}

/// Whether a scalar column may change from one type to another.
pub fn widens(from: &TypeKind, to: &TypeKind) -> bool {
    match (from, to) {
        (TinyInt, SmallInt) | (TinyInt | SmallInt, Int) | (TinyInt | SmallInt | Int, BigInt) => {
            true
        }
        (TinyInt | SmallInt | Int | Float, Double) => true,
        (Date, Timestamp { zoned: false, precision }) => *precision <= 6,
        (_, Decimal { .. }) => {
            digits(from).zip(digits(to)).is_some_and(|(old, new)| old.0 <= new.0 && old.1 <= new.1)
        }
        // Nanoseconds in 64 bits do not reach every year.
        (Timestamp { precision: old, zoned }, Timestamp { precision: new, zoned: is_zoned }) => {
            zoned == is_zoned && old <= new && (*old > 6 || *new <= 6)
        }
        (VarChar(old), VarChar(new)) | (VarBinary(old), VarBinary(new)) => old <= new,
        (VarChar(_), TypeKind::String) | (VarBinary(_), Bytes) => true,
        _ => false,
    }
}

/// `old` with the types of `wider`, unless one of those is no widening.
pub(super) fn widened(old: &DataType, wider: &DataType) -> Option<DataType> {
    let kind = match (&old.kind, &wider.kind) {
        (Array(old), Array(new)) => Array(widened(old, new)?.into()),
        (Map(key, old), Map(new_key, new)) if key.kind == new_key.kind => {
            Map(key.clone(), widened(old, new)?.into())
        }
        (Row(old), Row(new)) if old.len() == new.len() => {
            let field = |old: &Field| {
                let new = &new[position(new, &old.name)?];
                Some(Field { data_type: widened(&old.data_type, &new.data_type)?, ..old.clone() })
            };
            Row(old.iter().map(field).collect::<Option<_>>()?)
        }
        (old, new) if old == new || widens(old, new) => new.clone(),
        _ => return None,
    };
    Some(DataType { kind, nullable: old.nullable })
}

/// The type that `old` must grow to for values of the type `given`, or nothing if they clash.
pub fn joined(old: &DataType, given: &DataType, reach: Reach) -> Option<DataType> {
    let kind = match (&old.kind, &given.kind) {
        (Array(old), Array(given)) => Array(joined(old, given, reach)?.into()),
        (Map(key, old), Map(_, given)) => Map(key.clone(), joined(old, given, reach)?.into()),
        (Row(old), Row(given)) => {
            let mut fields = old.clone();
            for given in given {
                match position(&fields, &given.name) {
                    Some(at) => {
                        fields[at].data_type =
                            joined(&fields[at].data_type, &given.data_type, reach)?;
                    }
                    None => fields.push(new_field(given)),
                }
            }
            Row(fields)
        }
        (old, given) => match joined_scalar(old, given) {
            Some(kind) if reach != Reach::Family || is_of_family(old, given) => kind,
            _ if reach == Reach::Whole => return None,
            _ => old.clone(),
        },
    };
    Some(DataType { kind, nullable: old.nullable })
}

fn joined_scalar(old: &TypeKind, given: &TypeKind) -> Option<TypeKind> {
    Some(match (old, given) {
        _ if old == given || widens(given, old) => old.clone(),
        _ if widens(old, given) => given.clone(),
        (Timestamp { precision: own, zoned }, Timestamp { precision, zoned: is_zoned })
            if zoned == is_zoned =>
        {
            Timestamp { precision: *own.max(precision.min(&6)), zoned: *zoned }
        }
        (Date, Timestamp { zoned: false, .. }) => Timestamp { precision: 6, zoned: false },
        (TinyInt | SmallInt | Int, Float) | (Float, TinyInt | SmallInt | Int) => Double,
        _ => {
            let (old, given) = digits(old).zip(digits(given))?;
            let scale = old.1.max(given.1);
            Decimal { precision: Some(old.0.max(given.0) + scale).filter(|it| *it <= 38)?, scale }
        }
    })
}

fn is_of_family(one: &TypeKind, other: &TypeKind) -> bool {
    matches!(
        (one, other),
        (TinyInt | SmallInt | Int, SmallInt | Int | BigInt)
            | (Float, Double)
            | (Decimal { .. }, Decimal { .. })
            | (Timestamp { .. }, Timestamp { .. })
    )
}

/// A field like `given` for a table that has rows, in which it must admit null.
pub(super) fn new_field(given: &Field) -> Field {
    fn unnumber(data_type: &mut DataType) {
        match &mut data_type.kind {
            Array(element) => unnumber(element),
            Map(key, value) => [key, value].into_iter().for_each(|it| unnumber(it)),
            Row(fields) => fields.iter_mut().for_each(|field| {
                field.id = NEW_FIELD_ID;
                unnumber(&mut field.data_type);
            }),
            _ => {}
        }
    }
    let mut field = Field { id: NEW_FIELD_ID, mapping: None, ..given.clone() };
    field.data_type.nullable = true;
    unnumber(&mut field.data_type);
    field
}
