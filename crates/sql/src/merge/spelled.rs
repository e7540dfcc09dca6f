//! Text that stands for a value of a column's declared type, such as a UUID.
//!
//! Expressions see such a column as it is stored. Compared with its bytes, the text would quietly
//! match nothing.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Between, BinaryExpr, Expr};
use lakelatch::internal::{DECLARED_TYPE_KEY, cast_exactly};

use crate::error::SqlError;

/// A comparison with any such text in the stored type of the column that it is compared with.
pub(super) fn compared(mut expr: Expr, scope: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.supports_propagation() => {
            vec![left, right]
        }
        Expr::InList(test) => [&mut *test.expr].into_iter().chain(&mut test.list).collect(),
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        _ => return Ok(Transformed::no(expr)),
    };
    let column = operands.iter().find_map(|it| scope.maybe_index_of_column(it.try_as_col()?));
    let column = column.map(|at| scope.field(at)).filter(|field| {
        field.data_type().is_binary() && field.metadata().contains_key(DECLARED_TYPE_KEY)
    });
    let Some(column) = column else { return Ok(Transformed::no(expr)) };
    for operand in operands {
        if let Expr::Literal(text @ ScalarValue::Utf8(Some(_)), _) = operand {
            let stored = cast_exactly(&text.to_array()?, column).map_err(SqlError)?;
            *text = ScalarValue::try_from_array(&stored, 0)?;
        }
    }
    Ok(Transformed::yes(expr))
}
