//! Makes incoming batches fit a table, without changing a value.
//!
//! Columns and struct fields match by name, exactly or else ignoring case. An absent one is null.
//! Any Arrow layout, width or time unit is taken if every value survives. Between a float and a
//! decimal, a value survives if both print alike: 19.99 does, 0.1 + 0.2 in two decimals does not.
//! A timestamp with a zone is an instant and one without is not, so neither becomes the other.
//! A column that was declared in an Arrow type of its own takes only values that fit that type too.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, RecordBatch, StructArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType as Arrow, Decimal128Type, Field as ArrowField, Fields, Schema as ArrowSchema,
    SchemaRef,
};
use lakelatch_core::types::{DataType, DeclaredType, Field, TypeKind, arrow_children};
use lakelatch_core::{Error, Result};

use super::convert::{
    CastError, CastResult, NANOS_PER_DAY, exactly, masked, refuse_if, tick_nanos, ticks,
};
use super::declared::restore;
use super::extension::{Extension, interpret};
use super::failed;
use super::lists::Lists;

/// Fits the batches of one task, counting its rows from 1 for messages.
#[derive(Debug)]
pub struct LosslessCast {
    fields: Vec<Field>,
    arrow: SchemaRef,
    row_count: u64,
}

impl LosslessCast {
    /// One that gives batches these columns.
    pub fn new(fields: &[Field]) -> Self {
        let arrow = ArrowSchema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>());
        Self { arrow: Arc::new(arrow), fields: fields.into(), row_count: 0 }
    }

    /// Says how many rows of the task lie before the next batch.
    pub fn after(&mut self, rows: u64) -> &mut Self {
        self.row_count = rows;
        self
    }

    /// The rows of `batch` in the table's canonical Arrow schema. Values that fit are not copied.
    pub fn cast(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let given = StructArray::from(batch.clone());
        let columns = cast_fields(&given, &self.fields, Types::default())
            .map_err(|fault| fault.explain(Some(self.row_count)))?;
        self.row_count += batch.num_rows() as u64;
        RecordBatch::try_new(self.arrow.clone(), columns).map_err(failed)
    }

    /// One column's values in its canonical Arrow type. They belong to no task, so no row is named.
    pub(super) fn cast_one(
        values: &ArrayRef,
        given: &ArrowField,
        column: &Field,
    ) -> Result<ArrayRef> {
        cast_column(values, given, column, None)
            .map_err(|fault| fault.within(&column.name, &column.data_type).explain(None))
    }
}

/// The Arrow fields that say more about an array, and about its place in a column, than their
/// storage does.
#[derive(Clone, Copy, Default)]
struct Types<'a> {
    given: Option<&'a ArrowField>,
    declared: Option<&'a ArrowField>,
}

impl<'a> Types<'a> {
    /// Those of a child, by its position in either.
    fn child(self, given: usize, declared: usize) -> Self {
        let child = |field: Option<&'a ArrowField>, at| {
            arrow_children(field?.data_type()).get(at).map(Arc::as_ref)
        };
        Self { given: child(self.given, given), declared: child(self.declared, declared) }
    }
}

/// A misfit on its way out of nested types.
struct NestedCastError {
    /// Innermost first.
    path: Vec<String>,
    kind: Option<String>,
    error: CastError,
}

impl From<CastError> for NestedCastError {
    fn from(error: CastError) -> Self {
        Self { path: Vec::new(), kind: None, error }
    }
}

impl NestedCastError {
    /// `first_row` is the position in its task of the batch that failed.
    fn explain(self, first_row: Option<u64>) -> Error {
        let Self { path, kind, error } = self;
        let at = first_row.zip(error.index).map(|(first, index)| first + index as u64);
        let row = at.map(|at| format!("row {}, ", at + 1)).unwrap_or_default();
        let path: Vec<_> = path.into_iter().rev().collect();
        let kind = kind.map(|kind| format!(" ({kind})")).unwrap_or_default();
        let (path, cause) = (path.join("."), error.cause);
        Error::invalid(format_args!(
            "{row}column {path:?}{kind}: {cause}; correct or convert the input"
        ))
        .at_row(at)
    }

    fn within(mut self, name: &str, data_type: &DataType) -> Self {
        self.path.push(name.to_owned());
        self.kind.get_or_insert_with(|| data_type.to_string());
        self
    }
}

/// Fits the columns of a batch, for which no `types` are given, or the fields of a struct.
fn cast_fields(
    given: &StructArray,
    fields: &[Field],
    types: Types<'_>,
) -> Result<Vec<ArrayRef>, NestedCastError> {
    let has_rows = given.null_count() < given.len();
    let fit_one = |(index, (field, position)): (usize, (&Field, Option<usize>))| {
        let (data_type, nulls) = (&field.data_type, given.nulls());
        let fitted = match position {
            Some(at) if types.given.is_none() => {
                cast_column(given.column(at), &given.fields()[at], field, nulls)
            }
            Some(at) => cast_array(given.column(at), data_type, types.child(at, index), nulls),
            None if has_rows && !data_type.nullable => {
                Err(CastError::of_type("it is missing").into())
            }
            None => cast_array(
                &(Arc::new(NullArray::new(given.len())) as _),
                data_type,
                Types::default(),
                nulls,
            ),
        };
        fitted.map_err(|fault| fault.within(&field.name, data_type))
    };
    fields.iter().zip(match_names(given.fields(), fields)?).enumerate().map(fit_one).collect()
}

fn cast_column(
    array: &ArrayRef,
    given: &ArrowField,
    column: &Field,
    parent: Option<&NullBuffer>,
) -> Result<ArrayRef, NestedCastError> {
    // Rows that were read from a table may still be in their stored type.
    let carried = DeclaredType::carried_by(given).filter(|_| given.extension_type_name().is_none());
    let types = Types {
        given: Some(carried.as_ref().map_or(given, DeclaredType::field)),
        declared: column.declared.as_ref().map(DeclaredType::field),
    };
    cast_array(array, &column.data_type, types, parent)
}

/// For each of `fields`, its position among `given`.
fn match_names(given: &Fields, fields: &[Field]) -> Result<Vec<Option<usize>>, NestedCastError> {
    let mut positions = vec![None; fields.len()];
    for (position, name) in given.iter().map(|field| field.name()).enumerate() {
        let refuse = |cause| NestedCastError {
            path: vec![name.clone()],
            kind: None,
            error: CastError::of_type(cause),
        };
        let is_exact = |index: &usize| fields.get(*index).is_some_and(|field| field.name == *name);
        let index = match std::iter::once(position).chain(0..fields.len()).find(is_exact) {
            Some(index) => index,
            None => match_ignoring_case(name, fields).map_err(refuse)?,
        };
        if positions[index].replace(position).is_some() {
            return Err(refuse("it is given twice".into()));
        }
    }
    Ok(positions)
}

fn match_ignoring_case(name: &str, fields: &[Field]) -> Result<usize, String> {
    let lower = name.to_lowercase();
    let mut matches = (0..fields.len()).filter(|&at| fields[at].name.to_lowercase() == lower);
    match (matches.next(), matches.next()) {
        (Some(index), None) => Ok(index),
        (Some(_), Some(_)) => Err("the table has it in several other letter cases".into()),
        (None, _) if name.starts_with("__index_level_") => {
            Err("it is a pandas index, which the table lacks; call reset_index(drop=True)".into())
        }
        (None, _) => {
            let names: Vec<_> = fields.iter().map(|field| &field.name).collect();
            Err(format!("the table has no such column, only {names:?}"))
        }
    }
}

/// Fits one array. Its values count only where the struct that holds it, `parent`, is not null.
fn cast_array(
    array: &ArrayRef,
    data_type: &DataType,
    types: Types<'_>,
    parent: Option<&NullBuffer>,
) -> Result<ArrayRef, NestedCastError> {
    let array = masked(&unpacked(array)?, parent)?;
    let null_count = array.logical_null_count();
    if !data_type.nullable && null_count > parent.map_or(0, NullBuffer::null_count) {
        let nulls = array.logical_nulls().unwrap_or_else(|| NullBuffer::new_valid(array.len()));
        let counts = |index| parent.is_none_or(|parent| parent.is_valid(index));
        let index = (0..array.len()).find(|&index| nulls.is_null(index) && counts(index));
        return Err(CastError { index, cause: "the value is null".into() }.into());
    }
    let target = data_type.to_arrow();
    // Data frames give a column without values whatever type they like.
    if null_count == array.len() {
        return Ok(new_null_array(&target, array.len()));
    }
    let (given, declared) =
        (types.given.and_then(Extension::of), types.declared.and_then(Extension::of));
    let array = interpret(array, given.as_ref(), declared.as_ref(), &target)?;
    let fitted = cast_values(&array, &data_type.kind, &target, types)?;
    declared.map(|extension| extension.check(&fitted)).transpose()?;
    Ok(fitted)
}

/// Converts an array that has some values to `target`, the canonical Arrow type of `kind`.
fn cast_values(
    array: &ArrayRef,
    kind: &TypeKind,
    target: &Arrow,
    types: Types<'_>,
) -> Result<ArrayRef, NestedCastError> {
    let declared = types.declared.map(ArrowField::data_type);
    match (kind, target) {
        (TypeKind::Row(fields), Arrow::Struct(targets)) => {
            let given =
                array.as_struct_opt().ok_or_else(|| CastError::of_arrow_type(array.data_type()))?;
            let (children, nulls) = (cast_fields(given, fields, types)?, given.nulls().cloned());
            let fitted =
                StructArray::try_new_with_length(targets.clone(), children, nulls, given.len());
            Ok(Arc::new(fitted.map_err(CastError::from)?))
        }
        (TypeKind::Array(element), _) => {
            let lists = Lists::of(array)?;
            if let Some(Arrow::FixedSizeList(_, size)) = declared {
                lists.check_length(*size as usize)?;
            }
            let elements =
                cast_inside(&lists, &lists.values, "element", element, types.child(0, 0))?;
            Ok(lists.rebuild(target, vec![elements])?)
        }
        (TypeKind::Map(key, value), _) => {
            let lists = Lists::of(array)?;
            if lists.values.is_empty() {
                let empty = [key, value].map(|child| new_null_array(&child.to_arrow(), 0));
                return Ok(lists.rebuild(target, empty.into())?);
            }
            let (keys, values) = lists.pairs()?;
            let (key, pair) = (DataType::not_null(key.kind.clone()), types.child(0, 0));
            let keys = cast_inside(&lists, keys, "key", &key, pair.child(0, 0))?;
            let values = cast_inside(&lists, values, "value", value, pair.child(1, 1))?;
            Ok(lists.rebuild(target, vec![keys, values])?)
        }
        (kind, _) => {
            check_zone(array.data_type(), target)?;
            let fitted = exactly(array, target)?;
            check_limits(&fitted, kind)?;
            declared.map(|declared| restore(&fitted, declared)).transpose()?;
            Ok(fitted)
        }
    }
}

fn cast_inside(
    lists: &Lists,
    values: &ArrayRef,
    name: &str,
    data_type: &DataType,
    types: Types<'_>,
) -> Result<ArrayRef, NestedCastError> {
    cast_array(values, data_type, types, None).map_err(|mut fault| {
        fault.error.index = fault.error.index.map(|index| lists.row_of(index));
        fault.within(name, data_type)
    })
}

/// Spells out dictionaries and runs, whose unused values must not be checked.
fn unpacked(array: &ArrayRef) -> CastResult<ArrayRef> {
    match array.data_type() {
        Arrow::Dictionary(_, values) => unpacked(&cast(array, values)?),
        Arrow::RunEndEncoded(_, values) => unpacked(&cast(array, values.data_type())?),
        _ => Ok(array.clone()),
    }
}

fn check_zone(source: &Arrow, target: &Arrow) -> CastResult<()> {
    let is_zoned = |data_type: &Arrow| matches!(data_type, Arrow::Timestamp(_, Some(_)));
    match (is_zoned(source), is_zoned(target)) {
        _ if tick_nanos(source).and(tick_nanos(target)).is_none() => Ok(()),
        (true, false) => Err(CastError::of_type("it has no time zone, but the values have one")),
        (false, true) => Err(CastError::of_type("it needs a time zone, but the values have none")),
        _ => Ok(()),
    }
}

/// Checks what a type demands beyond its canonical Arrow type.
fn check_limits(array: &ArrayRef, kind: &TypeKind) -> CastResult<()> {
    match *kind {
        TypeKind::Decimal { precision, .. } => {
            let values = array.as_primitive::<Decimal128Type>().values();
            let limit = 10_u128.pow(precision.into());
            refuse_if(array, "has too many digits", |at| values[at].unsigned_abs() >= limit)
        }
        TypeKind::Char(length) | TypeKind::VarChar(length) => {
            let (texts, length) = (array.as_string::<i32>(), length as usize);
            let is_long = |text: &str| text.len() > length && text.chars().count() > length;
            refuse_if(array, "is too long", |at| is_long(texts.value(at)))
        }
        TypeKind::Binary(length) | TypeKind::VarBinary(length) => {
            let values = array.as_binary::<i32>();
            refuse_if(array, "is too long", |at| values.value(at).len() > length as usize)
        }
        TypeKind::Time(precision) => {
            let millis = ticks(array)?.values().clone();
            let day = 0..NANOS_PER_DAY / 1_000_000;
            refuse_if(array, "is not a time of day", |at| !day.contains(&millis[at]))?;
            check_precision(array, precision)
        }
        TypeKind::Timestamp { precision, .. } => check_precision(array, precision),
        _ => Ok(()),
    }
}

fn check_precision(array: &ArrayRef, precision: u8) -> CastResult<()> {
    let step = 10_i64.pow(9 - u32::from(precision)) / tick_nanos(array.data_type()).unwrap_or(1);
    if step <= 1 {
        return Ok(());
    }
    let values = ticks(array)?.values().clone();
    refuse_if(array, "is more precise than the type", |at| values[at] % step != 0)
}
