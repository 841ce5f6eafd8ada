//! Builds each hash join's table from the side that will have fewer rows.
//!
//! DataFusion's own choice takes most filters to keep a fifth of the rows, and cannot know that
//! [`JoinFilters`](crate::join_filters) will reduce a side before it is joined. So this one goes
//! from the top down, and carries along what the joins above will drop.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};

use crate::cardinality::Estimate;
use crate::estimate::{Estimates, key_values};
use crate::numbering::is_flat_key;
use crate::plan::{Plan, column_index, column_source};

/// A column, and the share of its rows that a join above will keep.
type Reduction = (usize, f64);

/// What a row costs a hash table, beside its columns, in columns.
const ROW_COST: f64 = 16.0;

/// From this many rows for each key on, a side that is only tested for a match drops its repeats.
/// The join would visit them all.
const REPEATS: f64 = 8.0;

/// It must run before anything is repartitioned or sorted for the sides as they are.
#[derive(Debug)]
pub(crate) struct JoinSides;

impl PhysicalOptimizerRule for JoinSides {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !plan.exists(|node| Ok(node.is::<HashJoinExec>()))? {
            return Ok(plan);
        }
        choose(&plan, &Estimates::of(&plan), &[], config)
    }

    fn name(&self) -> &str {
        "JoinSides"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn choose(
    node: &Plan,
    estimates: &Estimates,
    above: &[Reduction],
    config: &ConfigOptions,
) -> Result<Plan> {
    if estimates.children.is_empty() {
        return Ok(node.clone());
    }
    let mut below = vec![Vec::new(); estimates.children.len()];
    for &(column, share) in above {
        if let Some((child, column)) = column_source(node, column) {
            below[child].push((column, share));
        }
    }
    let mut choice = None;
    let mut repetitive = None;
    if let Some(join) = node
        .downcast_ref::<HashJoinExec>()
        .filter(|join| !join.null_aware)
        && let [
            Estimates {
                own: Some(left), ..
            },
            Estimates {
                own: Some(right), ..
            },
        ] = &estimates.children[..]
    {
        let rows = |side: &Estimate, index: usize| {
            below[index]
                .iter()
                .fold(side.rows, |rows, (_, share)| rows * share)
        };
        let rows = [rows(left, 0), rows(right, 1)];
        let cost =
            |side: &Estimate, index: usize| rows[index] * (ROW_COST + side.columns.len() as f64);
        let build = usize::from(join.join_type.supports_swap() && cost(right, 1) < cost(left, 0));
        // Sharing a table keeps the other threads waiting while one builds it, but spares
        // repartitioning both sides.
        let waiting = 2.0 * (config.execution.target_partitions as f64 - 1.0) * rows[build];
        let most_shared = config.optimizer.hash_join_single_partition_threshold_rows as f64;
        let is_shared = rows[build] < most_shared || waiting < rows[0] + rows[1];
        choice = Some((
            build == 1,
            if is_shared {
                PartitionMode::CollectLeft
            } else {
                PartitionMode::Partitioned
            },
        ));

        let kind = if build == 1 {
            join.join_type.swap()
        } else {
            join.join_type
        };
        let drops_unmatched = !matches!(
            kind,
            JoinType::Right | JoinType::Full | JoinType::RightAnti | JoinType::RightMark
        );
        let needs_each_key_once = join.filter.is_none()
            && matches!(
                kind,
                JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark
            );
        let has_repeats = rows[build] > REPEATS * key_values(join, left, right);
        repetitive = (needs_each_key_once && has_repeats).then_some(build);
        let key = join
            .on
            .first()
            .filter(|_| join.on.len() == 1)
            .and_then(|keys| column_index(if build == 1 { &keys.0 } else { &keys.1 }));
        let share = (rows[build] / key_values(join, left, right)).min(1.0);
        below[1 - build].extend(
            key.filter(|_| is_shared && drops_unmatched)
                .map(|key| (key, share)),
        );
    }

    let children = node
        .children()
        .into_iter()
        .zip(&estimates.children)
        .zip(&below);
    let children =
        children.map(|((child, estimates), above)| choose(child, estimates, above, config));
    let mut children = children.collect::<Result<Vec<_>>>()?;
    if let Some(build) = repetitive {
        children[build] = with_fewer_repeats(children[build].clone())?;
    }
    let node = if children
        .iter()
        .zip(node.children())
        .all(|(new, old)| Arc::ptr_eq(new, old))
    {
        node.clone()
    } else {
        node.clone().replace_children(
            children,
            ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
        )?
    };
    match node.downcast_ref::<HashJoinExec>().zip(choice) {
        Some((join, (true, mode))) => join.swap_inputs(mode),
        Some((join, (false, mode))) if mode != join.mode => {
            Ok(Arc::new(join.builder().with_partition_mode(mode).build()?))
        }
        _ => Ok(node),
    }
}

/// The first stage of a `DISTINCT`, which never needs more memory than it is given.
fn with_fewer_repeats(side: Plan) -> Result<Plan> {
    let schema = side.schema();
    let names = schema.fields().iter().map(|field| field.name().clone());
    let column = |(index, name): (usize, String)| (Arc::new(Column::new(&name, index)) as _, name);
    let keys: Vec<_> = names.enumerate().map(column).collect();
    if keys.is_empty() || !keys.iter().all(|key| is_flat_key(&key.0, &schema)) {
        return Ok(side);
    }
    Ok(Arc::new(AggregateExec::try_new(
        AggregateMode::Partial,
        PhysicalGroupBy::new_single(keys),
        Vec::new(),
        Vec::new(),
        side,
        schema,
    )?))
}
