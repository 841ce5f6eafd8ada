//! Puts a merged key's value wherever a `SELECT` names it, or `*`.

use std::ops::ControlFlow;

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, OrderBy, OrderByKind, Query, Select, SelectItem, VisitMut, VisitorMut,
    WildcardAdditionalOptions, visit_expressions,
};

use crate::syntax::names::{bare, normal, quoted};

/// A column of a `FROM` clause.
#[derive(Clone)]
pub(super) struct Visible {
    pub(super) name: String,
    pub(super) value: Expr,
    pub(super) is_merged: bool,
}

/// Leaves subqueries alone: a name there may be their own. If it is not, DataFusion refuses it.
struct Substitution<'a> {
    columns: &'a [Visible],
    depth: usize,
}

pub(super) fn rewrite(
    select: &mut Select,
    order: Option<&mut OrderBy>,
    columns: &[Visible],
) -> Result<()> {
    let mut items = Vec::new();
    for mut item in std::mem::take(&mut select.projection) {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = &item
            && let Some(key) = merged(&normal(name), columns)
        {
            items.push(named(key));
            continue;
        }
        substitute(&mut item, columns);
        match item {
            SelectItem::Wildcard(options) => items.extend(expand(&options, columns)?),
            other => items.push(other),
        }
    }
    select.projection = items;
    substitute(&mut select.selection, columns);
    substitute(&mut select.distinct, columns);
    substitute(&mut select.group_by, columns);
    substitute(&mut select.having, columns);
    substitute(&mut select.qualify, columns);

    if let Some(OrderBy {
        kind: OrderByKind::Expressions(keys),
        ..
    }) = order
    {
        let is_output = |name: &str| {
            let has_name = |item: &_| matches!(item, SelectItem::ExprWithAlias { alias, .. } if normal(alias) == name);
            select.projection.iter().any(has_name)
        };
        for key in keys {
            if !matches!(&key.expr, Expr::Identifier(name) if is_output(&normal(name))) {
                substitute(key, columns);
            }
        }
    }
    Ok(())
}

/// For a rewritten `SELECT` that has an outer query. Where a subquery of its own names a merged
/// key, DataFusion would pass over it, and take the outer query's column of that name.
pub(super) fn refuse_in_subqueries(select: &Select, columns: &[Visible]) -> Result<()> {
    let find = |expression: &Expr| match expression {
        Expr::Identifier(name) if merged(&normal(name), columns).is_some() => {
            ControlFlow::Break(normal(name))
        }
        _ => ControlFlow::Continue(()),
    };
    let found = [
        visit_expressions(&select.projection, find),
        visit_expressions(&select.selection, find),
        visit_expressions(&select.having, find),
        visit_expressions(&select.qualify, find),
    ];
    match found.into_iter().find_map(ControlFlow::break_value) {
        Some(name) => plan_err!(
            "a subquery there could mean the merged key {name}: write its table's name before it"
        ),
        None => Ok(()),
    }
}

pub(super) fn substitute(clause: &mut impl VisitMut, columns: &[Visible]) {
    let ControlFlow::Continue(()) = clause.visit(&mut Substitution { columns, depth: 0 });
}

/// The merged key with this name, if no other column has it.
fn merged<'a>(name: &str, columns: &'a [Visible]) -> Option<&'a Visible> {
    let mut matching = columns.iter().filter(|column| column.name == name);
    matching
        .next()
        .filter(|column| column.is_merged && matching.next().is_none())
}

fn named(column: &Visible) -> SelectItem {
    match &column.value {
        plain @ Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(plain.clone()),
        computed => SelectItem::ExprWithAlias {
            expr: computed.clone(),
            alias: quoted(&column.name),
        },
    }
}

fn expand(options: &WildcardAdditionalOptions, columns: &[Visible]) -> Result<Vec<SelectItem>> {
    if options.opt_rename.is_some() || options.opt_alias.is_some() {
        return not_impl_err!("* with RENAME or AS");
    }
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    let Some(mut dropped) = excluded.iter().map(bare).collect::<Option<Vec<_>>>() else {
        return not_impl_err!("a table's name in EXCLUDE, over USING");
    };
    if let Some(except) = &options.opt_except {
        dropped.extend(
            [&except.first_element]
                .into_iter()
                .chain(&except.additional_elements)
                .map(normal),
        );
    }
    if let Some(unknown) = dropped
        .iter()
        .find(|name| columns.iter().all(|column| column.name != **name))
    {
        return plan_err!("there is no column named {unknown} to leave out");
    }
    let item = |column: &Visible| {
        let mut replacements = options
            .opt_replace
            .iter()
            .flat_map(|replace| &replace.items);
        match replacements.find(|replacement| normal(&replacement.column_name) == column.name) {
            Some(replacement) => SelectItem::ExprWithAlias {
                expr: replacement.expr.clone(),
                alias: quoted(&column.name),
            },
            None => named(column),
        }
    };
    Ok(columns
        .iter()
        .filter(|column| !dropped.contains(&column.name))
        .map(item)
        .collect())
}

impl VisitorMut for Substitution<'_> {
    type Break = std::convert::Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Self::Break> {
        if let Expr::Identifier(name) = expression
            && self.depth == 0
            && let Some(key) = merged(&normal(name), self.columns)
        {
            *expression = key.value.clone();
        }
        ControlFlow::Continue(())
    }
}
