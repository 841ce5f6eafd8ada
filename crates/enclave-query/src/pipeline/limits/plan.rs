//! The limits on a plan, which protect the optimizer.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::bounds::{MAX_EXPRESSION_DEPTH, MAX_PLAN_DEPTH, MAX_PLAN_NODES, require};
use crate::Result;

/// Views and `WITH` queries can make a plan far larger than its text, and the optimizer folds their
/// expressions together.
pub(super) fn check(plan: &LogicalPlan) -> Result<()> {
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
    Ok(())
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
