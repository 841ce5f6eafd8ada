//! Hides conditions such as `abs(n) = n`. DataFusion would write each side for the other without
//! end, and so never find rows to be in the order of `n`.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::functions::opaque;

/// Runs after filters are pushed down, which writes computed columns out.
#[derive(Debug)]
pub(crate) struct SelfEqualities;

impl OptimizerRule for SelfEqualities {
    fn name(&self) -> &str {
        "self_equalities"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Filter(mut filter)
                if split_conjunction(&filter.predicate)
                    .into_iter()
                    .any(is_circular) =>
            {
                let conjuncts = split_conjunction_owned(filter.predicate).into_iter();
                let hidden = conjuncts.map(|it| if is_circular(&it) { opaque(it) } else { it });
                filter.predicate = conjunction(hidden).unwrap_or_default();
                Ok(Transformed::yes(LogicalPlan::Filter(filter)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}

fn is_circular(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryExpr(test)
        if test.op == Operator::Eq && !test.left.column_refs().is_disjoint(&test.right.column_refs()))
}
