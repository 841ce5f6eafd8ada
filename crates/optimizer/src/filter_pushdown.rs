//! Stands in for DataFusion's rule, which pushes a condition that names no column below any
//! aggregate. One with no `GROUP BY`, or with the grouping set `()`, makes a row out of none, and
//! so brings back what the condition dropped.
//!
//! That rule also writes each computed column out in the condition, which a chain of subqueries
//! that each compute `x + x` would double at each step.

use datafusion::common::HashMap;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// How many parts a condition may gain on its way below one step.
const MAX_GROWTH: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct SafeFilterPushdown(PushDownFilter);

impl OptimizerRule for SafeFilterPushdown {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if must_stay(&plan) {
            return Ok(Transformed::no(plan));
        }
        self.0.rewrite(plan, config)
    }
}

fn must_stay(mut plan: &LogicalPlan) -> bool {
    let mut conditions = Vec::new();
    while let LogicalPlan::Filter(filter) = plan {
        conditions.push(&filter.predicate);
        plan = &filter.input;
    }
    let computed = match plan {
        LogicalPlan::Aggregate(aggregate) => match &aggregate.group_expr[..] {
            [] | [Expr::GroupingSet(_)] => return true,
            keys => keys,
        },
        LogicalPlan::Projection(projection) => &projection.expr,
        _ => return false,
    };
    let mut uses = HashMap::new();
    for condition in conditions {
        condition.add_column_ref_counts(&mut uses);
    }
    let copies = uses.into_iter().filter_map(|(column, count)| {
        let expression = computed.get(plan.schema().maybe_index_of_column(column)?)?;
        // The first copy only moves what the statement has.
        Some((count - 1) * operands(expression))
    });
    copies.sum::<usize>() > MAX_GROWTH
}

/// How many parts it has, less the one that stands for its column.
fn operands(expression: &Expr) -> usize {
    let mut parts = 0;
    // The visitor never fails.
    let _ = expression.apply(|part| {
        parts += usize::from(!matches!(part, Expr::Alias(_)));
        Ok(TreeNodeRecursion::Continue)
    });
    parts - 1
}
