//! Mends physical plans that DataFusion's own rules leave wrong.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};

use crate::plan::{Plan, with_merge_filter};

/// Runs after all of DataFusion's rules.
#[derive(Debug)]
pub(crate) struct Repairs;

impl PhysicalOptimizerRule for Repairs {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            let repaired = match node.downcast_ref::<SortMergeJoinExec>() {
                Some(join) => with_left_columns_first(join)?,
                None => node
                    .downcast_ref::<AggregateExec>()
                    .and_then(without_unordered_limit),
            };
            Ok(repaired.map_or(Transformed::no(node), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "Repairs"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A sort-merge join gives its filter the left side's columns first, even after its sides are
/// swapped.
fn with_left_columns_first(join: &SortMergeJoinExec) -> Result<Option<Plan>> {
    let Some(filter) = &join.filter else {
        return Ok(None);
    };
    let sources = filter.column_indices();
    // It also ignores a filter that has no columns, so such a filter gets one.
    if sources.is_empty() {
        let first = vec![ColumnIndex {
            index: 0,
            side: JoinSide::Left,
        }];
        let field = join.left.schema().field(0).clone().with_nullable(true);
        let schema = Arc::new(Schema::new(vec![field]));
        let filter = JoinFilter::new(filter.expression().clone(), first, schema);
        return with_merge_filter(join, filter).map(Some);
    }
    let mut order: Vec<_> = (0..sources.len()).collect();
    order.sort_by_key(|&index| sources[index].side != JoinSide::Left);
    if order.is_sorted() {
        return Ok(None);
    }
    let expression = filter.expression().clone().transform_up(|part| {
        let moved = part.downcast_ref::<Column>().and_then(|column| {
            let index = order.iter().position(|&old| old == column.index())?;
            Some(Arc::new(Column::new(column.name(), index)) as _)
        });
        Ok(moved.map_or(Transformed::no(part), Transformed::yes))
    })?;
    let schema = Arc::new(filter.schema().project(&order)?);
    let filter = JoinFilter::new(
        expression.data,
        order.iter().map(|&old| sources[old].clone()).collect(),
        schema,
    );
    with_merge_filter(join, filter).map(Some)
}

/// `DISTINCT … LIMIT` lets its aggregate stop early. If its input later turns out to be in order,
/// the aggregate takes that limit for one of `ORDER BY`, and fails.
fn without_unordered_limit(aggregate: &AggregateExec) -> Option<Plan> {
    let is_unordered =
        aggregate.limit_options()?.descending.is_none() && aggregate.get_minmax_desc().is_none();
    let is_mistaken = is_unordered && !aggregate.is_unordered_unfiltered_group_by_distinct();
    is_mistaken.then(|| Arc::new(aggregate.with_new_limit_options(None)) as _)
}
