//! Gives columns back in the Arrow types that they were declared in.
//!
//! Inside the library all rows are in their stored types. A field whose column was declared in
//! another carries that type in its metadata, and rows change to it only on their way out.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, FieldRef, Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakelatch_core::types::{
    DeclaredType, Field, arrow_children, fields_from_arrow, without_extensions,
};
use lakelatch_core::{Error, ErrorKind, Result};

use super::convert::{CastError, CastResult, cast_all, exactly, refuse_if};
use super::extension::{BOOL8, UUID};
use super::failed;
use super::lists::Lists;
use super::lossless_cast::LosslessCast;

/// A null of a fixed size takes no room in a file, so batches are cut to this before they grow.
const BATCH_SIZE_MAX: usize = 32 << 20;

/// Changes batches from their stored types to their declared ones.
#[derive(Clone, Debug)]
pub struct Restorer {
    schema: SchemaRef,
    /// The sum of the declared columns' fixed sizes, unless there is no such column.
    row_size: Option<usize>,
}

impl Restorer {
    /// One for batches with the `stored` schema of some of a table's columns.
    pub fn new(stored: &Schema) -> Self {
        let mut row_size = None;
        let declare = |field: &FieldRef| match DeclaredType::carried_by(field) {
            Some(declared) => {
                row_size = Some(declared.fixed_size().saturating_add(row_size.unwrap_or(0)));
                Arc::new(declared.applied_to(field))
            }
            None => field.clone(),
        };
        let fields: Vec<_> = stored.fields().iter().map(declare).collect();
        Self { schema: Arc::new(Schema::new(fields)), row_size }
    }

    /// The columns in their declared types.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// How many rows to restore at once, unless no column changes.
    pub fn batch_rows(&self) -> Option<usize> {
        self.row_size.map(|size| (BATCH_SIZE_MAX / size.max(1)).max(1))
    }

    /// Fails on a value that another tool wrote without regard to the declared type.
    pub fn restore(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |(values, field): (&ArrayRef, &FieldRef)| {
            restore(values, field.data_type()).map_err(|CastError { cause, .. }| {
                let message = format!(
                    "cannot read column {:?} in the Arrow type that it was created with, which \
                     another tool has not kept to: {cause}; replace or delete such rows",
                    field.name()
                );
                Error::new(ErrorKind::Unsupported, message)
            })
        };
        let columns = batch.columns().iter().zip(self.schema.fields()).map(column);
        batch_of(self.schema(), columns.collect::<Result<_>>()?, batch.num_rows())
    }

    /// Restores a stream, which ends at its first error.
    pub fn restore_all(
        self,
        batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let Some(rows) = self.batch_rows() else { return batches };
        let pieces = move |batch: RecordBatch| {
            let (own, count) = (self.clone(), batch.num_rows());
            stream::iter((0..count).step_by(rows))
                .map(move |start| own.restore(&batch.slice(start, rows.min(count - start))))
        };
        // The state is dropped with the first error, so that nothing follows it.
        let restored = batches.map_ok(pieces).try_flatten().boxed();
        let next = async |mut rest: BoxStream<'static, Result<RecordBatch>>| {
            Ok(rest.try_next().await?.map(|batch| (batch, rest)))
        };
        stream::try_unfold(restored, next).fuse().boxed()
    }
}

/// `values`, which came as the field `given`, in the type of a table's `column`. They are cast as a
/// write would cast them: only if none changes.
pub fn cast_field(values: &ArrayRef, given: &ArrowField, column: &ArrowField) -> Result<ArrayRef> {
    let field = table_field(column)?;
    let stored = LosslessCast::cast_one(values, given, &field)?;
    match field.declared {
        Some(_) => restore(&stored, column.data_type()).map_err(|error| failed(error.cause)),
        None => Ok(stored),
    }
}

/// `batch` with each extension type replaced by its storage.
///
/// Lakelatch 0.1.0 took all rows so. If such rows are refused now but their task has a receipt, this
/// is what to compare with it.
pub fn storage_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    let fields: Vec<_> = batch.schema_ref().fields().iter().map(without_extensions).collect();
    let columns = batch.columns().iter().zip(&fields);
    let columns = columns.map(|(values, field)| cast(values, field.data_type()).map_err(failed));
    let columns = columns.collect::<Result<_>>()?;
    batch_of(Arc::new(Schema::new(fields)), columns, batch.num_rows())
}

/// `schema` in the types that CSV and JSON hold: a UUID is text, a `bool8` is a boolean, and any
/// other declared type is its stored one.
pub fn text_schema(schema: &Schema) -> SchemaRef {
    let fields =
        schema.fields().iter().map(|it| text_field(it).map_or_else(|| it.clone(), Arc::new));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// `batch` in its [`text_schema`].
pub fn text_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    let column = |(values, field): (&ArrayRef, &FieldRef)| match text_field(field) {
        Some(text) if matches!(field.extension_type_name(), Some(UUID | BOOL8)) => {
            cast_field(values, field, &text)
        }
        Some(text) => cast_field(values, &text, &text),
        None => Ok(values.clone()),
    };
    let columns = batch.columns().iter().zip(batch.schema_ref().fields()).map(column);
    batch_of(text_schema(batch.schema_ref()), columns.collect::<Result<_>>()?, batch.num_rows())
}

/// Whether a table's column has its stored type, and no declared one.
pub fn is_stored_as_is(column: &ArrowField) -> bool {
    table_field(column).is_ok_and(|field| field.declared.is_none())
}

fn text_field(field: &ArrowField) -> Option<ArrowField> {
    let stored = table_field(field).ok().filter(|it| it.declared.is_some())?;
    let data_type = match field.extension_type_name() {
        Some(UUID) => Arrow::Utf8,
        Some(BOOL8) => Arrow::Boolean,
        _ => stored.data_type.to_arrow(),
    };
    Some(ArrowField::new(field.name(), data_type, field.is_nullable()))
}

fn table_field(field: &ArrowField) -> Result<Field> {
    Ok(fields_from_arrow(&vec![field.clone()].into())?.remove(0))
}

fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options).map_err(failed)
}

/// A canonical array in the `declared` type, if all its values fit that.
pub(super) fn restore(array: &ArrayRef, declared: &Arrow) -> CastResult<ArrayRef> {
    if array.data_type() == declared {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(declared, array.len()));
    }
    let each = |arrays: &[ArrayRef], fields: &[FieldRef]| -> CastResult<Vec<ArrayRef>> {
        arrays.iter().zip(fields).map(|(array, field)| restore(array, field.data_type())).collect()
    };
    match (declared, arrow_children(declared)) {
        (Arrow::Struct(fields), _) => {
            let given =
                array.as_struct_opt().ok_or_else(|| CastError::of_arrow_type(array.data_type()))?;
            let (children, nulls) = (each(given.columns(), fields)?, given.nulls().cloned());
            let rows =
                StructArray::try_new_with_length(fields.clone(), children, nulls, given.len());
            Ok(Arc::new(rows?))
        }
        (Arrow::Map(entries, _), _) => {
            let lists = Lists::of(array)?;
            let (keys, values) = lists.pairs()?;
            let pair = [keys.clone(), values.clone()];
            lists.rebuild(declared, each(&pair, arrow_children(entries.data_type()))?)
        }
        (_, [element]) => {
            let lists = Lists::of(array)?;
            lists.rebuild(declared, vec![restore(&lists.values, element.data_type())?])
        }
        _ => restore_scalar(array, declared),
    }
}

fn restore_scalar(array: &ArrayRef, declared: &Arrow) -> CastResult<ArrayRef> {
    let complaint = format!("does not fit the Arrow type {:?}", declared.to_string());
    if declared.is_temporal() {
        return exactly(array, declared);
    }
    let narrow = cast_all(array, declared, &complaint)?;
    // Arrow rounds these without a word.
    if declared.is_floating() || declared.is_decimal() {
        let changed = distinct(&cast(&narrow, array.data_type())?, array)?;
        refuse_if(array, &complaint, |at| changed.value(at))?;
    }
    Ok(narrow)
}
