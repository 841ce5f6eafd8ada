//! Names for what has none. DataFusion tells columns apart by their names, and its own for an
//! expression leaves out casts and parentheses: it cannot have both `sum(x)` and `sum(x::double)`.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Select, SelectItem, Statement, Value, VisitMut, VisitorMut,
};

use super::calls::is_aggregate;
use super::names::{arguments, call, call_of, each_expression, quoted, take};
use crate::library::IN_FULL;

/// The most characters of an expression that name its column.
const MAX_NAME: usize = 200;

struct ByText;

/// Names each computed column of a select list after its text.
pub(super) fn name_outputs(statement: &mut Statement) {
    let ControlFlow::Continue(()) = statement.visit(&mut ByText);
}

impl VisitorMut for ByText {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(value) = item {
                while let Expr::Nested(inner) = value {
                    *value = take(inner);
                }
                if !matches!(value, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
                    let name: String = value.to_string().chars().take(MAX_NAME).collect();
                    *item = SelectItem::ExprWithAlias {
                        expr: take(value),
                        alias: quoted(&name),
                    };
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// Has casts, and arithmetic in an aggregate, named in full.
pub(super) fn name_parts(statement: &mut Statement, state: &SessionState) -> Result<()> {
    let mark = |part: &mut Expr| *part = call(IN_FULL, vec![take(part)]);
    each_expression(statement, |part| {
        match part {
            Expr::Cast { expr, .. } => {
                if let Some(marked) = call_of(expr, IN_FULL) {
                    **expr = take(arguments(marked).swap_remove(0));
                }
                // DataFusion wants to see these where they stand.
                let is_literal = matches!(&**expr, Expr::Value(it) if matches!(it.value, Value::SingleQuotedString(_) | Value::Placeholder(_)));
                if !is_literal {
                    mark(part);
                }
            }
            Expr::Function(function)
                if function.over.is_some() || is_aggregate(function, state) =>
            {
                if let Some(
                    first @ (Expr::BinaryOp { .. }
                    | Expr::UnaryOp { .. }
                    | Expr::Nested(_)
                    | Expr::Case { .. }),
                ) = arguments(function).into_iter().next()
                {
                    mark(first);
                }
            }
            _ => {}
        }
        Ok(())
    })
}
