//! `x = ANY (list)`, which DataFusion makes false where a null in the list should make it null. Its
//! `ALL` is right.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::names::{call, take};

/// Takes a `WHERE`, in which null is as good as false. There DataFusion's own form stays, since a
/// scan can prune by it.
pub(super) fn in_condition(condition: &mut Expr) {
    match condition {
        Expr::Nested(inner) => in_condition(inner),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::And | BinaryOperator::Or,
            right,
        } => {
            in_condition(left);
            in_condition(right);
        }
        Expr::AnyOp {
            left,
            compare_op: BinaryOperator::Eq,
            right,
            ..
        } if !matches!(**right, Expr::Subquery(_)) => {
            *condition = call("array_has", vec![take(right), take(left)]);
        }
        _ => {}
    }
}

/// `x < ANY (list)` is `NOT x >= ALL (list)`.
pub(super) fn any_as_all(expression: &mut Expr) {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let Expr::AnyOp {
        left,
        compare_op,
        right,
        ..
    } = expression
    else {
        return;
    };
    let compare_op = match compare_op {
        _ if matches!(**right, Expr::Subquery(_)) => return,
        Eq => NotEq,
        NotEq => Eq,
        Lt => GtEq,
        LtEq => Gt,
        Gt => LtEq,
        GtEq => Lt,
        _ => return,
    };
    let all = Expr::AllOp {
        left: Box::new(take(left)),
        compare_op,
        right: Box::new(take(right)),
    };
    *expression = Expr::UnaryOp {
        op: UnaryOperator::Not,
        expr: Box::new(all),
    };
}

/// Between brackets, DataFusion sees no outer query's column and no lambda's parameter.
pub(super) fn as_call(expression: &mut Expr) {
    if let Expr::Array(list) = expression {
        *expression = call("make_array", std::mem::take(&mut list.elem));
    }
}
