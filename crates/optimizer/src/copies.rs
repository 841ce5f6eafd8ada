//! Keeps planning in step with the size of an expression.
//!
//! DataFusion writes some forms out with an operand twice: `x BETWEEN a AND b` becomes
//! `x >= a AND x <= b`. One inside another, they double the expression at each level. So past a few
//! levels they are put in a form that copies nothing, and where there is none they are refused.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};

use crate::functions::{BETWEEN, FIRST_KNOWN};
use crate::logical::{input_schema, map_named, map_nodes, may_fail, most_of_operands};

/// Up to this many levels, DataFusion's forms stay, since its other rules know them.
const FEW_LEVELS: usize = 3;
const MAX_LEVELS: usize = 8;

/// Takes a coerced plan.
pub(crate) fn bound(plan: LogicalPlan) -> Result<LogicalPlan> {
    map_nodes(plan, |node| {
        if deepest(&node)? <= FEW_LEVELS {
            return Ok(node);
        }
        let schema = input_schema(&node)?;
        map_named(node, |expression| Ok(by_levels(expression, &schema)?.0))?.recompute_schema()
    })
}

fn copies_an_operand(part: &Expr) -> bool {
    match part {
        Expr::Between(_) => true,
        Expr::ScalarFunction(call) => matches!(call.func.name(), "coalesce" | "nvl"),
        // If its results are truth values, it becomes `AND` and `OR`.
        Expr::Case(case) => case.expr.is_none(),
        _ => false,
    }
}

/// Takes a part whose operands have so many `levels`, and returns it with its own.
fn without_copies(part: Expr, levels: usize, schema: &DFSchema) -> Result<(Expr, usize)> {
    let is_other_case =
        matches!(part, Expr::Case(_)) && part.get_type(schema)? != DataType::Boolean;
    if !copies_an_operand(&part) || is_other_case {
        return Ok((part, levels));
    }
    let part = match part {
        _ if levels < FEW_LEVELS => return Ok((part, levels + 1)),
        Expr::Between(test) => {
            let is_between = BETWEEN.call([*test.expr, *test.low, *test.high]);
            if test.negated {
                !is_between
            } else {
                is_between
            }
        }
        Expr::Case(mut case) => {
            case.expr = Some(Box::new(lit(true)));
            Expr::Case(case)
        }
        Expr::ScalarFunction(call) if !call.args[1..].iter().any(may_fail) => {
            FIRST_KNOWN.call(call.args)
        }
        // It never copies its last argument.
        Expr::ScalarFunction(ref call)
            if let [copied @ .., _] = &call.args[..]
                && copied.iter().all(|it| depth(it) == 0) =>
        {
            part
        }
        _ if levels < MAX_LEVELS => return Ok((part, levels + 1)),
        _ => {
            return plan_err!(
                "the statement is over the limit of {MAX_LEVELS} calls of coalesce with computed \
                 defaults, one inside another"
            );
        }
    };
    Ok((part, levels))
}

/// The most such forms, one inside another, in any of a node's expressions.
fn deepest(node: &LogicalPlan) -> Result<usize> {
    let mut most = 0;
    node.apply_expressions(|expression| {
        most = most.max(depth(expression));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(most)
}

fn depth(expression: &Expr) -> usize {
    most_of_operands(expression, depth) + usize::from(copies_an_operand(expression))
}

/// Rewrites from the leaves up, and returns the levels that are left.
fn by_levels(expression: Expr, schema: &DFSchema) -> Result<(Expr, usize)> {
    let mut most = 0;
    let part = expression.map_children(|operand| {
        let (operand, levels) = by_levels(operand, schema)?;
        most = most.max(levels);
        Ok(Transformed::yes(operand))
    })?;
    without_copies(part.data, most, schema)
}
