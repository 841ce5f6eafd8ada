//! `INTERSECT ALL` and `EXCEPT ALL`. DataFusion plans them as a semi or an anti join, which does
//! not count duplicates. So each side numbers its copies of a row, and the join matches those too.

use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, Window};

use crate::logical::{columns, map_nodes, project};

const LEFT_COPY: &str = "$left_copy";
const RIGHT_COPY: &str = "$right_copy";

pub(crate) fn count_duplicates(plan: LogicalPlan) -> Result<LogicalPlan> {
    map_nodes(plan, |node| match node {
        LogicalPlan::Join(join) if keeps_duplicates(&join) => match_copies(join),
        other => Ok(other),
    })
}

fn keeps_duplicates(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && join.on.len() == join.left.schema().fields().len()
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
        && !join.schema.has_column_with_unqualified_name(LEFT_COPY)
}

fn match_copies(join: Join) -> Result<LogicalPlan> {
    let numbered = |side: &LogicalPlan, name: &str| {
        let number = row_number()
            .partition_by(columns(side.schema()))
            .build()?
            .alias(name);
        Window::try_new(vec![number], side.clone().into()).map(LogicalPlan::Window)
    };
    let copy = |name: &str| Expr::Column(Column::new_unqualified(name));
    let mut keys = join.on;
    keys.push((copy(LEFT_COPY), copy(RIGHT_COPY)));
    let matched = Join::try_new(
        numbered(&join.left, LEFT_COPY)?.into(),
        numbered(&join.right, RIGHT_COPY)?.into(),
        keys,
        None,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        false,
    )?;
    project(LogicalPlan::Join(matched), columns(&join.schema))
}
