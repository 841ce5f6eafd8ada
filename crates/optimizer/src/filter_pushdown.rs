//! Stands in for DataFusion's rule, which pushes a condition that names no column below any
//! aggregate. One with no `GROUP BY`, or with the grouping set `()`, makes a row out of none, and
//! so brings back what the condition dropped.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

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
        if filters_a_total(&plan) {
            return Ok(Transformed::no(plan));
        }
        self.0.rewrite(plan, config)
    }
}

fn filters_a_total(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => filters_a_total(&filter.input),
        LogicalPlan::Aggregate(aggregate) => {
            matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
        }
        _ => false,
    }
}
