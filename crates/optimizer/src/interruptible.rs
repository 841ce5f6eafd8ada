//! Makes every operator stop soon after a cancel, and give up its thread now and then.
//!
//! DataFusion yields only where batches enter a plan, and only after 128 of them.

mod condition;
mod nested_loop;
mod operator;
mod rules;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use self::operator::InterruptibleExec;
pub(crate) use self::operator::unwrapped;
pub(crate) use self::rules::Checked;

/// It must be the last rule, since it hides each operator from those that would rewrite it.
#[derive(Debug)]
pub(crate) struct Interruptible;

/// The same for one operator, and not for its inputs.
pub fn interruptible(node: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let node = nested_loop::without_wrong_spill(node)?;
    Ok(InterruptibleExec::around(condition::checked(node)?))
}

impl PhysicalOptimizerRule for Interruptible {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| interruptible(node).map(Transformed::yes))
            .data()
    }

    fn name(&self) -> &str {
        "Interruptible"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
