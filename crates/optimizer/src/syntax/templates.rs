//! Syntax that is written as SQL with holes, and the bound on what is copied into those.

use std::cell::Cell;
use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{
    Expr, Query, Select, SetExpr, TableFactor, TableWithJoins, Visit, Visitor, With,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Tokenizer};

use super::names::{bare, each_expression, take};

/// The parts of expressions that one statement's rewrites may copy, and the depth of one copy.
const MAX_COPIED: usize = 100_000;
const MAX_COPIED_DEPTH: usize = 200;

/// Makes every copy of an expression, since one in another would double at each level.
pub(super) struct Copier<'a> {
    pub(super) state: &'a SessionState,
    copied: Cell<usize>,
}

struct Measure<'a> {
    copier: &'a Copier<'a>,
    depth: usize,
}

impl<'a> Copier<'a> {
    pub(super) fn new(state: &'a SessionState) -> Self {
        let copied = Cell::new(0);
        Self { state, copied }
    }

    pub(super) fn copy<T: Visit + Clone>(&self, syntax: &T) -> Result<T> {
        let mut measure = Measure {
            copier: self,
            depth: 0,
        };
        match syntax.visit(&mut measure) {
            ControlFlow::Continue(()) => Ok(syntax.clone()),
            ControlFlow::Break(cause) => plan_err!("{cause}"),
        }
    }

    /// Puts each value wherever the template has its name. An analyst's names have a place in the
    /// statement, and so are left alone.
    pub(super) fn fill(&self, mut template: Expr, mut values: Vec<(&str, Expr)>) -> Result<Expr> {
        let position = |values: &[(&str, Expr)], part: &Expr| match part {
            Expr::Identifier(hole) if hole.quote_style.is_none() && hole.span == Span::empty() => {
                values.iter().position(|(name, _)| *name == hole.value)
            }
            _ => None,
        };
        let mut uses = vec![0; values.len()];
        each_expression(&mut template, |part| {
            position(&values, part).inspect(|&index| uses[index] += 1);
            Ok(())
        })?;
        each_expression(&mut template, |part| {
            if let Some(index) = position(&values, part) {
                uses[index] -= 1;
                *part = match uses[index] {
                    0 => take(&mut values[index].1),
                    _ => self.copy(&values[index].1)?,
                };
            }
            Ok(())
        })?;
        Ok(template)
    }
}

impl Visitor for Measure<'_> {
    type Break = String;

    fn pre_visit_expr(&mut self, part: &Expr) -> ControlFlow<String> {
        let Copier { state, copied } = self.copier;
        self.depth += 1;
        copied.set(copied.get() + 1);
        if copied.get() > MAX_COPIED || self.depth > MAX_COPIED_DEPTH {
            return ControlFlow::Break(format!(
                "with its aliases and functions written out, the statement is over the limit of \
                 {MAX_COPIED} copied terms, {MAX_COPIED_DEPTH} deep"
            ));
        }
        if let Expr::Function(call) = part
            && let Some(function) =
                bare(&call.name).and_then(|it| state.scalar_functions().get(&it))
            && function.signature().volatility == Volatility::Volatile
        {
            return ControlFlow::Break(format!(
                "{call} would be computed twice there, with two results: give it a column in a subquery"
            ));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

/// Its tokens have no places.
fn parser(sql: &str) -> Result<Parser<'static>> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize();
    Ok(Parser::new(&GenericDialect).with_tokens(tokens.map_err(ParserError::from)?))
}

pub(super) fn expression(sql: &str) -> Result<Expr> {
    Ok(parser(sql)?.parse_expr()?)
}

pub(super) fn query(sql: &str) -> Result<Box<Query>> {
    Ok(parser(sql)?.parse_query()?)
}

/// `SELECT * FROM` these, after `change`.
pub(super) fn select(
    from: Vec<TableWithJoins>,
    change: impl FnOnce(&mut Select),
) -> Result<Box<Query>> {
    let mut query = query("SELECT *")?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.from = from;
        change(select);
    }
    Ok(query)
}

pub(super) fn only(relation: TableFactor) -> Vec<TableWithJoins> {
    let joins = Vec::new();
    vec![TableWithJoins { relation, joins }]
}

/// The same query, where it can name the queries of `withs`, which go from the outermost in.
pub(super) fn under<'a>(
    withs: impl DoubleEndedIterator<Item = &'a With>,
    mut query: Box<Query>,
) -> Result<Box<Query>> {
    for with in withs.rev() {
        let mut around = select(Vec::new(), |_| ())?;
        around.with = Some(with.clone());
        *around.body = SetExpr::Query(query);
        query = around;
    }
    Ok(query)
}
