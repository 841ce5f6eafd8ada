//! Tells the analyst where a statement would mean something else in PostgreSQL.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::{self as logical, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Statement};

use super::names::has_part;
use crate::logical::any_part;
use crate::types::UTC;

const XOR: &str =
    "^ on integers is XOR here, and a power in PostgreSQL and DuckDB: for that, write power(x, y)";
const ZONE: &str = "AT TIME ZONE keeps a time's zone here, so its hour and its date are that zone's. \
    For what it means in PostgreSQL and DuckDB, write timezone(zone, time)";

/// `zone` is the session's.
pub(super) fn of(statement: &Statement, plan: &LogicalPlan, zone: &str) -> Result<Vec<String>> {
    let is_utc = |zone: &str| ["UTC", UTC].contains(&zone.trim_matches('\''));
    let mut notices = Vec::new();
    if has_part(statement, |it| {
        matches!(
            it,
            Expr::BinaryOp {
                op: BinaryOperator::BitwiseXor,
                ..
            }
        )
    }) && has_xor(plan)?
    {
        notices.push(XOR.to_owned());
    }
    if has_part(
        statement,
        |it| matches!(it, Expr::AtTimeZone { time_zone, .. } if matches!(**time_zone, Expr::Value(_)) && (!is_utc(&time_zone.to_string()) || !is_utc(zone))),
    ) {
        notices.push(ZONE.to_owned());
    }
    Ok(notices)
}

fn has_xor(plan: &LogicalPlan) -> Result<bool> {
    let is_xor =
        |part: &_| matches!(part, logical::Expr::BinaryExpr(it) if it.op == Operator::BitwiseXor);
    let found = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expression| match any_part(expression, is_xor) {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        })
    })?;
    Ok(found == TreeNodeRecursion::Stop)
}
