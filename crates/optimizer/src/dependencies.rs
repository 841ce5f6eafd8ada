//! Drops the functional dependencies that DataFusion derives wrongly.
//!
//! It takes a column for a unique key after an `unnest` or a recursive query has repeated it, and
//! takes one of several grouping keys for the key of the groups. On that belief it drops a
//! `DISTINCT`, a join, a grouping key or a sort key, and overlooks ties in a window's order.

mod once;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, FunctionalDependencies, get_target_functional_dependencies};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

pub(crate) use self::once::OncePerSubquery;
use crate::logical::map_nodes;

/// DataFusion's rules that read dependencies. Any rule may have derived new ones before.
pub(crate) const READERS: [&str; 4] = [
    "replace_distinct_aggregate",
    "eliminate_join",
    "eliminate_duplicated_expr",
    "optimize_projections",
];

/// Acts on the plan before each of [`READERS`].
#[derive(Debug)]
pub(crate) struct TrueDependencies;

/// For a relation in a `FROM`, as it is planned.
pub(crate) fn of_relation(plan: LogicalPlan) -> Result<LogicalPlan> {
    match has_any(plan.schema()) {
        true => Ok(without_false(plan)?.data),
        false => Ok(plan),
    }
}

impl OptimizerRule for TrueDependencies {
    fn name(&self) -> &str {
        "true_dependencies"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        without_false(plan)
    }
}

/// If one node's dependencies are in doubt, all go: the nodes above it have copied them.
fn without_false(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let search = plan.apply_with_subqueries(|node| {
        Ok(match is_in_doubt(node) {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    })?;
    match search {
        TreeNodeRecursion::Stop => map_nodes(plan, without_any).map(Transformed::yes),
        _ => Ok(Transformed::no(plan)),
    }
}

fn has_any(schema: &DFSchemaRef) -> bool {
    !schema.functional_dependencies().is_empty()
}

fn is_in_doubt(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Unnest(_) | LogicalPlan::RecursiveQuery(_) | LogicalPlan::Union(_) => {
            has_any(node.schema())
        }
        LogicalPlan::Aggregate(aggregate) => {
            let mut claims = aggregate.schema.functional_dependencies().iter();
            claims.any(|claim| !determine_the_group(aggregate, &claim.source_indices))
        }
        _ => false,
    }
}

/// Whether rows that agree in these outputs of an aggregate agree in all of its grouping keys.
fn determine_the_group(aggregate: &Aggregate, outputs: &[usize]) -> bool {
    let keys = aggregate.group_expr.iter().enumerate();
    let (given, others): (Vec<_>, Vec<_>) = keys.partition(|(index, _)| outputs.contains(index));
    if others.is_empty() {
        return true;
    }
    let input = aggregate.input.schema();
    let name = |(_, key): (_, &Expr)| key.schema_name().to_string();
    let given: Vec<_> = given.into_iter().map(name).collect();
    let determined = get_target_functional_dependencies(input, &given).unwrap_or_default();
    others.iter().all(|(_, key)| {
        let index = key
            .try_as_col()
            .and_then(|column| input.maybe_index_of_column(column));
        index.is_some_and(|index| determined.contains(&index))
    })
}

fn without_any(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let schema = match &mut node {
        LogicalPlan::Aggregate(it) => &mut it.schema,
        LogicalPlan::Distinct(Distinct::On(it)) => &mut it.schema,
        LogicalPlan::Join(it) => &mut it.schema,
        LogicalPlan::Projection(it) => &mut it.schema,
        LogicalPlan::RecursiveQuery(it) => &mut it.schema,
        LogicalPlan::SubqueryAlias(it) => &mut it.schema,
        LogicalPlan::Union(it) => &mut it.schema,
        LogicalPlan::Unnest(it) => &mut it.schema,
        LogicalPlan::Window(it) => &mut it.schema,
        // The others have their input's schema, or no input.
        _ => return Ok(node),
    };
    if has_any(schema) {
        let plain = (**schema).clone();
        *schema = Arc::new(plain.with_functional_dependencies(FunctionalDependencies::empty())?);
    }
    Ok(node)
}
