//! Intervals as the keys of groups. One day equals 24 hours, though their bits differ, and neither
//! can stand for the other in every sum with a time. So rows are grouped by an interval's length,
//! and each group shows one of its own values.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, ident, when,
};

use crate::functions::SPAN;
use crate::logical::{columns, project_as, replace};

/// Takes a node whose expressions are coerced.
pub(super) fn group_by_length(node: LogicalPlan) -> Result<LogicalPlan> {
    if !node
        .schema()
        .fields()
        .iter()
        .any(|field| is_interval(field.data_type()))
    {
        return Ok(node);
    }
    let (input, keys, calls) = match &node {
        LogicalPlan::Distinct(Distinct::All(rows)) => (rows, columns(rows.schema()), Vec::new()),
        LogicalPlan::Aggregate(old) => (&old.input, old.group_expr.clone(), old.aggr_expr.clone()),
        _ => return Ok(node),
    };
    let mut intervals = Vec::new();
    let keys = keys
        .into_iter()
        .map(|key| by_length(key, input.schema(), &mut intervals));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    if intervals.is_empty() {
        return Ok(node);
    }
    let shown = |index| format!("$interval{index}");
    let firsts = intervals.iter().enumerate();
    let firsts =
        firsts.map(|(index, key)| first_value(key.clone(), Vec::new()).alias(shown(index)));
    let calls = calls.into_iter().chain(firsts).collect();
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), keys, calls)?);

    let mut outputs = columns(grouped.schema());
    for index in 0..intervals.len() {
        let position = grouped
            .schema()
            .index_of_column(&Column::from_name(length(index)))?;
        // A grouping set that leaves the key out has a null length.
        outputs[position] = when(ident(length(index)).is_not_null(), ident(shown(index))).end()?;
    }
    project_as(grouped, outputs, node.schema())
}

/// For the arguments of an aggregate with `DISTINCT`.
pub(super) fn count_by_length(
    function: &str,
    arguments: &mut [Expr],
    schema: &DFSchema,
) -> Result<()> {
    for argument in arguments {
        match function {
            _ if !is_interval(&argument.get_type(schema)?) => {}
            "count" => replace(argument, |interval| SPAN.call([interval])),
            "max" | "min" => {}
            _ => return not_impl_err!("{function} of DISTINCT intervals"),
        }
    }
    Ok(())
}

fn is_interval(kind: &DataType) -> bool {
    matches!(kind, DataType::Interval(_))
}

fn length(index: usize) -> String {
    format!("$length{index}")
}

/// What to group by in place of `key`. `intervals` lists the keys that have been replaced.
fn by_length(key: Expr, schema: &DFSchema, intervals: &mut Vec<Expr>) -> Result<Expr> {
    if let Expr::GroupingSet(_) = key {
        let each = |key| by_length(key, schema, intervals).map(Transformed::yes);
        return Ok(key.map_children(each)?.data);
    }
    if !is_interval(&key.get_type(schema)?) {
        return Ok(key);
    }
    let key = key.unalias();
    let index = intervals
        .iter()
        .position(|known| *known == key)
        .unwrap_or_else(|| {
            intervals.push(key.clone());
            intervals.len() - 1
        });
    Ok(SPAN.call([key]).alias(length(index)))
}
