//! What several rewrites do to a logical plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinConstraint, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, merge_schema};
use datafusion::logical_expr::{
    Aggregate, Cast, Expr, Filter, Join, LogicalPlan, Operator, Projection, binary_expr, lit,
};

use crate::cancellation;

/// Rewrites each of a node's expressions, which keep their names. Its schema is not computed again.
pub(crate) fn map_named(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let names = NamePreserver::new(&node);
    let mut named = |expression: Expr| {
        let name = names.save(&expression);
        Ok(Transformed::yes(name.restore(rewrite(expression)?)))
    };
    node.map_expressions(|expression| match expression {
        Expr::GroupingSet(_) => expression.map_children(&mut named),
        _ => named(expression),
    })
    .data()
}

/// Rewrites each part of an expression, from the leaves up.
pub(crate) fn map_parts(
    expression: Expr,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<Expr> {
    expression
        .transform_up(|part| rewrite(part).map(Transformed::yes))
        .data()
}

/// Rewrites each node of a plan and of its subqueries, from the leaves up.
pub(crate) fn map_nodes(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        cancellation::check()?;
        rewrite(node).map(Transformed::yes)
    })
    .data()
}

/// Whether any part of an expression passes `test`.
pub(crate) fn any_part(expression: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expression.exists(|part| Ok(test(part))).unwrap_or(true)
}

/// The columns that a node's expressions can name.
pub(crate) fn input_schema(node: &LogicalPlan) -> Result<DFSchema> {
    match node {
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())
        }
        _ => Ok(merge_schema(&node.inputs())),
    }
}

pub(crate) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

pub(crate) fn project(
    input: LogicalPlan,
    expressions: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(
        expressions.into_iter().collect(),
        Arc::new(input),
    )?))
}

/// Gives the first outputs the names of `schema`'s columns, and drops the rest.
pub(crate) fn project_as(
    input: LogicalPlan,
    outputs: Vec<Expr>,
    schema: &DFSchema,
) -> Result<LogicalPlan> {
    let outputs = outputs.into_iter().zip(schema.iter());
    project(
        input,
        outputs
            .map(|(output, (table, field))| output.alias_qualified(table.cloned(), field.name())),
    )
}

pub(crate) fn filtered(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(predicate) => Filter::try_new(predicate, plan.into()).map(LogicalPlan::Filter),
        None => Ok(plan),
    }
}

/// The same rows, with more columns.
pub(crate) fn extend(
    input: LogicalPlan,
    more: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let mut kept = input.schema().columns();
    // DataFusion drops this column of grouping sets once it has resolved `grouping()`.
    kept.retain(|column| column.name != Aggregate::INTERNAL_GROUPING_ID);
    project(input, kept.into_iter().map(Expr::Column).chain(more))
}

pub(crate) fn join(
    left: LogicalPlan,
    kind: JoinType,
    right: LogicalPlan,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let filter = conjunction(conditions).or((kind != JoinType::Inner).then(|| lit(true)));
    let nulls = NullEquality::NullEqualsNothing;
    let join = Join::try_new(
        left.into(),
        right.into(),
        Vec::new(),
        filter,
        kind,
        JoinConstraint::On,
        nulls,
        false,
    )?;
    Ok(LogicalPlan::Join(join))
}

/// All that a join asks of a pair of rows.
pub(crate) fn join_conditions(join: &Join) -> Vec<Expr> {
    let equal = |(left, right): (Expr, Expr)| match join.null_equality {
        NullEquality::NullEqualsNothing => left.eq(right),
        NullEquality::NullEqualsNull => not_distinct(left, right),
    };
    join.on
        .iter()
        .cloned()
        .map(equal)
        .chain(join.filter.clone())
        .collect()
}

pub(crate) fn not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

pub(crate) fn cast(expression: Expr, to: DataType) -> Expr {
    Expr::Cast(Cast::new(Box::new(expression), to))
}

/// Puts `wrap(slot)` in `slot`.
pub(crate) fn replace(slot: &mut Expr, wrap: impl FnOnce(Expr) -> Expr) {
    *slot = wrap(std::mem::take(slot));
}

/// Whether computing it for a row that does not need it could be an error.
pub(crate) fn may_fail(expression: &Expr) -> bool {
    any_part(expression, |part| match part {
        Expr::BinaryExpr(binary) => matches!(binary.op, Operator::Divide | Operator::Modulo),
        Expr::Cast(cast) => cast.expr.as_literal().is_none(),
        other => matches!(other, Expr::ScalarFunction(_)),
    })
}

/// The greatest `measure` of an expression's operands, or 0 if it has none.
pub(crate) fn most_of_operands(expression: &Expr, measure: impl Fn(&Expr) -> usize) -> usize {
    let mut most = 0;
    // The visitor never fails.
    let _ = expression.apply_children(|operand| {
        most = most.max(measure(operand));
        Ok(TreeNodeRecursion::Continue)
    });
    most
}
