//! A nested-loop join whose left input does not fit in memory runs that input again, and spills it.
//! That goes wrong in two ways, and in those it gets a memory error instead.

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::operator::InterruptibleExec;
use crate::plan::{Plan, with_child};

pub(super) fn without_wrong_spill(node: Plan) -> Result<Plan> {
    let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else {
        return Ok(node);
    };
    // Each partition would give the left rows that it alone did not match.
    let gives_left_rows_alone = !matches!(
        join.join_type(),
        JoinType::Inner
            | JoinType::Right
            | JoinType::RightSemi
            | JoinType::RightAnti
            | JoinType::RightMark
    );
    let is_split = join.right().output_partitioning().partition_count() > 1;
    if gives_left_rows_alone && is_split || join.left().exists(|it| Ok(!can_run_again(it)))? {
        return with_child(&node, 0, InterruptibleExec::once(join.left().clone()));
    }
    Ok(node)
}

/// Most operators keep state from their first run.
fn can_run_again(node: &Plan) -> bool {
    node.is::<CoalescePartitionsExec>()
        || node.is::<CooperativeExec>()
        || node.is::<FilterExec>()
        || node.is::<ProjectionExec>()
        || node.name().ends_with("ScanExec")
}
