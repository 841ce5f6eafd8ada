//! Floats and intervals, wherever they are compared, sorted or grouped. Arrow goes by their bits.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::common_type::compared;
use super::intervals;
use crate::functions::{CANONICAL, SPAN};
use crate::logical::replace;

/// The functions that compare their arguments.
const COMPARING: [&str; 8] = [
    "approx_distinct",
    "greatest",
    "least",
    "max",
    "median",
    "min",
    "nullif",
    "percentile_cont",
];

/// Takes a coerced expression.
pub(super) fn compare_by_value(part: &mut Expr, schema: &DFSchema) -> Result<()> {
    for operand in compared(part) {
        as_key(operand, schema)?;
    }
    let (name, is_distinct, arguments, order) = match part {
        Expr::ScalarFunction(call) => (call.func.name(), false, &mut call.args, &mut [][..]),
        Expr::AggregateFunction(AggregateFunction { func, params }) => (
            func.name(),
            params.distinct,
            &mut params.args,
            &mut params.order_by[..],
        ),
        Expr::WindowFunction(call) => {
            let WindowFunction { fun, params } = &mut **call;
            for key in &mut params.partition_by {
                as_key(key, schema)?;
            }
            (
                fun.name(),
                params.distinct,
                &mut params.args,
                &mut params.order_by[..],
            )
        }
        _ => return Ok(()),
    };
    if is_distinct {
        intervals::count_by_length(name, arguments, schema)?;
    }
    if is_distinct || COMPARING.contains(&name) {
        for argument in arguments {
            as_canonical(argument, schema)?;
        }
    }
    order
        .iter_mut()
        .try_for_each(|key| as_canonical(&mut key.expr, schema))
}

/// For an operand that is only compared.
pub(super) fn as_key(operand: &mut Expr, schema: &DFSchema) -> Result<()> {
    match operand.get_type(schema)? {
        DataType::Interval(_) => replace(operand, |interval| SPAN.call([interval])),
        kind if kind.is_floating() => replace(operand, |float| CANONICAL.call([float])),
        _ => {}
    }
    Ok(())
}

/// For an operand whose value is kept too.
pub(super) fn as_canonical(operand: &mut Expr, schema: &DFSchema) -> Result<()> {
    if operand.get_type(schema)?.is_floating() {
        replace(operand, |float| CANONICAL.call([float.unalias()]));
    }
    Ok(())
}
