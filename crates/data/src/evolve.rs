//! Brings a stored column to the table's present type.
//!
//! A file is searched by the stored names or ids of the schema it was written with, and that is
//! matched to the table's by field id. Where a type has changed, values are cast by the rules of Paimon's
//! Java reader, which may round, cut or wrap. Casts that depend on the reader's time zone or on how
//! Java prints and parses are refused.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, StringArray, StructArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType as Arrow, Decimal128Type, Field as ArrowField, Fields, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type,
};
use lakelatch_core::Result;
use lakelatch_core::types::{DataType, Field, TypeKind};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::convert::{
    CastError, CastResult, cast_all, digits, exactly, float_digits, map, masked, nearest_float,
    relabel, rescale, tick_nanos, ticks,
};
use super::int96;
use super::lists::Lists;

/// Why a column cannot be read.
pub(super) enum Unreadable {
    /// The file does not hold what its own schema says.
    Damaged(CastError),
    /// The values are sound, but cannot be given as asked.
    Unsupported(String),
}

impl From<CastError> for Unreadable {
    fn from(error: CastError) -> Self {
        Self::Damaged(error)
    }
}

/// The columns of a file, or the fields of one of its structs, with the fields that describe them.
pub(super) struct Stored<'a> {
    parent: &'a StructArray,
    positions: Positions<'a>,
    fields: HashMap<i32, &'a Field>,
}

impl<'a> Stored<'a> {
    pub(super) fn new(parent: &'a StructArray, fields: &'a [Field]) -> Self {
        let fields = fields.iter().map(|field| (field.id, field)).collect();
        Self { parent, positions: Positions::new(parent.fields()), fields }
    }

    pub(super) fn positions(&self) -> &Positions<'a> {
        &self.positions
    }

    /// The values of `wanted`.
    pub(super) fn values(&self, wanted: &Field) -> Result<ArrayRef, Unreadable> {
        let (parent, old) = (self.parent, self.fields.get(&wanted.id));
        match old.and_then(|old| Some((old, parent.column(self.positions.of(old)?)))) {
            Some((old, array)) => {
                column(&masked(array, parent.nulls())?, &old.data_type, &wanted.data_type)
            }
            // Spark would find this field, so it must not pass for nulls.
            None if old.is_some_and(|old| self.has_other_case(old)) => {
                Err(Unreadable::Unsupported(format!(
                    "it has the field {:?} in another letter case; rewrite the file with Spark",
                    wanted.name
                )))
            }
            None => Ok(new_null_array(&wanted.data_type.to_arrow(), parent.len())),
        }
    }

    /// Whether there is a column that differs from `sought` only in case, and is not a known one.
    fn has_other_case(&self, sought: &Field) -> bool {
        let is_known = |own: &str| self.fields.values().any(|field| field.stored_name() == own);
        let (name, mut names) =
            (sought.stored_name().to_lowercase(), self.parent.column_names().into_iter());
        !sought.is_found_by_id() && names.any(|own| own.to_lowercase() == name && !is_known(own))
    }
}

/// Where fields are among the columns of a file, or the fields of one of its structs.
pub(super) struct Positions<'a> {
    by_name: HashMap<&'a str, usize>,
    by_id: HashMap<i32, usize>,
}

impl<'a> Positions<'a> {
    pub(super) fn new(stored: &'a Fields) -> Self {
        // Backwards, so that the first of two equal ones stays.
        let all = || stored.iter().enumerate().rev();
        Self {
            by_name: all().map(|(at, own)| (own.name().as_str(), at)).collect(),
            by_id: all().filter_map(|(at, own)| Some((id_of(own)?, at))).collect(),
        }
    }

    pub(super) fn of(&self, field: &Field) -> Option<usize> {
        match field.is_found_by_id() {
            true => self.of_id(field.stored_id()),
            false => self.of_name(field.stored_name()),
        }
    }

    pub(super) fn of_id(&self, id: i32) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub(super) fn of_name(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(super) fn has_ids(&self) -> bool {
        !self.by_id.is_empty()
    }
}

fn id_of(stored: &ArrowField) -> Option<i32> {
    stored.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn column(array: &ArrayRef, old: &DataType, new: &DataType) -> Result<ArrayRef, Unreadable> {
    let target = new.to_arrow();
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(&target, array.len()));
    }
    match (&old.kind, &new.kind, &target) {
        (TypeKind::Row(stored), TypeKind::Row(fields), Arrow::Struct(targets)) => {
            let parent =
                array.as_struct_opt().ok_or_else(|| CastError::of_arrow_type(array.data_type()))?;
            let stored = Stored::new(parent, stored);
            let children = fields.iter().map(|wanted| stored.values(wanted));
            let (children, nulls) = (children.collect::<Result<_, _>>()?, array.nulls().cloned());
            let rows =
                StructArray::try_new_with_length(targets.clone(), children, nulls, array.len());
            Ok(Arc::new(rows.map_err(CastError::from)?))
        }
        (TypeKind::Array(old), TypeKind::Array(new), _) => {
            let lists = Lists::of(array)?;
            Ok(lists.rebuild(&target, vec![column(&lists.values, old, new)?])?)
        }
        (TypeKind::Map(old_key, old_value), TypeKind::Map(key, value), _) => {
            let lists = Lists::of(array)?;
            let (keys, values) = lists.pairs()?;
            let pair = vec![column(keys, old_key, key)?, column(values, old_value, value)?];
            Ok(lists.rebuild(&target, pair)?)
        }
        _ if old.kind == new.kind => stored_scalar(array, old),
        _ => {
            let refuse = |cause: &str| {
                Unreadable::Unsupported(format!("its type changed from {old} to {new}{cause}"))
            };
            if old.is_nested() || new.is_nested() {
                return Err(refuse(""));
            }
            let changed = change(&stored_scalar(array, old)?, new, &target);
            changed
                .map_err(|error| refuse(&format!(", and {}", error.cause)))?
                .ok_or_else(|| refuse(""))
        }
    }
}

/// Undoes the choices of the file's writer, such as the unit of a timestamp.
pub(super) fn stored_scalar(
    array: &ArrayRef,
    data_type: &DataType,
) -> Result<ArrayRef, Unreadable> {
    let target = data_type.to_arrow();
    match (array.data_type(), tick_nanos(&target)) {
        (Arrow::FixedSizeBinary(int96::SIZE), Some(tick)) => {
            let ticks = int96::decode(array.as_fixed_size_binary(), tick).ok_or_else(|| {
                let cause =
                    "it holds a time outside 1677 to 2262, the years of Arrow's nanoseconds";
                Unreadable::Unsupported(cause.into())
            })?;
            Ok(relabel(&ticks, &target)?)
        }
        // Delta's types end at microseconds, but some of its writers store more.
        (stored @ Arrow::Timestamp(..), tick) if tick_nanos(stored) < tick => {
            exactly(array, &target).map_err(|CastError { cause, .. }| {
                let kind = &data_type.kind;
                Unreadable::Unsupported(format!(
                    "{cause}, {kind}; round such values with the tool that wrote them"
                ))
            })
        }
        _ => Ok(exactly(array, &target)?),
    }
}

/// Casts a canonical scalar array, or gives none if that cast is not implemented.
fn change(array: &ArrayRef, new: &DataType, target: &Arrow) -> CastResult<Option<ArrayRef>> {
    let source = array.data_type();
    let is_zoned = |data_type: &Arrow| matches!(data_type, Arrow::Timestamp(_, Some(_)));
    let is_bytes = source.is_string() || source.is_binary();
    let prints_alike = source.is_integer()
        || source.is_decimal()
        || matches!(source, Arrow::Boolean | Arrow::Date32);
    Ok(Some(match (source, target) {
        (Arrow::Time32(_), Arrow::Time32(_)) => array.clone(),
        (Arrow::Date32 | Arrow::Timestamp(..), Arrow::Date32 | Arrow::Timestamp(..))
            if is_zoned(source) == is_zoned(target) =>
        {
            to_instant(array, &new.kind, target)?
        }
        (_, Arrow::Utf8) if is_bytes || prints_alike => {
            resize(cast_all(array, target, "is not UTF-8 text")?, &new.kind)
        }
        (_, Arrow::Binary) if is_bytes => resize(cast(array, target)?, &new.kind),
        (Arrow::Utf8, _) if target.is_integer() || target.is_floating() => {
            cast_all(array, target, "is not such a number")?
        }
        (_, Arrow::Boolean) if source.is_integer() => cast(array, target)?,
        (Arrow::Boolean, _) if target.is_numeric() => {
            to_number(&cast(array, &Arrow::Int8)?, target)?
        }
        _ if source.is_numeric() && target.is_numeric() => to_number(array, target)?,
        _ => return Ok(None),
    }))
}

/// Drops the digits that the new type lacks.
fn to_instant(array: &ArrayRef, kind: &TypeKind, target: &Arrow) -> CastResult<ArrayRef> {
    let step = match kind {
        TypeKind::Timestamp { precision, .. } => 10_i64.pow(9 - u32::from(*precision)),
        _ => tick_nanos(target).unwrap_or(1),
    };
    let step = (step / tick_nanos(array.data_type()).unwrap_or(1)).max(1);
    if step == 1 {
        return exactly(array, target);
    }
    let floored =
        ticks(array)?.unary::<_, Int64Type>(|tick| tick.saturating_sub(tick.rem_euclid(step)));
    exactly(&relabel(&floored, array.data_type())?, target)
}

/// Cuts text or bytes to the type's length, and pads them if that length is fixed.
fn resize(array: ArrayRef, kind: &TypeKind) -> ArrayRef {
    let is_fixed = matches!(kind, TypeKind::Char(_) | TypeKind::Binary(_));
    let padding = if is_fixed { usize::MAX } else { 0 };
    match *kind {
        TypeKind::Char(length) | TypeKind::VarChar(length) => {
            let resize = |text: &str| -> String {
                text.chars()
                    .chain(std::iter::repeat_n(' ', padding))
                    .take(length as usize)
                    .collect()
            };
            Arc::new(StringArray::from_iter(
                array.as_string::<i32>().iter().map(|text| text.map(resize)),
            ))
        }
        TypeKind::Binary(length) | TypeKind::VarBinary(length) => {
            let resize = |bytes: &[u8]| -> Vec<u8> {
                bytes
                    .iter()
                    .copied()
                    .chain(std::iter::repeat_n(0, padding))
                    .take(length as usize)
                    .collect()
            };
            Arc::new(BinaryArray::from_iter(
                array.as_binary::<i32>().iter().map(|bytes| bytes.map(resize)),
            ))
        }
        _ => array,
    }
}

fn to_number(array: &ArrayRef, target: &Arrow) -> CastResult<ArrayRef> {
    let source = array.data_type();
    if let Arrow::Decimal128(precision, scale) = *target {
        let round = |(digits, from)| round_half_up(digits, from, precision, scale.into());
        let rounded = if source.is_floating() {
            let floats = cast(array, &Arrow::Float64)?;
            map::<Float64Type, Decimal128Type>(floats.as_primitive(), |value| {
                round(float_digits(value)?)
            })
        } else {
            let (values, from) = digits(array)?;
            map::<_, Decimal128Type>(&values, |value| round((value, from)))
        };
        relabel(&rounded, target)
    } else if target.is_floating() && source.is_decimal() {
        let (values, scale) = digits(array)?;
        Ok(cast(&map::<_, Float64Type>(&values, |value| nearest_float(value, scale)), target)?)
    } else if target.is_floating() {
        Ok(cast(array, target)?)
    } else {
        to_integer(array, target)
    }
}

/// A decimal of another scale, or none, which Java reads as null, if it has too many digits.
fn round_half_up(digits: i128, from: i32, precision: u8, scale: i32) -> Option<i128> {
    let rounded = match u32::try_from(from - scale).map(|lost| 10_i128.checked_pow(lost)) {
        Err(_) => rescale(digits, from, scale)?,
        Ok(None) => 0,
        Ok(Some(unit)) => digits.checked_add(unit / 2 * digits.signum())? / unit,
    };
    (rounded.unsigned_abs() < 10_u128.pow(precision.into())).then_some(rounded)
}

/// As in Java, fractions are dropped, floats stop at the limits of 32 or 64 bits, and the rest
/// wraps.
fn to_integer(array: &ArrayRef, target: &Arrow) -> CastResult<ArrayRef> {
    let wide = if array.data_type().is_floating() {
        let is_long = target == &Arrow::Int64;
        let whole = |value| Some(if is_long { value as i64 } else { i64::from(value as i32) });
        map::<Float64Type, Int64Type>(cast(array, &Arrow::Float64)?.as_primitive(), whole)
    } else if array.data_type().is_decimal() {
        let (values, scale) = digits(array)?;
        let unit = 10_i128.pow(scale.unsigned_abs());
        map::<_, Int64Type>(&values, |value| Some((value / unit) as i64))
    } else {
        cast(array, &Arrow::Int64)?
    };
    let values = wide.as_primitive::<Int64Type>();
    Ok(match target {
        Arrow::Int8 => map::<_, Int8Type>(values, |value| Some(value as i8)),
        Arrow::Int16 => map::<_, Int16Type>(values, |value| Some(value as i16)),
        Arrow::Int32 => map::<_, Int32Type>(values, |value| Some(value as i32)),
        _ => wide,
    })
}
