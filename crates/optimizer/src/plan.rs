//! What several rules ask of a physical plan.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, InputOrderMode, ReplaceChildrenOptions,
};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// Whether the plan is for a second attempt, in which all that can spill should.
pub(crate) fn is_low_memory(config: &ConfigOptions) -> bool {
    !config.optimizer.prefer_hash_join
}

pub(crate) fn with_merge_filter(join: &SortMergeJoinExec, filter: JoinFilter) -> Result<Plan> {
    Ok(Arc::new(SortMergeJoinExec::try_new(
        join.left.clone(),
        join.right.clone(),
        join.on.clone(),
        Some(filter),
        join.join_type,
        join.sort_options.clone(),
        join.null_equality,
    )?))
}

/// Our own expressions hide from the plan that a column is constant or in order, and these steps
/// may have been spared a sort for that.
pub(crate) fn relies_on_order(plan: &Plan) -> Result<bool> {
    plan.exists(|node| {
        let order = node
            .downcast_ref::<AggregateExec>()
            .map(AggregateExec::input_order_mode);
        Ok(node.is::<WindowAggExec>()
            || node.is::<BoundedWindowAggExec>()
            || order.is_some_and(|order| *order != InputOrderMode::Linear))
    })
}

pub(crate) fn with_child(node: &Plan, index: usize, child: Plan) -> Result<Plan> {
    let mut children: Vec<_> = node.children().into_iter().cloned().collect();
    children[index] = child;
    node.clone().replace_children(
        children,
        ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
    )
}

/// The child and column that an output column comes from, if dropping rows there drops just the
/// same rows here.
pub(crate) fn column_source(node: &Plan, column: usize) -> Option<(usize, usize)> {
    if node.fetch().is_some() {
        return None;
    }
    if node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() {
        return Some((0, column));
    }
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        return Some((0, column_index(&projection.expr()[column].expr)?));
    }
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let groups = Some(aggregate.group_expr())
            .filter(|groups| groups.is_single() && aggregate.limit_options().is_none())?;
        return Some((0, column_index(&groups.expr().get(column)?.0)?));
    }
    // A filter stops the search: most lie just above a scan.
    let join = node.downcast_ref::<HashJoinExec>()?;
    let column = join
        .projection
        .as_ref()
        .map_or(column, |projection| projection[column]);
    let width = join.left.schema().fields().len();
    match (join.join_type, column.checked_sub(width)) {
        (JoinType::LeftSemi | JoinType::LeftAnti, _) | (JoinType::Inner | JoinType::Left, None) => {
            Some((0, column))
        }
        (JoinType::RightSemi | JoinType::RightAnti, _) => Some((1, column)),
        (JoinType::Inner | JoinType::Right, Some(column)) => Some((1, column)),
        _ => None,
    }
}

pub(crate) fn column_index(expression: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expression.downcast_ref::<Column>().map(Column::index)
}
