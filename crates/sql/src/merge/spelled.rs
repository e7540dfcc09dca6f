//! Text that stands for a value of the column that it is compared with.
//!
//! Left to DataFusion, a UUID would quietly match nothing, a decimal or a date would be rounded to the
//! column's type, and a time beyond 2262 would overflow.

use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, ExprSchemable, cast, lit};
use lakelatch::internal::DECLARED_TYPE_KEY;

use crate::arithmetic::decimal_shape;
use crate::error::invalid;
use crate::lossless_cast::{Provenance, lossless_cast};

/// An expression with any such text as the exact value that it spells.
pub(super) fn compared(mut expr: Expr, scope: &DFSchema) -> Result<Transformed<Expr>> {
    if let Some(text) = text_in_cast(&expr).filter(|it| string_to_timestamp_nanos(it).is_err())
        && let DataType::Timestamp(TimeUnit::Nanosecond, zone) = expr.get_type(scope)?
    {
        return Ok(Transformed::yes(cast(
            lit(text),
            DataType::Timestamp(TimeUnit::Microsecond, zone),
        )));
    }
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.supports_propagation() => {
            vec![left, right]
        }
        Expr::InList(test) => [&mut *test.expr].into_iter().chain(&mut test.list).collect(),
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        _ => return Ok(Transformed::no(expr)),
    };
    let column = operands.iter().find_map(|it| scope.maybe_index_of_column(it.try_as_col()?));
    let Some(column) = column.map(|at| scope.field(at)) else { return Ok(Transformed::no(expr)) };
    for operand in operands {
        let value = match (&*operand, column.data_type()) {
            (Expr::Literal(ScalarValue::Utf8(Some(text)), _), _) => value_of(text, column)?,
            (day, time @ DataType::Timestamp(..))
                if matches!(day.get_type(scope), Ok(DataType::Date32)) =>
            {
                text_in_cast(day).map(|_| cast(day.clone(), time.clone()))
            }
            _ => None,
        };
        if let Some(value) = value {
            *operand = value;
        }
    }
    Ok(Transformed::yes(expr))
}

fn text_in_cast(expr: &Expr) -> Option<&str> {
    let Expr::Cast(cast) = expr else { return None };
    cast.expr.as_literal()?.try_as_str()?
}

fn value_of(text: &str, column: &Field) -> Result<Option<Expr>> {
    let exactly = || -> Result<Expr> {
        let (values, source) =
            (ScalarValue::from(text).to_array()?, Field::new("", DataType::Utf8, true));
        let stored = lossless_cast(&values, &source, column, Provenance::Given)?;
        Ok(lit(ScalarValue::try_from_array(&stored, 0)?))
    };
    Ok(match column.data_type() {
        DataType::Binary if column.metadata().contains_key(DECLARED_TYPE_KEY) => Some(exactly()?),
        DataType::Date32 if text.contains(':') => Some(exactly()?),
        // One that is finer than the column is compared in nanoseconds.
        DataType::Timestamp(..) => exactly().ok(),
        DataType::Decimal128(..) => {
            let refusal =
                || invalid(format_args!("{text:?} is no plain number; write it without quotes"));
            let (precision, scale) = decimal_shape(text.trim()).ok_or_else(refusal)?;
            Some(cast(lit(text.trim()), DataType::Decimal128(precision, scale)))
        }
        _ => None,
    })
}
