//! The aggregate functions, each over all keys of one column at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray, StructArray,
    make_array, make_comparator, new_null_array,
};
use arrow::compute::SortOptions;
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type,
};
use lakelatch_core::{AggregateFunction, Result};

use crate::failed;

/// For each group, the row that holds its result. A sum has none, and gets the last.
pub(super) fn choose(
    function: AggregateFunction,
    column: &ArrayRef,
    groups: &[Range<usize>],
) -> Result<Vec<usize>> {
    let nulls = column.nulls();
    let valid = |rows: &Range<usize>| {
        rows.clone().filter(|row| nulls.is_none_or(|nulls| nulls.is_valid(*row)))
    };
    let each = |choose: &dyn Fn(&Range<usize>) -> Option<usize>| {
        groups.iter().map(|rows| choose(rows).unwrap_or(rows.end - 1)).collect()
    };
    Ok(match function {
        AggregateFunction::First => groups.iter().map(|rows| rows.start).collect(),
        AggregateFunction::Last | AggregateFunction::Sum => {
            groups.iter().map(|rows| rows.end - 1).collect()
        }
        AggregateFunction::FirstNonNull => each(&|rows| valid(rows).next()),
        AggregateFunction::LastNonNull => each(&|rows| valid(rows).next_back()),
        AggregateFunction::Min | AggregateFunction::Max => {
            let options =
                SortOptions { descending: function == AggregateFunction::Max, nulls_first: false };
            let column = comparable(column);
            let compare = make_comparator(&column, &column, options).map_err(failed)?;
            each(&|rows| rows.clone().min_by(|one, other| compare(*one, *other)))
        }
    })
}

/// A column in which every NaN is above all numbers, as in Paimon. Arrow goes by a NaN's sign,
/// which depends on the processor that made it.
pub(super) fn comparable(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            let plain = |value: f32| if value.is_nan() { f32::NAN.abs() } else { value };
            Arc::new(column.as_primitive::<Float32Type>().unary::<_, Float32Type>(plain))
        }
        DataType::Float64 => {
            let plain = |value: f64| if value.is_nan() { f64::NAN.abs() } else { value };
            Arc::new(column.as_primitive::<Float64Type>().unary::<_, Float64Type>(plain))
        }
        _ => column.clone(),
    }
}

/// Each group's sum, or null if it has no values. Or else a row whose sum outgrows its type.
pub(super) fn sum(column: &ArrayRef, groups: &[Range<usize>]) -> Result<Result<ArrayRef, usize>> {
    Ok(match column.data_type() {
        DataType::Int8 => add::<Int8Type>(column, groups, |_| true),
        DataType::Int16 => add::<Int16Type>(column, groups, |_| true),
        DataType::Int32 => add::<Int32Type>(column, groups, |_| true),
        DataType::Int64 => add::<Int64Type>(column, groups, |_| true),
        DataType::Float32 => add::<Float32Type>(column, groups, |_| true),
        DataType::Float64 => add::<Float64Type>(column, groups, |_| true),
        DataType::Decimal128(precision, _) => {
            let limit = 10_u128.pow((*precision).into());
            add::<Decimal128Type>(column, groups, |sum| sum.unsigned_abs() < limit)
        }
        other => return Err(failed(format_args!("{other} has no sum"))),
    })
}

fn add<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    groups: &[Range<usize>],
    fits: impl Fn(T::Native) -> bool,
) -> Result<ArrayRef, usize> {
    let column = column.as_primitive::<T>();
    let sums = groups.iter().map(|rows| {
        let mut values =
            rows.clone().filter(|row| column.is_valid(*row)).map(|row| column.value(row));
        let Some(first) = values.next() else { return Ok(None) };
        let add = |sum: T::Native, value| sum.add_checked(value).ok().filter(|sum| fits(*sum));
        values.try_fold(first, add).map(Some).ok_or(rows.start)
    });
    let sums: PrimitiveArray<T> = sums.collect::<Result<Vec<_>, _>>()?.into_iter().collect();
    Ok(Arc::new(sums.with_data_type(column.data_type().clone())))
}

/// One value that stands for none: null if the field takes it, and otherwise zero or empty.
pub(super) fn blank(field: &Field) -> Result<ArrayRef> {
    let null = new_null_array(field.data_type(), 1);
    match field.data_type() {
        _ if field.is_nullable() => Ok(null),
        DataType::Struct(fields) => {
            let children = fields.iter().map(|field| blank(field)).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), children, None).map_err(failed)?))
        }
        _ => null.into_data().into_builder().nulls(None).build().map(make_array).map_err(failed),
    }
}
