//! Drops the rows that a hash join will not match, before the joins and aggregates on its probe side work on them.
//!
//! DataFusion builds a filter from each join's build side, and would hand it to the scan, to skip row groups. The host
//! would then learn the join's keys from the ranges that are read. So our scan takes no such filter, and this rule
//! applies it to rows that have been read already.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use super::selective::WhileSelective;
use super::{Plan, with_child};
use crate::scan::FilteredScanExec;

#[derive(Debug)]
pub(super) struct JoinFilters;

/// What lies between a join and its filter, and so has fewer rows to work on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spared {
    Nothing,
    Join,
    Aggregate,
}

impl PhysicalOptimizerRule for JoinFilters {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        // A recursive query builds its joins again in each round, and a filter would keep the first round's keys.
        if plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))? {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let Some((filter, keys)) = filter_of(&node) else { return Ok(Transformed::no(node)) };
            Ok(match push(node.children()[1], &filter, &keys, Spared::Nothing)? {
                Some(probe) => Transformed::yes(with_child(&node, 1, probe)?),
                None => Transformed::no(node),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "JoinFilters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A join's filter, and the columns of its probe side that the filter reads. A key that is computed could fail on rows
/// that the join would never have seen, so only plain columns qualify.
fn filter_of(node: &Plan) -> Option<(Arc<dyn PhysicalExpr>, Vec<usize>)> {
    let join = node.downcast_ref::<HashJoinExec>()?;
    let is_plain = join.mode == PartitionMode::CollectLeft
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware;
    let filter = join.dynamic_expressions_produced().pop().filter(|_| is_plain)?;
    let keys = filter.children().into_iter().map(index).collect::<Option<_>>()?;
    Some((filter, keys))
}

/// Puts the filter as far below `node` as its keys go unchanged, unless no step would be spared any work.
fn push(node: &Plan, filter: &Arc<dyn PhysicalExpr>, keys: &[usize], spared: Spared) -> Result<Option<Plan>> {
    let sources: Option<Vec<_>> = keys.iter().map(|&key| source(node, key)).collect();
    if let Some(sources @ [(child, _), ..]) = sources.as_deref()
        && sources.iter().all(|source| source.0 == *child)
    {
        let keys: Vec<_> = sources.iter().map(|source| source.1).collect();
        let spared = match node {
            _ if node.is::<AggregateExec>() => Spared::Aggregate,
            _ if node.is::<HashJoinExec>() => spared.max(Spared::Join),
            _ => spared,
        };
        let Some(mut below) = push(node.children()[*child], filter, &keys, spared)? else { return Ok(None) };
        // It would start its inputs at once, before the filter has its keys. This step starts them when rows are wanted.
        if node.is::<CoalescePartitionsExec>() && below.output_partitioning().partition_count() > 1 {
            below = Arc::new(RepartitionExec::try_new(below, Partitioning::RoundRobinBatch(1))?);
        }
        return with_child(node, *child, below).map(Some);
    }
    let on = |input: &Plan, projection: Option<&[usize]>| -> Result<Arc<dyn PhysicalExpr>> {
        let (schema, keys) = (input.schema(), keys.iter().map(|&key| projection.map_or(key, |kept| kept[key])));
        let columns = keys.map(|key| Arc::new(Column::new(schema.field(key).name(), key)) as _).collect();
        // An aggregate must get all of a group or none of it: a part could give a total that a later step fails on.
        Ok(Arc::new(WhileSelective::new(filter.clone().with_new_children(columns)?, spared != Spared::Aggregate)))
    };
    // As one more test of a filter that is there already, it spares that filter's copy of the rows.
    if let Some(own) = node.downcast_ref::<FilterExec>().filter(|own| own.fetch().is_none()) {
        let both = conjunction([own.predicate().clone(), on(own.input(), own.projection().as_deref())?]);
        return Ok(Some(Arc::new(FilterExecBuilder::from(own).with_predicate(both).build()?)));
    }
    let spares_unpacking = FilteredScanExec::takes(node) && node.schema().fields().len() > keys.len();
    if spared == Spared::Nothing && !spares_unpacking {
        return Ok(None);
    }
    Ok(Some(Arc::new(FilterExec::try_new(on(node, None)?, node.clone())?)))
}

/// The child and column that an output column comes from, if dropping rows there drops just the same rows here.
pub(super) fn source(node: &Plan, column: usize) -> Option<(usize, usize)> {
    if node.fetch().is_some() {
        return None;
    }
    if node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() {
        return Some((0, column));
    }
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        return Some((0, index(&projection.expr()[column].expr)?));
    }
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let groups =
            Some(aggregate.group_expr()).filter(|groups| groups.is_single() && aggregate.limit_options().is_none())?;
        return Some((0, index(&groups.expr().get(column)?.0)?));
    }
    // A filter stops the search: most lie just above a scan.
    let join = node.downcast_ref::<HashJoinExec>()?;
    let column = join.projection.as_ref().map_or(column, |projection| projection[column]);
    let width = join.left.schema().fields().len();
    match (join.join_type, column.checked_sub(width)) {
        (JoinType::LeftSemi | JoinType::LeftAnti, _) | (JoinType::Inner | JoinType::Left, None) => Some((0, column)),
        (JoinType::RightSemi | JoinType::RightAnti, _) => Some((1, column)),
        (JoinType::Inner | JoinType::Right, Some(column)) => Some((1, column)),
        _ => None,
    }
}

pub(super) fn index(expression: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expression.downcast_ref::<Column>().map(Column::index)
}
