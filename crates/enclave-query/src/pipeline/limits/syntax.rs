//! The limits on a parsed statement, which protect the planner.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, Select, TableFactor, Visit, Visitor};

use super::bounds::{
    MAX_DOUBLING, MAX_EXPANDED, MAX_EXPRESSION_DEPTH, MAX_LAMBDAS, MAX_QUANTIFIERS, MAX_RELATIONS,
    MAX_TYPE_TEXT, over, require,
};
use crate::{Error, Result};

pub(crate) fn check(statement: &ast::Statement) -> Result<()> {
    statement
        .visit(&mut Shape::default())
        .break_value()
        .map_or(Ok(()), Err)
}

#[derive(Default)]
struct Shape {
    depth: usize,
    relations: usize,
    withs: usize,
    quantifiers: usize,
    lambdas: usize,
    /// How many queries and tables each open query stands for, with the `WITH` queries that it
    /// names written out.
    open: Vec<usize>,
    /// The same for each `WITH` query that has ended, and the names of those that have not.
    sizes: HashMap<String, usize>,
    names: HashMap<*const ast::Query, String>,
}

impl Shape {
    fn count_relation(&mut self) -> ControlFlow<Error> {
        self.relations += 1;
        within([(self.relations, MAX_RELATIONS, "SELECTs and tables")])
    }

    fn expand(&mut self, size: usize) -> ControlFlow<Error> {
        let Some(total) = self.open.last_mut() else {
            return ControlFlow::Continue(());
        };
        *total += size;
        within([(
            *total,
            MAX_EXPANDED,
            "SELECTs and tables, with its WITH queries written out",
        )])
    }
}

fn within<const N: usize>(counts: [(usize, usize, &str); N]) -> ControlFlow<Error> {
    require(counts).map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl Visitor for Shape {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(named.map(|cte| {
            (
                std::ptr::from_ref(&*cte.query),
                cte.alias.name.value.to_lowercase(),
            )
        }));
        self.open.push(1);
        self.withs += usize::from(query.with.is_some());
        within([(self.withs, MAX_DOUBLING, "WITH queries, one inside another")])
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        self.withs -= usize::from(query.with.is_some());
        let size = self.open.pop().unwrap_or(0);
        if let Some(name) = self.names.remove(&std::ptr::from_ref(query)) {
            self.sizes
                .entry(name)
                .and_modify(|largest| *largest = size.max(*largest))
                .or_insert(size);
        }
        self.expand(size)
    }

    fn pre_visit_relation(&mut self, name: &ast::ObjectName) -> ControlFlow<Error> {
        let name = name
            .0
            .last()
            .and_then(|part| part.as_ident())
            .map(|name| name.value.to_lowercase());
        self.expand(
            name.and_then(|name| self.sizes.get(&name).copied())
                .unwrap_or(1),
        )
    }

    fn pre_visit_select(&mut self, _: &Select) -> ControlFlow<Error> {
        self.count_relation()
    }

    fn pre_visit_table_factor(&mut self, _: &TableFactor) -> ControlFlow<Error> {
        self.count_relation()
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<Error> {
        if has_unbounded_type(expression) {
            return ControlFlow::Break(over(
                "bytes in the type of arrow_cast, which must be a literal",
                MAX_TYPE_TEXT,
            ));
        }
        self.depth += levels(expression);
        self.lambdas += usize::from(takes_a_lambda(expression));
        self.quantifiers += usize::from(quantifies_a_list(expression));
        within([
            (
                self.depth,
                MAX_EXPRESSION_DEPTH,
                "operators in a chain (IN takes a longer list)",
            ),
            (
                self.lambdas,
                MAX_LAMBDAS,
                "calls with lambdas, one inside another",
            ),
            (
                self.quantifiers,
                MAX_QUANTIFIERS,
                "ANYs and ALLs of lists, one inside another",
            ),
        ])
    }

    fn post_visit_expr(&mut self, expression: &Expr) -> ControlFlow<Error> {
        self.depth -= levels(expression);
        self.lambdas -= usize::from(takes_a_lambda(expression));
        self.quantifiers -= usize::from(quantifies_a_list(expression));
        ControlFlow::Continue(())
    }
}

/// The parser keeps the steps of `a.b[1].c` in a list, and the planner nests them.
fn levels(expression: &Expr) -> usize {
    match expression {
        Expr::CompoundFieldAccess { access_chain, .. } => access_chain.len(),
        _ => 1,
    }
}

fn takes_a_lambda(expression: &Expr) -> bool {
    let is_lambda = |it: &_| {
        matches!(
            it,
            ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(Expr::Lambda(_)))
        )
    };
    matches!(
        expression,
        Expr::Function(ast::Function { args: ast::FunctionArguments::List(list), .. }) if list.args.iter().any(is_lambda)
    )
}

fn quantifies_a_list(expression: &Expr) -> bool {
    matches!(
        expression,
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } if !matches!(**right, Expr::Subquery(_))
    )
}

/// Arrow parses the type that `arrow_cast` is given by recursion.
fn has_unbounded_type(expression: &Expr) -> bool {
    let Expr::Function(function) = expression else {
        return false;
    };
    let name = function.name.to_string().to_lowercase();
    let ast::FunctionArguments::List(arguments) = &function.args else {
        return false;
    };
    let is_bounded = |argument: &ast::FunctionArg| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(Expr::Value(literal))) => {
            matches!(&literal.value, ast::Value::SingleQuotedString(text) if text.len() <= MAX_TYPE_TEXT)
        }
        _ => false,
    };
    (name.contains("arrow_cast") || name.contains("arrow_try_cast"))
        && !arguments.args.last().is_some_and(is_bounded)
}
