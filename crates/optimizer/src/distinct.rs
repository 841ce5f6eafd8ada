//! In low-memory mode, computes `DISTINCT` aggregates by grouping, which can spill.
//!
//! Each row is copied once for each such aggregate, and once for all the others. A copy has a null
//! in place of every argument but its own.
//!
//! ```text
//!                                       Aggregate: count(a), count(b)
//! Aggregate: count(DISTINCT x),    =>     Aggregate by: copy, x if copy = 1 AS a, y if copy = 2 AS b
//!            count(DISTINCT y)              Cross Join: the copies, and the rows
//! ```

use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ident, lit, when,
};

use crate::logical::{join, map_nodes, project_as};
use crate::plan::is_low_memory;

const COPY: &str = "$copy";

/// These take one argument, and skip its nulls.
const REGROUPED: [&str; 3] = ["avg", "count", "sum"];

/// Takes a coerced plan.
pub(crate) fn regroup(plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
    if !is_low_memory(config) {
        return Ok(plan);
    }
    map_nodes(plan, |node| match &node {
        LogicalPlan::Aggregate(aggregate) if let Some(calls) = calls_of(aggregate) => {
            in_two_steps(aggregate, calls)
        }
        _ => Ok(node),
    })
}

fn is_regrouped(call: &AggregateFunction) -> bool {
    call.params.distinct && call.params.args.len() == 1 && REGROUPED.contains(&call.func.name())
}

/// Its functions, if it is to be rewritten.
fn calls_of(aggregate: &Aggregate) -> Option<Vec<AggregateFunction>> {
    let call = |output: &Expr| match output.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    };
    let calls: Vec<_> = aggregate
        .aggr_expr
        .iter()
        .map(call)
        .collect::<Option<_>>()?;
    let is_plain_key = |key: &Expr| !matches!(key, Expr::GroupingSet(_)) && !key.is_volatile();
    (calls.iter().any(is_regrouped) && aggregate.group_expr.iter().all(is_plain_key))
        .then_some(calls)
}

fn in_two_steps(aggregate: &Aggregate, calls: Vec<AggregateFunction>) -> Result<LogicalPlan> {
    let key_name = |index| format!("$key{index}");
    let keys: Vec<_> = (0..aggregate.group_expr.len())
        .map(|index| ident(key_name(index)))
        .collect();
    let named_keys = aggregate.group_expr.iter().enumerate();
    let named_keys = named_keys.map(|(index, key)| key.clone().unalias().alias(key_name(index)));
    let mut first_keys: Vec<_> = named_keys.chain([ident(COPY)]).collect();
    let mut first_calls = Vec::new();
    let mut second_calls = Vec::new();
    let mut outputs = keys.clone();
    let mut copies = Vec::new();

    let fields = &aggregate.schema.fields()[keys.len()..];
    for ((number, mut call), field) in (1_i64..).zip(calls).zip(fields) {
        let first = format!("$first{number}");
        let second = format!("$second{number}");
        let copy = if is_regrouped(&call) { number } else { 0 };
        let is_its_copy = ident(COPY).eq(lit(copy));
        let filter = call.params.filter.take().map(|filter| *filter);
        let counts =
            conjunction([is_its_copy.clone()].into_iter().chain(filter)).unwrap_or_default();
        let for_no_rows = call.func.default_value(field.data_type())?;
        if is_regrouped(&call) {
            let argument = std::mem::replace(&mut call.params.args[0], ident(&first));
            first_keys.push(when(counts, argument).end()?.alias(&first));
            call.params.distinct = false;
            second_calls.push(Expr::AggregateFunction(call).alias(&second));
        } else {
            call.params.filter = Some(Box::new(counts));
            first_calls.push(Expr::AggregateFunction(call).alias(&first));
            let result = first_value(ident(&first), Vec::new()).filter(is_its_copy);
            second_calls.push(result.build()?.alias(&second));
        }
        outputs.push(match for_no_rows.is_null() {
            true => ident(second),
            false => coalesce(vec![ident(second), lit(for_no_rows)]),
        });
        copies.push(copy);
    }
    copies.sort_unstable();
    copies.dedup();

    let copies = LogicalPlanBuilder::values(copies.into_iter().map(|it| vec![lit(it)]).collect())?;
    let copies = copies.project([ident("column1").alias(COPY)])?.build()?;
    let rows = join(
        copies,
        JoinType::Inner,
        (*aggregate.input).clone(),
        Vec::new(),
    )?;
    let first = LogicalPlan::Aggregate(Aggregate::try_new(rows.into(), first_keys, first_calls)?);
    let second = LogicalPlan::Aggregate(Aggregate::try_new(first.into(), keys, second_calls)?);
    project_as(second, outputs, &aggregate.schema)
}
