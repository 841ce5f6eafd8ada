//! Floats and intervals, wherever they are compared, sorted or grouped. Arrow goes by their bits.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::common_type::is_comparison;
use crate::functions::{CANONICAL, SPAN};
use crate::logical::replace;

/// Takes a coerced expression.
pub(super) fn compare_by_value(part: &mut Expr, schema: &DFSchema) -> Result<()> {
    let keys = |operands: Vec<&mut Expr>| {
        operands
            .into_iter()
            .try_for_each(|operand| as_key(operand, schema))
    };
    let floats = |operands: Vec<&mut Expr>| {
        operands
            .into_iter()
            .try_for_each(|operand| as_canonical(operand, schema))
    };
    let compares = |name: &str| {
        [
            "approx_distinct",
            "greatest",
            "least",
            "max",
            "median",
            "min",
            "nullif",
            "percentile_cont",
        ]
        .contains(&name)
    };
    match part {
        Expr::BinaryExpr(test) if is_comparison(test.op) => {
            keys(vec![&mut *test.left, &mut *test.right])
        }
        Expr::Between(test) => keys(vec![&mut *test.expr, &mut *test.low, &mut *test.high]),
        Expr::InList(test) => keys(
            [&mut *test.expr]
                .into_iter()
                .chain(&mut test.list)
                .collect(),
        ),
        Expr::Case(case) => match case.expr.as_deref_mut() {
            Some(operand) => {
                let tests = case.when_then_expr.iter_mut().map(|(test, _)| &mut **test);
                keys([operand].into_iter().chain(tests).collect())
            }
            None => Ok(()),
        },
        Expr::ScalarFunction(call) if compares(call.func.name()) => {
            floats(call.args.iter_mut().collect())
        }
        Expr::AggregateFunction(call) => {
            if call.params.distinct || compares(call.func.name()) {
                floats(call.params.args.iter_mut().collect())?;
            }
            floats(
                call.params
                    .order_by
                    .iter_mut()
                    .map(|key| &mut key.expr)
                    .collect(),
            )
        }
        Expr::WindowFunction(call) => {
            if call.params.distinct || compares(call.fun.name()) {
                floats(call.params.args.iter_mut().collect())?;
            }
            keys(call.params.partition_by.iter_mut().collect())?;
            floats(
                call.params
                    .order_by
                    .iter_mut()
                    .map(|key| &mut key.expr)
                    .collect(),
            )
        }
        _ => Ok(()),
    }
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
