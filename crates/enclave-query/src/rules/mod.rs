//! Our own optimizer rules.

mod build_sides;
mod decimals;
mod estimate;
mod grouping;
mod join_filters;
mod join_sides;
mod kernels;
mod predicates;
mod selective;
mod selectivity;
#[cfg(test)]
mod tests;
mod yielding;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, InputOrderMode, ReplaceChildrenOptions};

use self::build_sides::BuildSides;
use self::decimals::Decimals;
use self::grouping::Grouping;
use self::join_filters::JoinFilters;
use self::join_sides::JoinSides;
use self::predicates::Predicates;
use self::yielding::Yielding;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// DataFusion's rules for a physical plan, with ours among them.
pub(crate) fn physical() -> Vec<Rule> {
    let mut rules = PhysicalOptimizer::new().rules;
    let selection = rules.iter().position(|rule| rule.name() == JoinSelection::new().name());
    rules.insert(selection.map_or(0, |selection| selection + 1), Arc::new(JoinSides));
    rules.push(Arc::new(JoinFilters));
    rules.extend(local());
    rules.push(Arc::new(Yielding));
    rules
}

/// The rules whose steps cannot be serialized. Each worker applies them to its own tasks.
pub(crate) fn local() -> [Rule; 4] {
    [Arc::new(Predicates), Arc::new(Decimals), Arc::new(BuildSides), Arc::new(Grouping)]
}

/// Our own expressions hide from the plan that a column is constant or in order, and these steps may have been spared a
/// sort for that.
fn relies_on_order(plan: &Plan) -> Result<bool> {
    plan.exists(|node| {
        let order = node.downcast_ref::<AggregateExec>().map(AggregateExec::input_order_mode);
        Ok(node.is::<WindowAggExec>()
            || node.is::<BoundedWindowAggExec>()
            || order.is_some_and(|order| *order != InputOrderMode::Linear))
    })
}

fn with_child(node: &Plan, index: usize, child: Plan) -> Result<Plan> {
    let mut children: Vec<_> = node.children().into_iter().cloned().collect();
    children[index] = child;
    node.clone().replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}
