//! Syntax that is written as SQL with holes, and the bound on what is copied into those.

use std::cell::Cell;
use std::fmt::{self, Debug, Write};
use std::ops::ControlFlow;

use datafusion::common::plan_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{
    Expr, Query, Select, SetExpr, TableFactor, TableWithJoins, Visit, Visitor, With,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Tokenizer};

use super::names::{bare, each_expression, finish, take};
use super::powers;
use crate::cancellation;

/// The size of all that one statement's rewrites may copy, and the depth of one copy.
const MAX_COPIED_BYTES: usize = 8 << 20;
const MAX_COPIED_DEPTH: usize = 200;

/// Makes every copy of an expression, since one in another would double at each level.
pub(super) struct Copier<'a> {
    pub(super) state: &'a SessionState,
    bytes: Cell<usize>,
}

/// Looks at what is to be copied.
struct Measure<'a> {
    copier: &'a Copier<'a>,
    depth: usize,
}

impl<'a> Copier<'a> {
    pub(super) fn new(state: &'a SessionState) -> Self {
        let bytes = Cell::new(0);
        Self { state, bytes }
    }

    pub(super) fn copy<T: Visit + Clone + Debug>(&self, syntax: &T) -> Result<T> {
        cancellation::check()?;
        let mut measure = Measure {
            copier: self,
            depth: 0,
        };
        finish(syntax.visit(&mut measure))?;
        // A tree takes about as much memory as it does text, with every field written out.
        write!(measure, "{syntax:?}").map_err(|_| too_large())?;
        Ok(syntax.clone())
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

fn too_large() -> DataFusionError {
    plan_datafusion_err!(
        "with its aliases, functions and rows written out, the statement is over the limit of {} MiB \
         of copies, {MAX_COPIED_DEPTH} deep",
        MAX_COPIED_BYTES >> 20
    )
}

impl Write for Measure<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.copier.bytes.update(|bytes| bytes + text.len());
        match self.copier.bytes.get() {
            ..=MAX_COPIED_BYTES => Ok(()),
            _ => Err(fmt::Error),
        }
    }
}

impl Visitor for Measure<'_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, part: &Expr) -> ControlFlow<DataFusionError> {
        self.depth += powers::levels(part);
        if self.depth > MAX_COPIED_DEPTH {
            return ControlFlow::Break(too_large());
        }
        if let Expr::Function(call) = part
            && let Some(name) = bare(&call.name)
            && let Some(function) = self.copier.state.scalar_functions().get(&name)
            && function.signature().volatility == Volatility::Volatile
        {
            return ControlFlow::Break(plan_datafusion_err!(
                "{call} would be computed twice there, with two results: give it a column in a subquery"
            ));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, part: &Expr) -> ControlFlow<DataFusionError> {
        self.depth -= powers::levels(part);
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
