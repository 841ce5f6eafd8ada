//! Keeps a rule that walks the plan itself from visiting a subquery twice, as it does when it drops
//! the node above the one that holds it. The first visit would derive false dependencies again, and
//! the second would act on them.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Subquery, lit};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(crate) struct OncePerSubquery(pub(crate) Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for OncePerSubquery {
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Each subquery is rewritten apart. Meanwhile an empty relation stands in its place, with its
    /// number for an outer column.
    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut apart = Vec::new();
        let plan = each_subquery(plan, |it| {
            if it.outer_ref_columns.is_empty() {
                let stand_in = LogicalPlan::EmptyRelation(EmptyRelation {
                    produce_one_row: false,
                    schema: it.subquery.schema().clone(),
                });
                let own = std::mem::replace(&mut it.subquery, stand_in.into());
                it.outer_ref_columns.push(lit(apart.len() as u64));
                apart.push(Arc::new(
                    self.rewrite(Arc::unwrap_or_clone(own), config)?.data,
                ));
            }
            Ok(())
        })?;
        let rewritten = self.0.rewrite(plan, config)?;
        if apart.is_empty() {
            return Ok(rewritten);
        }
        let plan = each_subquery(rewritten.data, |it| {
            if let [Expr::Literal(ScalarValue::UInt64(Some(number)), _)] = it.outer_ref_columns[..]
            {
                it.subquery = apart[number as usize].clone();
                it.outer_ref_columns.clear();
            }
            Ok(())
        })?;
        Ok(Transformed::yes(plan))
    }
}

/// It leaves out those within another subquery.
fn each_subquery(
    plan: LogicalPlan,
    mut change: impl FnMut(&mut Subquery) -> Result<()>,
) -> Result<LogicalPlan> {
    let mut in_wrapper = |mut wrapper| {
        if let LogicalPlan::Subquery(subquery) = &mut wrapper {
            change(subquery)?;
        }
        Ok(Transformed::yes(wrapper))
    };
    plan.transform_up(|node| node.map_subqueries(&mut in_wrapper))
        .data()
}
