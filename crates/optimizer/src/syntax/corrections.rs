//! What DataFusion would plan wrongly, or ignore, written in a way that it gets right.

use std::ops::ControlFlow;

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    DateTimeField, Expr, Query, Select, Statement, VisitMut, VisitorMut,
};

use super::names::{arguments, bare, call, call_of, finish, flow, take, text};
use super::templates::Copier;
use super::{arrays, clauses, literals, powers, precedence, rows, windows};

struct Corrections<'a>(&'a Copier<'a>);

pub(super) fn correct(statement: &mut Statement, copier: &Copier) -> Result<()> {
    finish(statement.visit(&mut Corrections(copier)))
}

impl VisitorMut for Corrections<'_> {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        flow(clauses::correlated_values(query))?;
        flow(clauses::recursive_queries(query).and_then(|()| windows::in_order_by(query)))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        let Some(condition) = &mut select.selection else {
            return ControlFlow::Continue(());
        };
        arrays::in_condition(condition);
        flow(rows::in_condition(condition, self.0))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        clauses::select(select);
        flow(windows::in_select(select))
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<DataFusionError> {
        powers::defer(expression);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<DataFusionError> {
        literals::retype(expression);
        precedence::regroup(expression);
        arrays::any_as_all(expression);
        long_periods(expression);
        encoded_hash(expression);
        flow(rows::compare(expression, self.0))
    }
}

/// DataFusion plans these fields, and then fails on them.
fn long_periods(expression: &mut Expr) {
    use DateTimeField::{Century, Decade, Millennium};
    if let Expr::Extract {
        field: field @ (Century | Decade | Millennium),
        expr,
        ..
    } = expression
    {
        *expression = call(&field.to_string(), vec![take(expr)]);
    }
}

/// PostgreSQL's `sha256` gives bytes, so its users encode them. Ours, like DuckDB's, gives text.
fn encoded_hash(expression: &mut Expr) {
    if let Some(encode) = call_of(expression, "encode")
        && let [encoded, _] = &mut arguments(encode)[..]
        && let Expr::Function(hash) = encoded
        && let Some(name) = bare(&hash.name)
        && ["sha256", "sha384", "sha512"].contains(&name.as_str())
        && let [data] = &mut arguments(hash)[..]
    {
        **encoded = call("digest", vec![take(data), text(name)]);
    }
}
