//! The clauses of a `SELECT`, and its order and limit.

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, LimitClause, OrderBy, OrderByExpr, OrderByKind, Query, Select,
    SelectItem, SetExpr, WindowType,
};

use super::columns::Scope;
use super::expressions::Clause;
use super::resolver::Resolver;
use crate::syntax::names::{binary, each_expression, has_part, mistake, normal, number};
use crate::syntax::templates;

impl Resolver<'_> {
    /// Returns its columns.
    pub(super) fn select(
        &mut self,
        select: &mut Select,
        order: Option<&mut OrderBy>,
    ) -> Result<Scope> {
        let mut rows = self.tables(&mut select.from)?;
        self.within(&mut rows, |names| {
            let outputs = names.outputs(&mut select.projection)?;
            let aliases = &outputs.aliases;
            // Named windows have been written out where they are used.
            select.named_window.clear();
            names.expressions(&mut select.selection, Clause::Rows, aliases)?;
            names.expressions(&mut select.group_by, Clause::GroupBy, aliases)?;
            let mut none = Vec::new();
            let keys = keys(order, &outputs.scope).unwrap_or(&mut none);
            names.expressions(keys, Clause::Results, aliases)?;
            names.expressions(&mut select.having, Clause::Results, aliases)?;
            names.expressions(&mut select.qualify, Clause::Results, aliases)?;
            // DataFusion wants a window in `QUALIFY` itself.
            let is_window = |part: &Expr| match part {
                Expr::Function(call) => call.over.is_some(),
                Expr::Identifier(name) => aliases.iter().any(|it| it.column.name == normal(name)),
                _ => false,
            };
            if let Some(condition) = select.qualify.take_if(|it| !has_part(it, is_window)) {
                let always = templates::expression("row_number() OVER () > 0")?;
                select.qualify = Some(binary(condition, BinaryOperator::And, always));
            }
            names.expressions(&mut select.distinct, Clause::Results, aliases)?;
            for key in keys {
                if let Expr::Identifier(name) = &key.expr
                    && outputs.ambiguous.contains(&normal(name))
                {
                    let cause = format_args!("{name} is ambiguous: the select list has it twice");
                    return Err(mistake(cause, name.span));
                }
            }
            Ok(outputs.scope)
        })
    }

    pub(super) fn order_of_set(
        &mut self,
        order: Option<&mut OrderBy>,
        columns: &Scope,
    ) -> Result<()> {
        match keys(order, columns) {
            Some(keys) => self.within(&mut columns.clone(), |it| {
                it.expressions(keys, Clause::Rows, &[])
            }),
            None => Ok(()),
        }
    }

    /// Takes a query whose names are resolved.
    pub(super) fn fetch_as_limit(&self, query: &mut Query) -> Result<()> {
        let Some(fetch) = query.fetch.take() else {
            return Ok(());
        };
        let clause = query.limit_clause.get_or_insert(LimitClause::LimitOffset {
            limit: None,
            offset: None,
            limit_by: Vec::new(),
        });
        let (
            LimitClause::LimitOffset {
                limit: limit @ None,
                offset,
                ..
            },
            false,
        ) = (clause, fetch.percent)
        else {
            return not_impl_err!("FETCH with PERCENT, or beside LIMIT");
        };
        let count = fetch.quantity.unwrap_or_else(|| number(1));
        if !fetch.with_ties {
            *limit = Some(count);
            return Ok(());
        }
        let skipped = offset.as_ref().map_or(number(0), |it| it.value.clone());
        let last = binary(skipped, BinaryOperator::Plus, count);
        match (&mut *query.body, &query.order_by) {
            (
                SetExpr::Select(select),
                Some(OrderBy {
                    kind: OrderByKind::Expressions(keys),
                    ..
                }),
            ) if select.distinct.is_none() && select.qualify.is_none() => {
                let rank = self.rank(keys, &select.projection)?;
                select.qualify = Some(binary(rank, BinaryOperator::LtEq, last));
                Ok(())
            }
            _ => not_impl_err!(
                "WITH TIES on anything but an ordered SELECT without DISTINCT or QUALIFY"
            ),
        }
    }

    /// A row's rank by the keys of `ORDER BY`. `QUALIFY` knows aliases, but not positions.
    fn rank(&self, keys: &Vec<OrderByExpr>, items: &[SelectItem]) -> Result<Expr> {
        let mut keys = self.copier.copy(keys)?;
        for key in &mut keys {
            let Expr::Value(literal) = &key.expr else {
                continue;
            };
            let position = literal.to_string().parse::<usize>().unwrap_or(0);
            key.expr = match items.get(position.wrapping_sub(1)) {
                Some(SelectItem::UnnamedExpr(column)) => column.clone(),
                Some(SelectItem::ExprWithAlias { alias, .. }) => Expr::Identifier(alias.clone()),
                _ => return not_impl_err!("WITH TIES by {literal}"),
            };
        }
        let mut rank = templates::expression("rank() OVER ()")?;
        each_expression(&mut rank, |part| {
            if let Expr::Function(call) = part
                && let Some(WindowType::WindowSpec(window)) = &mut call.over
            {
                window.order_by = std::mem::take(&mut keys);
            }
            Ok(())
        })?;
        Ok(rank)
    }
}

/// The keys of an `ORDER BY`, with each column's position for `ALL`.
fn keys<'a>(order: Option<&'a mut OrderBy>, columns: &Scope) -> Option<&'a mut Vec<OrderByExpr>> {
    let OrderByKind::Expressions(keys) = &mut order?.kind else {
        return None;
    };
    if let [
        key @ OrderByExpr {
            expr: Expr::Identifier(name),
            ..
        },
    ] = &keys[..]
        && name.quote_style.is_none()
        && normal(name) == "all"
        && !columns.is_open
    {
        let by_position = |position| OrderByExpr {
            expr: number(position),
            ..key.clone()
        };
        *keys = (1..=columns.columns.len()).map(by_position).collect();
    }
    Some(keys)
}
