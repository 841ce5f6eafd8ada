//! Drops the rows that a hash join will not match, before the joins and aggregates on its probe
//! side work on them.
//!
//! DataFusion builds a filter from each join's build side, and would hand it to the scan, to skip
//! row groups. The host would then learn the join's keys from the ranges that are read. So our scan
//! takes no such filter, and this rule applies it to rows that have been read already.
//!
//! A top-k's filter, which drops the rows that sort after its last, goes to its scan in the same way.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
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
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use crate::Pushdown;
use crate::adaptive_filter::{AdaptiveFilter, Maker};
use crate::numbering::is_plain_key;
use crate::plan::{Plan, column_index, column_source, with_child};

#[derive(Debug)]
pub(crate) struct JoinFilters(pub(crate) &'static dyn Pushdown);

/// A filter, and the step that makes it.
type Made = (Arc<dyn PhysicalExpr>, Maker);

/// What lies between a join and its filter, and so has fewer rows to work on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Saving {
    Nothing,
    Join,
    Aggregate,
}

impl PhysicalOptimizerRule for JoinFilters {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        // A recursive query builds its joins again in each round, and a filter would keep the first
        // round's keys.
        if plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))? {
            return Ok(plan);
        }
        self.add(plan, true).data()
    }

    fn name(&self) -> &str {
        "JoinFilters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn of_join(node: &Plan) -> Option<Made> {
    let join = node.downcast_ref::<HashJoinExec>()?;
    let is_plain = join.mode == PartitionMode::CollectLeft
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware
        // The filter's bounds of a nested key order its nulls otherwise than its comparisons do.
        && join.on.iter().all(|(key, _)| key.data_type(&join.left.schema()).is_ok_and(|kind| !kind.is_nested()));
    let filter = join
        .dynamic_expressions_produced()
        .pop()
        .filter(|_| is_plain)?;
    Some((filter, Maker::Join))
}

impl JoinFilters {
    /// A join that has a filter waits until each of its partitions has been asked for rows. One
    /// with a table for each partition asks for none where that is empty.
    fn add(&self, node: Plan, is_read_whole: bool) -> Result<Transformed<Plan>> {
        let join = node.downcast_ref::<HashJoinExec>();
        let is_partitioned = join.is_some_and(|join| join.mode == PartitionMode::Partitioned);
        let reads_all = node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>();
        let mut children = 0..;
        let below = node.map_children(|child| {
            let may_be_left = is_partitioned && children.next() == Some(1);
            self.add(child, reads_all || is_read_whole && !may_be_left)
        })?;
        below.transform_data(|node| {
            let made = of_join(&node).filter(|_| is_read_whole);
            let Some(made) = made.or_else(|| self.of_top_k(&node)) else {
                return Ok(Transformed::no(node));
            };
            // A key that is computed could fail on rows that its step would never have seen.
            let keys = made.0.children().into_iter().map(column_index);
            let Some(keys) = keys.collect::<Option<Vec<_>>>() else {
                return Ok(Transformed::no(node));
            };
            let last = node.children().len() - 1;
            Ok(
                match self.push(node.children()[last], &made, &keys, Saving::Nothing)? {
                    Some(input) => Transformed::yes(with_child(&node, last, input)?),
                    None => Transformed::no(node),
                },
            )
        })
    }

    /// Only for one that takes its rows from a scan, as they come.
    fn of_top_k(&self, node: &Plan) -> Option<Made> {
        let sort = node
            .downcast_ref::<SortExec>()
            .filter(|it| it.fetch().is_some())?;
        let mut below = sort.input();
        while below.is::<ProjectionExec>() || below.is::<FilterExec>() {
            below = below.children()[0];
        }
        let input = sort.input().schema();
        let are_plain = sort
            .expr()
            .iter()
            .all(|key| is_plain_key(&key.expr, &input));
        let filter = sort.dynamic_expressions_produced().pop();
        Some((
            filter.filter(|_| are_plain && self.0.accepts(below))?,
            Maker::TopK,
        ))
    }

    /// Puts the filter as far below `node` as its keys go unchanged, unless no step would be spared
    /// any work.
    fn push(
        &self,
        node: &Plan,
        made: &Made,
        keys: &[usize],
        saving: Saving,
    ) -> Result<Option<Plan>> {
        let sources: Option<Vec<_>> = keys.iter().map(|&key| column_source(node, key)).collect();
        if let Some(sources @ [(child, _), ..]) = sources.as_deref()
            && sources.iter().all(|source| source.0 == *child)
        {
            let keys: Vec<_> = sources.iter().map(|source| source.1).collect();
            let saving = match node {
                _ if node.is::<AggregateExec>() => Saving::Aggregate,
                _ if node.is::<HashJoinExec>() => saving.max(Saving::Join),
                _ => saving,
            };
            let Some(mut below) = self.push(node.children()[*child], made, &keys, saving)? else {
                return Ok(None);
            };
            // It would start its inputs at once, before the filter has its keys. This step starts
            // them when rows are wanted.
            if node.is::<CoalescePartitionsExec>()
                && below.output_partitioning().partition_count() > 1
            {
                below = Arc::new(RepartitionExec::try_new(
                    below,
                    Partitioning::RoundRobinBatch(1),
                )?);
            }
            return with_child(node, *child, below).map(Some);
        }
        let on = |input: &Plan, projection: Option<&[usize]>| -> Result<Arc<dyn PhysicalExpr>> {
            let schema = input.schema();
            let keys = keys
                .iter()
                .map(|&key| projection.map_or(key, |kept| kept[key]));
            let columns = keys
                .map(|key| Arc::new(Column::new(schema.field(key).name(), key)) as _)
                .collect();
            // An aggregate must get all of a group or none of it: a part could give a total that a
            // later step fails on.
            Ok(Arc::new(AdaptiveFilter::new(
                made.0.clone().with_new_children(columns)?,
                made.1,
                saving != Saving::Aggregate,
            )))
        };
        // As one more test of a filter that is there already, it spares that filter's copy of the
        // rows.
        if let Some(own) = node
            .downcast_ref::<FilterExec>()
            .filter(|own| own.fetch().is_none())
        {
            let both = conjunction([
                own.predicate().clone(),
                on(own.input(), own.projection().as_deref())?,
            ]);
            return Ok(Some(Arc::new(
                FilterExecBuilder::from(own).with_predicate(both).build()?,
            )));
        }
        let spares_unpacking = self.0.accepts(node) && node.schema().fields().len() > keys.len();
        if saving == Saving::Nothing && !spares_unpacking {
            return Ok(None);
        }
        Ok(Some(Arc::new(FilterExec::try_new(
            on(node, None)?,
            node.clone(),
        )?)))
    }
}
