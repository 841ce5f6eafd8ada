//! Stands in for DataFusion's check that each operator gets its rows in the order that it needs.
//!
//! Its rules rarely move a sort to where it no longer gives that order. The check then fails with
//! the whole plan as its message, which tells an analyst nothing.

use datafusion::common::not_impl_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;

use crate::plan::Plan;

#[derive(Debug)]
pub(crate) struct SanityCheck;

impl PhysicalOptimizerRule for SanityCheck {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        SanityCheckPlan::new().optimize(plan, config).or_else(|_| {
            not_impl_err!(
                "the planner cannot bring this statement's rows into the order that it needs. \
                 Put a part of it in a temporary table"
            )
        })
    }

    fn name(&self) -> &str {
        "SanityCheck"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::datatypes::{DataType, Field, Schema};
    use datafusion::physical_expr::PhysicalSortExpr;
    use datafusion::physical_expr::expressions::Column;
    use datafusion::physical_plan::empty::EmptyExec;
    use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

    use super::*;

    #[test]
    fn a_merge_of_unsorted_rows_is_refused_in_words() {
        let schema = Schema::new(vec![Field::new("n", DataType::Int64, true)]);
        let unsorted = Arc::new(EmptyExec::new(Arc::new(schema)));
        let order = [PhysicalSortExpr::new_default(Arc::new(Column::new("n", 0)))];
        let merge = Arc::new(SortPreservingMergeExec::new(order.into(), unsorted));
        let refusal = SanityCheck.optimize(merge, &ConfigOptions::new());
        assert!(refusal.unwrap_err().to_string().contains("temporary table"));
    }
}
