//! Asking a physical cast for its type asks its operand twice, so the time doubles with each cast
//! inside another. A function knows its own type, so one goes around every few casts.
//!
//! Projections are folded together later, so a column counts the casts that computed it.

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::functions::opaque;
use crate::logical::{any_part, map_named, map_nodes, map_parts, most_of_operands};

const MAX_LEVELS: usize = 6;

/// The input of a node, and how many casts each of its columns has, one inside another.
struct Input<'a> {
    plan: Option<&'a LogicalPlan>,
    levels: Vec<usize>,
}

/// Takes a coerced plan.
pub(crate) fn separate(plan: LogicalPlan) -> Result<LogicalPlan> {
    map_nodes(plan, |node| {
        if !node.expressions().iter().any(|it| any_part(it, is_cast)) {
            return Ok(node);
        }
        let input = Input::of(&node);
        let is_too_deep = |part: &Expr| is_cast(part) && input.levels_of(part) > MAX_LEVELS;
        if !node
            .expressions()
            .iter()
            .any(|it| any_part(it, is_too_deep))
        {
            return Ok(node);
        }
        let hide = |part| {
            Ok(if is_too_deep(&part) {
                opaque(part)
            } else {
                part
            })
        };
        map_named(node.clone(), |expression| map_parts(expression, hide))
    })
}

fn is_cast(part: &Expr) -> bool {
    matches!(part, Expr::Cast(_) | Expr::TryCast(_))
}

impl<'a> Input<'a> {
    fn of(node: &'a LogicalPlan) -> Self {
        let plan = node.inputs().first().copied();
        let levels = match plan {
            Some(plan @ LogicalPlan::Projection(projection)) => {
                let below = Self::of(plan);
                projection
                    .expr
                    .iter()
                    .map(|it| below.levels_of(it))
                    .collect()
            }
            Some(
                plan @ (LogicalPlan::SubqueryAlias(_)
                | LogicalPlan::Filter(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Limit(_)),
            ) => Self::of(plan).levels,
            _ => Vec::new(),
        };
        Self { plan, levels }
    }

    fn levels_of(&self, expression: &Expr) -> usize {
        match expression {
            Expr::ScalarFunction(call)
                if !matches!(call.func.name(), "coalesce" | "nvl" | "nvl2") =>
            {
                0
            }
            Expr::Column(column) if !self.levels.is_empty() => {
                let index = self
                    .plan
                    .and_then(|it| it.schema().maybe_index_of_column(column));
                index.map_or(0, |index| self.levels[index])
            }
            _ => {
                most_of_operands(expression, |it| self.levels_of(it))
                    + usize::from(is_cast(expression))
            }
        }
    }
}
