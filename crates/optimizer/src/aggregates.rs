//! Aggregates that DataFusion computes inexactly, or not at all, in terms of those that are right.
//!
//! ```text
//! Aggregate: avg(price)   =>   Projection: $quotient(sum, count)
//!                                Aggregate: sum(price), count(price)
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::common::{Column, DFSchema, ScalarValue, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::bit_and_or_xor::bit_xor_udaf;
use datafusion::functions_aggregate::correlation::corr_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunctionDefinition};
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, Operator, Window, lit,
};

use crate::functions::{CHECKED, Extreme, Framed, QUOTIENT, Sum};
use crate::library;
use crate::logical::{cast, columns, project};
use crate::types::{QUOTIENT_PLACES, digits};

/// The built-in functions that take an `ORDER BY`, and panic or fail on it, though it means
/// nothing.
const UNORDERED: [&str; 19] = [
    "approx_distinct",
    "approx_median",
    "avg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "bool_or",
    "corr",
    "count",
    "covar_",
    "max",
    "median",
    "min",
    "regr_",
    "stddev",
    "stddev_pop",
    "sum",
    "var",
];

/// The built-in functions that take `DISTINCT`, and ignore it.
const NEVER_DISTINCT: [&str; 5] = [
    "approx_percentile_cont",
    "corr",
    "covar_",
    "nth_value",
    "regr_",
];

/// The digits that a sum has beyond its argument's.
const SUM_HEADROOM: u8 = 10;

/// Our function for one of DataFusion's, which a data frame may hold.
pub(crate) fn corrected(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    match function {
        _ if function == sum_udaf() => Sum::udaf(),
        _ if function == min_udaf() => Extreme::min(),
        _ if function == max_udaf() => Extreme::max(),
        _ if function == corr_udaf() || function == bit_xor_udaf() => Framed::of(function),
        other => other,
    }
}

/// Drops an order that means nothing, and refuses a `DISTINCT` that would be ignored.
pub(crate) fn check_clauses(call: &mut AggregateFunction) -> Result<()> {
    let name = call.func.name();
    let is_among = |names: &[&str]| {
        names
            .iter()
            .any(|it| name == *it || it.ends_with('_') && name.starts_with(it))
    };
    if call.params.distinct && is_among(&NEVER_DISTINCT) {
        return not_impl_err!("DISTINCT in {name}");
    }
    if is_among(&UNORDERED) || name == "var_pop" {
        call.params.order_by.clear();
    }
    Ok(())
}

/// Takes a node whose expressions are coerced.
pub(crate) fn expand(node: LogicalPlan) -> Result<LogicalPlan> {
    let (input, calls) = match &node {
        LogicalPlan::Aggregate(aggregate) => (&aggregate.input, &aggregate.aggr_expr),
        LogicalPlan::Window(window) => (&window.input, &window.window_expr),
        _ => return Ok(node),
    };
    let mut outputs = columns(node.schema());
    let first = outputs.len() - calls.len();
    let is_kept =
        |call: &&Expr| matches!(formula(call, input.schema(), &mut |part| part), Ok(None));
    let mut parts: Vec<_> = calls.iter().filter(is_kept).cloned().collect();
    if parts.len() == calls.len() {
        return Ok(node);
    }

    let mut column_of = |part: Expr| {
        let known = parts
            .iter()
            .position(|known| known.clone().unalias() == part);
        let index = known.unwrap_or_else(|| {
            parts.push(part.alias(format!("$part{}", parts.len())));
            parts.len() - 1
        });
        let (table, name) = parts[index].qualified_name();
        Expr::Column(Column::new(table, name))
    };
    for (index, call) in calls.iter().enumerate() {
        if let Some(formula) = formula(call, input.schema(), &mut column_of)? {
            let (table, field) = node.schema().qualified_field(first + index);
            outputs[first + index] = formula.alias_qualified(table.cloned(), field.name());
        }
    }
    let computed = match &node {
        LogicalPlan::Aggregate(old) => LogicalPlan::Aggregate(Aggregate::try_new(
            input.clone(),
            old.group_expr.clone(),
            parts,
        )?),
        _ => LogicalPlan::Window(Window::try_new(parts, input.clone())?),
    };
    project(computed, outputs)
}

/// `call` in terms of other calls, each of which `column_of` makes a column of.
fn formula(
    call: &Expr,
    schema: &DFSchema,
    column_of: &mut dyn FnMut(Expr) -> Expr,
) -> Result<Option<Expr>> {
    let call = call.clone().unalias_nested().data;
    let (function, arguments, is_distinct, is_window) = match &call {
        Expr::AggregateFunction(call) => {
            (&call.func, &call.params.args, call.params.distinct, false)
        }
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => {
                (function, &call.params.args, call.params.distinct, true)
            }
            WindowFunctionDefinition::WindowUDF(_) => return Ok(None),
        },
        _ => return Ok(None),
    };
    if function.name() == "percentile_cont" {
        let kind = call.get_type(schema)?;
        return Ok(Some(cast(percentile(call, column_of), kind)));
    }
    let [argument] = &arguments[..] else {
        return Ok(None);
    };
    let kind = argument.get_type(schema)?;
    let mut part = |function, argument| column_of(with_function(call.clone(), function, argument));

    let is_average = *function == avg_udaf();
    if is_average && let Some((precision, scale)) = digits(&kind) {
        let sum = part(Sum::udaf(), widened(argument.clone(), &kind));
        // Counting rows is quicker than counting values, and all averages share it.
        let counted = if is_distinct || argument.nullable(schema)? {
            argument.clone()
        } else {
            lit(1_i64)
        };
        let count = part(count_udaf(), counted);
        let result = ScalarValue::try_from(average_type(&kind, precision, scale))?;
        return Ok(Some(QUOTIENT.call([sum, count, lit(result)])));
    }
    if is_average && is_window && !is_distinct && kind == DataType::Float64 {
        let sum = part(Sum::udaf(), argument.clone());
        return Ok(Some(
            sum / cast(part(count_udaf(), argument.clone()), DataType::Float64),
        ));
    }
    if *function == Sum::udaf() && is_distinct && !is_window {
        let wide = widened(argument.clone(), &kind);
        if wide != *argument {
            return Ok(Some(cast(part(Sum::udaf(), wide), call.get_type(schema)?)));
        }
    }
    if *function == Sum::udaf()
        && !is_distinct
        && let Some((number, constant)) = shifted(argument)
    {
        let [count, sum] = [count_udaf(), Sum::udaf()].map(|it| part(it, number.clone()));
        return Ok(Some(CHECKED.call([
            count,
            lit("*"),
            lit(constant),
            lit("+"),
            sum,
        ])));
    }
    Ok(None)
}

/// An integer, and a small constant that is added to it. All its sums can then share one. Where the
/// addition could overflow, it is a function's call by now.
fn shifted(argument: &Expr) -> Option<(&Expr, i64)> {
    let Expr::BinaryExpr(binary) = argument else {
        return None;
    };
    let Some(ScalarValue::Int64(Some(constant))) = binary.right.as_literal() else {
        return None;
    };
    let constant = i64::from(i32::try_from(*constant).ok()?);
    match binary.op {
        Operator::Plus => Some((&binary.left, constant)),
        Operator::Minus => Some((&binary.left, -constant)),
        _ => None,
    }
}

/// DataFusion cuts the weight between two values to six places.
fn percentile(mut call: Expr, column_of: &mut dyn FnMut(Expr) -> Expr) -> Expr {
    const STATISTIC: &str = "list_quantile_cont";
    match &mut call {
        Expr::AggregateFunction(AggregateFunction { func, params }) => {
            let is_descending = params.order_by.drain(..).any(|key| !key.asc);
            let fraction = params.args.split_off(1);
            *func = array_agg_udaf();
            let arguments = [vec![column_of(call)], fraction, vec![lit(is_descending)]];
            return library::call(STATISTIC, arguments.concat());
        }
        Expr::WindowFunction(window) => {
            window.fun = WindowFunctionDefinition::AggregateUDF(library::of_frame(STATISTIC));
        }
        _ => {}
    }
    column_of(call)
}

fn with_function(mut call: Expr, function: Arc<AggregateUDF>, argument: Expr) -> Expr {
    match &mut call {
        Expr::AggregateFunction(call) => {
            call.func = function;
            call.params.args = vec![argument];
        }
        Expr::WindowFunction(call) => {
            call.fun = WindowFunctionDefinition::AggregateUDF(function);
            call.params.args = vec![argument];
        }
        _ => {}
    }
    call
}

/// The argument, in a type whose sum cannot overflow.
fn widened(argument: Expr, kind: &DataType) -> Expr {
    match *kind {
        DataType::Int64 | DataType::UInt64 => cast(argument, DataType::Decimal128(20, 0)),
        DataType::Decimal128(precision, scale)
            if precision + SUM_HEADROOM > DECIMAL128_MAX_PRECISION =>
        {
            cast(argument, DataType::Decimal256(precision, scale))
        }
        _ => argument,
    }
}

/// Has a quotient's places if they fit beside the argument's whole digits, and else four more than
/// it.
fn average_type(kind: &DataType, precision: u8, scale: i8) -> DataType {
    let is_wide = matches!(kind, DataType::Decimal256(..));
    let most = i32::from(if is_wide {
        DECIMAL256_MAX_PRECISION
    } else {
        DECIMAL128_MAX_PRECISION
    });
    let whole = i32::from(precision) - i32::from(scale);
    let places = (most - whole)
        .max(i32::from(scale) + 4)
        .min(QUOTIENT_PLACES.into())
        .max(scale.into());
    let precision = most.min(whole + places) as u8;
    if is_wide {
        DataType::Decimal256(precision, places as i8)
    } else {
        DataType::Decimal128(precision, places as i8)
    }
}
