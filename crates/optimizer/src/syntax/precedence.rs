//! The parser takes all that follows `IS DISTINCT FROM` for its operand, even past `AND` and `OR`.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::names::take;

/// Takes an expression whose parts are regrouped. Parentheses are nodes, so they are never crossed.
pub(super) fn regroup(expression: &mut Expr) {
    let (last, binds_and) = match expression {
        Expr::IsDistinctFrom(_, last) | Expr::IsNotDistinctFrom(_, last) => (last, true),
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => (expr, true),
        Expr::BinaryOp {
            op: BinaryOperator::And,
            right,
            ..
        } => (right, false),
        _ => return,
    };
    let is_looser = |operator: &BinaryOperator| {
        *operator == BinaryOperator::Or || binds_and && *operator == BinaryOperator::And
    };
    match take(last) {
        Expr::BinaryOp { left, op, right } if is_looser(&op) => {
            *last = left;
            regroup(expression);
            *expression = Expr::BinaryOp {
                left: Box::new(take(expression)),
                op,
                right,
            };
        }
        other => **last = other,
    }
}
