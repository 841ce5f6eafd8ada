//! The names in an expression.

use std::ops::ControlFlow;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, VisitMut, VisitorMut};

use super::columns::{Column, Match, Role, respell};
use super::resolver::Resolver;
use crate::cancellation;
use crate::syntax::calls::is_aggregate;
use crate::syntax::names::{finish, flow, normal, quoted};
use crate::syntax::templates;

/// What a clause is computed from, which says whether a name is a column or an alias first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clause {
    /// The select list, `WHERE` and an aggregate's arguments. An alias there is written out.
    Rows,
    GroupBy,
    /// `HAVING`, `QUALIFY`, `DISTINCT ON` and `ORDER BY`.
    Results,
}

/// A column of a select list that has been given a name.
pub(super) struct Alias {
    pub(super) column: Column,
    pub(super) value: Expr,
}

struct Names<'r, 'a> {
    resolver: &'r mut Resolver<'a>,
    clause: Clause,
    aliases: &'r [Alias],
    /// How many aggregates are open, and the parameter of each open lambda.
    aggregates: usize,
    parameters: Vec<String>,
    /// A subquery that has been resolved, while the visit passes over its place.
    resolved: Option<Query>,
}

impl Resolver<'_> {
    pub(super) fn expressions(
        &mut self,
        syntax: &mut impl VisitMut,
        clause: Clause,
        aliases: &[Alias],
    ) -> Result<()> {
        finish(syntax.visit(&mut Names {
            resolver: self,
            clause,
            aliases,
            aggregates: 0,
            parameters: Vec::new(),
            resolved: None,
        }))
    }

    /// The column that a path starts with, and how many of its parts that takes. `depth` is how
    /// many scopes to look in, from the innermost out.
    pub(super) fn column(
        &self,
        path: &[Ident],
        how: Match,
        depth: usize,
    ) -> Result<Option<(Column, usize)>> {
        for scope in self.scopes.iter().rev().take(depth) {
            for index in (0..path.len().min(4)).rev() {
                let table = index.checked_sub(1).map(|before| &path[before]);
                if let Some(column) = scope.find(table, &path[index], how)? {
                    return Ok(Some((column.clone(), index + 1)));
                }
            }
        }
        Ok(None)
    }
}

impl Names<'_, '_> {
    fn name(&self, part: &mut Expr) -> Result<()> {
        let path = match part {
            Expr::Identifier(name) => std::slice::from_mut(name),
            Expr::CompoundIdentifier(path) => &mut path[..],
            _ => return Ok(()),
        };
        cancellation::check()?;
        let scopes = &self.resolver.scopes;
        if self.parameters.contains(&normal(&path[0])) || scopes.iter().any(|it| it.is_open) {
            return Ok(());
        }
        let clause = if self.aggregates > 0 {
            Clause::Rows
        } else {
            self.clause
        };

        // Each is how to match, and in how many scopes. None stands for the aliases.
        use Match::{ByNickname, Exactly, InAnyCase};
        let all = Some(scopes.len());
        let order = match clause {
            Clause::Results => [
                (Exactly, None),
                (Exactly, all),
                (InAnyCase, None),
                (InAnyCase, Some(1)),
            ],
            Clause::GroupBy => [
                (Exactly, all),
                (Exactly, None),
                (InAnyCase, Some(1)),
                (InAnyCase, None),
            ],
            Clause::Rows => [
                (Exactly, all),
                (InAnyCase, Some(1)),
                (Exactly, None),
                (InAnyCase, None),
            ],
        };
        for (how, depth) in
            order
                .into_iter()
                .chain([(InAnyCase, all), (ByNickname, all), (ByNickname, None)])
        {
            if let Some(depth) = depth
                && let Some((column, length)) = self.resolver.column(path, how, depth)?
            {
                respell_path(path, &column, length)?;
                // DataFusion would take such a bare name for an alias, or find it twice.
                let is_alias_too = self.aliases.iter().any(|it| it.column.name == column.name);
                let is_shadowed =
                    is_alias_too && self.aggregates > 0 && self.clause == Clause::Results;
                let is_outer_key =
                    column.role == Role::Key && self.resolver.column(path, Exactly, 1)?.is_none();
                if let ([name], Some(table)) = (&*path, &column.table)
                    && column.role != Role::Merged
                    && (is_shadowed || is_outer_key || how == ByNickname)
                {
                    *part = Expr::CompoundIdentifier(vec![quoted(table), name.clone()]);
                }
                return Ok(());
            }
            if let ([name], None) = (&mut *path, depth)
                && let Some(alias) = self.alias(name, how, clause)?
            {
                match clause {
                    Clause::Rows => *part = self.resolver.copier.copy(&alias.value)?,
                    _ => respell(name, &alias.column.name),
                }
                return Ok(());
            }
        }
        Ok(())
    }

    fn alias(&self, name: &Ident, how: Match, clause: Clause) -> Result<Option<&Alias>> {
        match (how, clause) {
            // A lambda's parameter could hide a column that the alias names.
            (_, Clause::Rows) if !self.parameters.is_empty() => Ok(None),
            (Match::ByNickname, Clause::Rows) => Ok(None),
            (Match::ByNickname, _) => {
                let wanted = normal(name);
                let mut known = self
                    .aliases
                    .iter()
                    .filter(|it| it.column.nicknames.contains(&wanted));
                Ok(known.next().filter(|_| known.next().is_none()))
            }
            _ => how.pick(name, self.aliases.iter(), |it| &it.column.name),
        }
    }

    fn is_plain_aggregate(&self, part: &Expr) -> bool {
        let state = self.resolver.copier.state;
        matches!(part, Expr::Function(call) if call.over.is_none() && is_aggregate(call, state))
    }
}

/// The first `length` parts are the column, and the rest are fields.
fn respell_path(path: &mut [Ident], column: &Column, length: usize) -> Result<()> {
    if let (Some(before), Some(table)) = (length.checked_sub(2), &column.table) {
        respell(&mut path[before], table);
    }
    respell(&mut path[length - 1], &column.name);
    let mut fields = column.fields.clone();
    for name in &mut path[length..] {
        let pick = |how: Match| how.pick(name, fields.iter(), |it| it.name());
        let Some(field) =
            pick(Match::Exactly)?.map_or_else(|| pick(Match::InAnyCase), |it| Ok(Some(it)))?
        else {
            break;
        };
        respell(name, field.name());
        fields = match field.data_type() {
            DataType::Struct(inner) => inner.clone(),
            _ => Fields::empty(),
        };
    }
    Ok(())
}

impl VisitorMut for Names<'_, '_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        flow(self.resolver.query(query, None).and_then(|_| {
            self.resolved = Some(std::mem::replace(query, *templates::query("SELECT *")?));
            Ok(())
        }))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        if let Some(resolved) = self.resolved.take() {
            *query = resolved;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, part: &mut Expr) -> ControlFlow<DataFusionError> {
        self.aggregates += usize::from(self.is_plain_aggregate(part));
        if let Expr::Lambda(lambda) = part {
            self.parameters
                .extend(lambda.params.first().map(|it| normal(&it.name)));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, part: &mut Expr) -> ControlFlow<DataFusionError> {
        self.aggregates -= usize::from(self.is_plain_aggregate(part));
        if let Expr::Lambda(_) = part {
            self.parameters.pop();
        }
        flow(self.name(part))
    }
}
