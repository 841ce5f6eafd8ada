//! The limits on a plan, which protect the optimizer.

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use enclave_query_protocol::Kind;

use super::bounds::{MAX_EXPRESSION_DEPTH, MAX_PLAN_DEPTH, MAX_PLAN_NODES, require};
use crate::{Error, Result};

/// Views and `WITH` queries can make a plan far larger than its text, and the optimizer folds their
/// expressions together.
pub(crate) fn check(plan: &LogicalPlan) -> Result<()> {
    let mut pending = vec![(plan.clone(), 1, 0)];
    let mut nodes = 0;
    while let Some((node, depth, operators)) = pending.pop() {
        nodes += 1;
        let operators = operators + node.expressions().iter().map(height).max().unwrap_or(0);
        require([
            (nodes, MAX_PLAN_NODES, "steps in its plan"),
            (
                depth,
                MAX_PLAN_DEPTH,
                "steps in its plan, one after another",
            ),
            (
                operators,
                MAX_EXPRESSION_DEPTH + MAX_PLAN_DEPTH,
                "operators in a chain, across subqueries",
            ),
        ])?;
        pending.extend(
            node.inputs()
                .into_iter()
                .map(|input| (input.clone(), depth + 1, operators)),
        );
        node.apply_subqueries(|subquery| {
            pending.push((subquery.clone(), depth + 1, operators));
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    plan.apply_with_subqueries(|node| {
        Ok(refuse_captured_columns(node).map(|()| TreeNodeRecursion::Continue)?)
    })?;
    Ok(())
}

/// DataFusion moves the left side of `x > ALL (subquery)` into the subquery. If that has a column
/// of the same table and name, it takes the place of `x`, and the answer is wrong.
fn refuse_captured_columns(node: &LogicalPlan) -> Result<()> {
    let is_captured = |expression: &Expr| {
        let Expr::SetComparison(comparison) = expression else {
            return Ok(false);
        };
        Ok(comparison
            .expr
            .column_refs()
            .iter()
            .any(|column| has_in_scope(&comparison.subquery.subquery, column)))
    };
    for expression in node.expressions() {
        if expression.exists(is_captured)? {
            let advice = "both sides of an ANY or ALL have a column of the same name: give one side's table an alias";
            return Err(Error::new(Kind::Sql, advice));
        }
    }
    Ok(())
}

fn has_in_scope(plan: &LogicalPlan, column: &Column) -> bool {
    let hides_its_input = matches!(plan, LogicalPlan::SubqueryAlias(_));
    plan.schema().has_column(column)
        || !hides_its_input && plan.inputs().iter().any(|it| has_in_scope(it, column))
}

fn height(expression: &Expr) -> usize {
    let mut tallest = 0;
    // The visitor never fails.
    let _ = expression.apply_children(|child| {
        tallest = tallest.max(1 + height(child));
        Ok(TreeNodeRecursion::Continue)
    });
    tallest
}
