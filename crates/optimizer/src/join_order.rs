//! Orders inner joins by their estimated cost. DataFusion joins tables in the order of the text.
//!
//! ```text
//! (sales ⋈ customers) ⋈ σ(days)   =>   (sales ⋈ σ(days)) ⋈ customers
//! ```
//!
//! [`JoinSides`](crate::join_sides) then chooses each join's build side.

mod cost;
mod graph;
mod rebuild;
mod search;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use self::cost::Model;
use self::graph::{Graph, Products, Tree};
use crate::as_written::is_as_written;
use crate::cancellation;
use crate::plan::Plan;

/// Estimates are rough, so the text's order stays unless it costs this many times the best one.
const MARGIN: f64 = 1.25;

/// It must run before any join has had its sides swapped, or its inputs repartitioned.
#[derive(Debug)]
pub(crate) struct JoinOrder;

impl PhysicalOptimizerRule for JoinOrder {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        match is_as_written(config) {
            true => Ok(plan),
            false => reorder(plan).data(),
        }
    }

    fn name(&self) -> &str {
        "JoinOrder"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn reorder(node: Plan) -> Result<Transformed<Plan>> {
    cancellation::check()?;
    let Some(kept) = Graph::of(&node, Products::Kept) else {
        return node.map_children(reorder);
    };
    // An order is found only if equalities link all the inputs.
    let moved = Graph::of(&node, Products::Moved).filter(|it| it.inputs.len() > kept.inputs.len());
    let mut graphs = moved.into_iter().chain([kept]);
    let Some((tree, mut graph)) = graphs.find_map(|it| Some((better_order(&it)?, it))) else {
        return reorder_inputs(node);
    };
    for input in &mut graph.inputs {
        *input = reorder(input.clone()).data()?;
    }
    rebuild::plan(&graph, &tree, &node.schema()).map(Transformed::yes)
}

/// Leaves a graph's own joins as they are.
fn reorder_inputs(node: Plan) -> Result<Transformed<Plan>> {
    match graph::is_inside(&node, Products::Kept) {
        true => node.map_children(reorder_inputs),
        false => reorder(node),
    }
}

fn better_order(graph: &Graph) -> Option<Tree> {
    if graph.inputs.len() < 3 {
        return None;
    }
    let model = Model::of(graph)?;
    let written = model.of_tree(&graph.written);
    let (best, tree) = search::cheapest(&model)?;
    (MARGIN * best.cost < written.cost).then_some(tree)
}
