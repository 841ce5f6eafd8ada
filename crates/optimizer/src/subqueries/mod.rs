//! Turns subqueries into joins, by one method for every shape (Neumann and Kemper, "Unnesting
//! Arbitrary Queries", 2015). DataFusion's own rules forget nulls, empty inputs and limits.
//!
//! ```text
//! Filter: t.x > (SELECT max(u.y) FROM u WHERE u.k = t.k)      Filter: t.x > s.max
//!   Scan: t                                              =>     Left Join: s.k = t.k
//!                                                                 Scan: t
//!                                                                 s: Aggregate: max(u.y) by u.k
//! ```
//!
//! [`lift`] frees a subquery's plan of the outer query's columns. [`outer`] joins what that gives
//! to the outer rows. Only scalar subqueries that name no outer column are left for DataFusion.

mod aggregate;
mod lift;
mod outer;
mod scope;

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan};

use self::outer::{Outer, subquery_of};
use self::scope::{Scope, references};
use crate::logical::{
    any_part, columns, filtered, join, join_conditions, map_named, map_nodes, map_parts, project,
};

/// A subquery's joins may repeat it, or its outer query, so nesting can multiply a plan.
const MAX_STEPS: usize = 50_000;

pub(crate) fn unnest(plan: LogicalPlan) -> Result<LogicalPlan> {
    let names = AliasGenerator::new();
    let plan = within_limit(map_nodes(plan, |node| in_node(node, &names))?)?;
    match references(&plan).first() {
        Some(column) => plan_err!("a subquery cannot use the outer query's column {column} there"),
        None => Ok(plan),
    }
}

fn within_limit(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut steps = 0;
    plan.apply_with_subqueries(|_| {
        steps += 1;
        if steps > MAX_STEPS {
            return plan_err!("with its subqueries as joins, the plan has over {MAX_STEPS} steps");
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(plan)
}

fn has_subquery(expression: &Expr) -> bool {
    any_part(expression, |part| subquery_of(part).is_some())
}

fn in_node(node: LogicalPlan, names: &AliasGenerator) -> Result<LogicalPlan> {
    let node = match node {
        LogicalPlan::Join(join) => lateral(join, names)?,
        other => other,
    };
    if !node.expressions().iter().any(has_subquery) {
        return Ok(node);
    }
    let output = columns(node.schema());
    let rewritten = match node {
        LogicalPlan::Filter(filter) => in_filter(filter, names)?,
        LogicalPlan::Join(join) => in_join(join, names)?,
        node if node.inputs().len() == 1 => {
            let mut outer = Outer::new(node.inputs()[0].clone(), Vec::new(), names);
            let node = map_named(node, |expression| {
                map_parts(expression, |part| outer.value(part))
            })?;
            let input = outer.into_plan();
            node.map_children(|_| Ok(Transformed::yes(input.clone())))
                .data()?
                .recompute_schema()?
        }
        // DataFusion runs a scalar subquery there, and refuses any other.
        other => return Ok(other),
    };
    let rewritten = within_limit(rewritten)?;
    if columns(rewritten.schema()) == output {
        Ok(rewritten)
    } else {
        project(rewritten, output)
    }
}

fn in_filter(filter: Filter, names: &AliasGenerator) -> Result<LogicalPlan> {
    let conjuncts = split_conjunction_owned(filter.predicate).into_iter();
    let (nested, mut plain): (Vec<_>, Vec<_>) = conjuncts.partition(has_subquery);
    let mut outer = Outer::new(Arc::unwrap_or_clone(filter.input), plain.clone(), names);
    for conjunct in nested {
        plain.extend(outer.keep_where(conjunct)?);
    }
    filtered(outer.into_plan(), plain)
}

/// A subquery in the condition of an outer join is joined to the side whose columns it needs.
fn in_join(node: Join, names: &AliasGenerator) -> Result<LogicalPlan> {
    let conditions = join_conditions(&node);
    let [left, right] = [node.left, node.right].map(Arc::unwrap_or_clone);
    if node.join_type == JoinType::Inner {
        let pairs = join(left, JoinType::Inner, right, Vec::new())?;
        let predicate = conjunction(conditions).unwrap_or_default();
        return in_filter(Filter::try_new(predicate, pairs.into())?, names);
    }
    let schemas = [left.schema().clone(), right.schema().clone()];
    let mut sides = [left, right].map(|side| Outer::new(side, Vec::new(), names));
    let mut value = |part: Expr| {
        let Some(subquery) = subquery_of(&part) else {
            return Ok(part);
        };
        let mut needed = references(&subquery.subquery);
        needed.extend(part.column_refs().into_iter().cloned());
        match schemas
            .each_ref()
            .map(|side| needed.iter().any(|column| side.has_column(column)))
        {
            [true, true] => {
                not_impl_err!("a subquery in an outer join's ON that uses columns of both sides")
            }
            [_, uses_right] => sides[usize::from(uses_right)].value(part),
        }
    };
    let conditions = conditions
        .into_iter()
        .map(|condition| map_parts(condition, &mut value));
    let conditions = conditions.collect::<Result<_>>()?;
    let [left, right] = sides.map(Outer::into_plan);
    join(left, node.join_type, right, conditions)
}

/// A join whose right side uses its left side's columns.
fn lateral(node: Join, names: &AliasGenerator) -> Result<LogicalPlan> {
    let unwrapped = (*node.right).clone().transform_down(|part| match part {
        LogicalPlan::Subquery(wrapper) => {
            Ok(Transformed::yes(Arc::unwrap_or_clone(wrapper.subquery)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    if !unwrapped.transformed {
        return Ok(LogicalPlan::Join(node));
    }
    let scope = Scope::new(&node.left, &[], &unwrapped.data, names);
    let lifted = scope.lift(&unwrapped.data)?;
    let mut conditions = scope.outer_conditions(&lifted.link)?;
    conditions.extend(join_conditions(&node));
    let joined = join(
        (*node.left).clone(),
        node.join_type,
        lifted.plan,
        conditions,
    )?;
    project(
        in_node(within_limit(joined)?, names)?,
        columns(&node.schema),
    )
}
