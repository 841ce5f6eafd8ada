//! Joins on a range, such as `b.price BETWEEN a.low AND a.high`, by an index in place of a nested
//! loop. Overlaps of two ranges have the same form: one value of the build side is bounded from
//! above, and one from below.

mod exec;
mod index;
mod stream;

use std::sync::Arc;

use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;

use self::exec::RangeJoinExec;
use self::index::Bound;
use crate::plan::{Plan, is_low_memory};

#[derive(Debug)]
pub(crate) struct RangeJoins;

impl PhysicalOptimizerRule for RangeJoins {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        // The nested loop can spill, and the index cannot.
        if is_low_memory(config) {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let join = node.downcast_ref::<NestedLoopJoinExec>();
            let range = join.and_then(|join| range_of(join.filter()?));
            Ok(match range {
                Some(range) => Transformed::yes(Arc::new(RangeJoinExec::new(node, range)) as _),
                None => Transformed::no(node),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "RangeJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Whether a nested-loop join with this filter is run by an index.
pub(crate) fn has_range(filter: &JoinFilter) -> bool {
    range_of(filter).is_some()
}

/// One upper bound and one lower. With only one of them, half of all pairs match, and the nested
/// loop is quicker.
fn range_of(filter: &JoinFilter) -> Option<[Bound; 2]> {
    let conjuncts = split_conjunction(filter.expression());
    let [upper, lower] = [true, false].map(|is_upper| {
        let mut bounds = conjuncts.iter().filter_map(|test| bound_of(test, filter));
        bounds.find(|bound| bound.is_upper == is_upper)
    });
    Some([upper?, lower?])
}

fn bound_of(test: &Arc<dyn PhysicalExpr>, filter: &JoinFilter) -> Option<Bound> {
    let comparison = test.downcast_ref::<BinaryExpr>()?;
    let is_less = match comparison.op() {
        Operator::Lt | Operator::LtEq => true,
        Operator::Gt | Operator::GtEq => false,
        _ => return None,
    };
    let kind = comparison.left().data_type(filter.schema()).ok()?;
    let is_indexable = (kind.is_primitive() || kind.is_string() || kind.is_binary())
        && comparison.right().data_type(filter.schema()).ok()? == kind;
    if !is_indexable || is_volatile(test) {
        return None;
    }
    let left = on_its_side(comparison.left(), filter)?;
    let right = on_its_side(comparison.right(), filter)?;
    let (build, probe, is_upper) = match (left, right) {
        ((JoinSide::Left, build), (JoinSide::Right, probe)) => (build, probe, is_less),
        ((JoinSide::Right, probe), (JoinSide::Left, build)) => (build, probe, !is_less),
        _ => return None,
    };
    Some(Bound {
        build,
        probe,
        is_upper,
    })
}

/// The one input whose columns an operand names, and the operand in terms of that input's schema.
fn on_its_side(
    operand: &Arc<dyn PhysicalExpr>,
    filter: &JoinFilter,
) -> Option<(JoinSide, Arc<dyn PhysicalExpr>)> {
    let source = |column: &Column| &filter.column_indices()[column.index()];
    let columns = collect_columns(operand);
    let side = source(columns.iter().next()?).side;
    if columns.iter().any(|column| source(column).side != side) {
        return None;
    }
    let moved = operand.clone().transform_up(|part| {
        Ok(match part.downcast_ref::<Column>() {
            Some(old) => {
                Transformed::yes(Arc::new(Column::new(old.name(), source(old).index)) as _)
            }
            None => Transformed::no(part),
        })
    });
    Some((side, moved.ok()?.data))
}
