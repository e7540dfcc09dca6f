//! A `sum` that fails on overflow.
//!
//! DataFusion's wraps around. So it is given the values in a type too wide for that, and only the
//! total is cast back, which fails if it does not fit. The order of the rows thus never matters.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator,
    ReversedUDAF, Signature, Volatility, WindowFunctionDefinition,
};

/// The checked form of `expr`, if it is a `sum` that could overflow.
pub(crate) fn checked_sum(expr: &Expr, scope: &DFSchema) -> Option<Expr> {
    let mut expr = matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_))
        .then(|| expr.clone())?;
    let (function, operands) = match &mut expr {
        Expr::AggregateFunction(call) => (&mut call.func, &mut call.params.args),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &mut call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return None,
        },
        _ => return None,
    };
    let ("sum", [operand]) = (function.name(), &mut operands[..]) else { return None };
    let (operand_type, narrow) = types(&operand.get_type(scope).ok()?)?;
    let wide = function.return_type(std::slice::from_ref(&operand_type)).ok()?;
    *operand = operand.clone().cast_to(&operand_type, scope).ok()?;
    let signature = Signature::any(1, Volatility::Immutable);
    *function = Arc::new(AggregateUDF::new_from_impl(CheckedSum { wide, narrow, signature }));
    Some(expr)
}

/// The type in which to add values of `given` up, and the type that their `sum` has.
fn types(given: &DataType) -> Option<(DataType, DataType)> {
    match given {
        DataType::Dictionary(_, values) => types(values),
        _ if given.is_signed_integer() => Some((DataType::Decimal128(20, 0), DataType::Int64)),
        _ if given.is_unsigned_integer() => Some((DataType::Decimal128(20, 0), DataType::UInt64)),
        // The total of a shorter decimal gets ten more digits.
        DataType::Decimal128(precision @ 29.., scale) => {
            Some((DataType::Decimal256(*precision, *scale), DataType::Decimal128(38, *scale)))
        }
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum {
    /// The type of the total that DataFusion computes.
    wide: DataType,
    narrow: DataType,
    signature: Signature,
}

impl CheckedSum {
    fn widened(&self, total: &FieldRef) -> FieldRef {
        Arc::new(total.as_ref().clone().with_data_type(self.wide.clone()))
    }

    fn wrap<A: ?Sized>(
        &self,
        call: AccumulatorArgs<'_>,
        create: fn(&AggregateUDF, AccumulatorArgs<'_>) -> Result<Box<A>>,
    ) -> Result<Box<Narrowing<A>>> {
        let call = AccumulatorArgs { return_field: self.widened(&call.return_field), ..call };
        Ok(Box::new(Narrowing { sum: create(&sum_udaf(), call)?, to: self.narrow.clone() }))
    }
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        "checked_sum"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.narrow.clone())
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let return_field = self.widened(&call.return_field);
        sum_udaf().state_fields(StateFieldsArgs { return_field, ..call })
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(self.wrap(call, AggregateUDF::accumulator)?)
    }

    fn create_sliding_accumulator(
        &self,
        call: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(self.wrap(call, AggregateUDF::create_sliding_accumulator)?)
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs<'_>) -> bool {
        sum_udaf().groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.wrap(call, AggregateUDF::create_groups_accumulator)?)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// One of DataFusion's accumulators, whose totals are cast.
#[derive(Debug)]
struct Narrowing<A: ?Sized> {
    sum: Box<A>,
    to: DataType,
}

fn narrowed(totals: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(totals, to, &CastOptions { safe: false, ..Default::default() }).map_err(
        |_| {
            exec_datafusion_err!(
                "a sum overflows {to}; CAST its values to a wider DECIMAL or to DOUBLE"
            )
        },
    )
}

impl Accumulator for Narrowing<dyn Accumulator> {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&narrowed(&self.sum.evaluate()?.to_array()?, &self.to)?, 0)
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.sum.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.sum.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.sum.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.sum.size()
    }
}

impl GroupsAccumulator for Narrowing<dyn GroupsAccumulator> {
    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        narrowed(&self.sum.evaluate(emit_to)?, &self.to)
    }

    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sum.update_batch(values, groups, filter, group_count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.sum.state(emit_to)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.sum.merge_batch(states, groups, group_count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.sum.convert_to_state(values, filter)
    }

    fn size(&self) -> usize {
        self.sum.size()
    }

    fn shrink_to_fit(&mut self) {
        self.sum.shrink_to_fit();
    }
}
