//! Clauses that DataFusion ignores, written in a way that it obeys.

use std::ops::ControlFlow;

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, GroupByWithModifier, Query, Select, SelectFlavor, SelectItem, SetExpr,
    visit_relations,
};

use super::names::{bare, call, has_part, normal, quoted, take};
use super::templates;

pub(super) fn select(select: &mut Select) {
    if select.flavor == SelectFlavor::FromFirstNoSelect {
        select.flavor = SelectFlavor::Standard;
        select.projection = vec![SelectItem::Wildcard(Default::default())];
    }
    if let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by {
        let sets = match modifiers[..] {
            [GroupByWithModifier::Rollup] => Expr::Rollup,
            [GroupByWithModifier::Cube] => Expr::Cube,
            _ => return,
        };
        *keys = vec![sets(keys.drain(..).map(|key| vec![key]).collect())];
        modifiers.clear();
    }
}

/// Under `WITH RECURSIVE`, DataFusion plans a `UNION` without the clauses around it.
pub(super) fn recursive_queries(query: &mut Query) -> Result<()> {
    let Some(with) = query.with.as_mut().filter(|with| with.recursive) else {
        return Ok(());
    };
    for named in &mut with.cte_tables {
        let query = &mut *named.query;
        let has_clauses = query.with.is_some()
            || query.order_by.is_some()
            || query.limit_clause.is_some()
            || query.fetch.is_some()
            || !query.pipe_operators.is_empty();
        if !has_clauses || !matches!(*query.body, SetExpr::SetOperation { .. }) {
            continue;
        }
        let name = Some(normal(&named.alias.name));
        let is_own = |table: &_| {
            if bare(table) == name {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        if visit_relations(&*query, is_own).is_break() {
            return not_impl_err!("WITH, ORDER BY or LIMIT on a recursive query itself");
        }
        *query.body = SetExpr::Query(Box::new(query.clone()));
        query.with = None;
        query.order_by = None;
        query.limit_clause = None;
        query.pipe_operators.clear();
    }
    Ok(())
}

/// `VALUES` of an outer query's columns, as a `SELECT` that unnests a list for each column.
pub(super) fn correlated_values(query: &mut Query) -> Result<()> {
    let SetExpr::Values(values) = &mut *query.body else {
        return Ok(());
    };
    let is_column = |it: &Expr| matches!(it, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    let is_query = |it: &Expr| {
        matches!(
            it,
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
        )
    };
    let width = values.rows.first().map_or(0, |row| row.len());
    if !has_part(values, is_column)
        || has_part(values, is_query)
        || values.rows.iter().any(|row| row.len() != width)
    {
        return Ok(());
    }
    let column = |index: usize| {
        let cells = values.rows.iter_mut().map(|row| take(&mut row[index]));
        SelectItem::ExprWithAlias {
            expr: call("unnest", vec![call("make_array", cells.collect())]),
            alias: quoted(&format!("column{}", index + 1)),
        }
    };
    let items = (0..width).map(column).collect();
    query.body = templates::select(Vec::new(), |select| select.projection = items)?.body;
    Ok(())
}
