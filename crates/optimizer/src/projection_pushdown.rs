//! Stands in for DataFusion's rule, which goes wrong in five ways.
//!
//! - It computes a projection below a filter or a limit, so `x / y` fails on a row that `y <> 0`
//!   would drop.
//! - In doing so it overlooks the filter's own projection, and takes other columns.
//! - It narrows the inputs of a sort-merge join, whose filter keeps the columns' old indexes.
//! - It renumbers columns, and not a lambda's variables, whose numbers come after theirs.
//! - It can lose the knowledge that an expression is constant, for which a sort was left out.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::LambdaExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use crate::interruptible::{interruptible, unwrapped};
use crate::plan::Plan;

#[derive(Debug)]
pub(crate) struct SafeProjectionPushdown;

impl PhysicalOptimizerRule for SafeProjectionPushdown {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if plan.exists(|node| Ok(node.is::<SortMergeJoinExec>() || has_lambda(node)?))? {
            return Ok(plan);
        }
        let hidden = plan.clone().transform_up(hide_dropper).data()?;
        let pushed = ProjectionPushdown::new().optimize(hidden, config)?;
        let pushed = pushed.transform_up(narrow_filter).data()?;
        Ok(SanityCheckPlan::new()
            .optimize(pushed, config)
            .unwrap_or(plan))
    }

    fn name(&self) -> &str {
        "SafeProjectionPushdown"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn has_lambda(node: &Plan) -> Result<bool> {
    let search = node.apply_expressions(&mut |expression| {
        expression.apply(|part| {
            Ok(match part.is::<LambdaExpr>() {
                true => TreeNodeRecursion::Stop,
                false => TreeNodeRecursion::Continue,
            })
        })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

/// Wraps each operator that drops rows, and would let a projection pass. None passes the wrapper.
fn hide_dropper(node: Plan) -> Result<Transformed<Plan>> {
    let may_limit = node.is::<SortExec>()
        || node.is::<SortPreservingMergeExec>()
        || node.is::<CoalescePartitionsExec>();
    match node.is::<FilterExec>() || (may_limit && node.fetch().is_some()) {
        true => interruptible(node).map(Transformed::yes),
        false => Ok(Transformed::no(node)),
    }
}

/// Takes each out of its wrapper, and has a filter give only what a projection above it needs.
fn narrow_filter(node: Plan) -> Result<Transformed<Plan>> {
    if let Some(hidden) = unwrapped(&node) {
        return Ok(Transformed::yes(hidden));
    }
    if let Some(projection) = node.downcast_ref::<ProjectionExec>()
        && let Some(filter) = projection.input().downcast_ref::<FilterExec>()
        && let Some(narrowed) = try_embed_projection(projection, filter)?
    {
        return Ok(Transformed::yes(narrowed));
    }
    Ok(Transformed::no(node))
}
