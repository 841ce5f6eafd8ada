//! The columns of a `FROM` clause.

use datafusion::error::Result;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    Ident, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart, TableAlias,
    TableAliasColumnDef, TableFactor, TableWithJoins,
};
use futures::FutureExt;

use super::columns::{Column, Role, Scope};
use super::expressions::Clause;
use super::resolver::Resolver;
use crate::syntax::names::{self, bare, normal};
use crate::syntax::{series, using};

impl Resolver<'_> {
    pub(super) fn tables(&mut self, from: &mut [TableWithJoins]) -> Result<Scope> {
        let mut all = Scope::default();
        for tables in from {
            let columns = self.joins(tables, &all)?;
            all.append(columns);
        }
        Ok(all)
    }

    /// `before` has the columns that a lateral table may name.
    fn joins(&mut self, tables: &mut TableWithJoins, before: &Scope) -> Result<Scope> {
        use JoinOperator as Join;
        let mut left = self.factor(&mut tables.relation, &[before])?;
        for join in &mut tables.joins {
            let mut right = self.factor(&mut join.relation, &[before, &left])?;
            match &join.join_operator {
                Join::Semi(on) => join.join_operator = Join::LeftSemi(on.clone()),
                Join::Anti(on) => join.join_operator = Join::LeftAnti(on.clone()),
                _ => {}
            }
            let key = match join.join_operator {
                Join::Right(_) | Join::RightOuter(_) | Join::FullOuter(_) => Role::Merged,
                _ => Role::Key,
            };
            if let Some(constraint) = using::constraint(&mut join.join_operator) {
                merge_keys(constraint, key, &mut left, &mut right)?;
            }
            let width = left.columns.len();
            left.append(right);
            self.within(&mut left, |it| {
                it.expressions(&mut join.join_operator, Clause::Rows, &[])
            })?;
            match join.join_operator {
                Join::LeftSemi(_) | Join::LeftAnti(_) => left.columns.truncate(width),
                Join::RightSemi(_) | Join::RightAnti(_) => {
                    left.columns.drain(..width);
                    left.columns.iter_mut().for_each(|it| it.role = Role::Plain);
                }
                _ => {}
            }
        }
        Ok(left)
    }

    pub(super) fn factor(&mut self, factor: &mut TableFactor, before: &[&Scope]) -> Result<Scope> {
        series::write_out(factor, self.copier)?;
        let lateral = || {
            let mut all = Scope::default();
            before.iter().for_each(|&it| all.append(it.clone()));
            all
        };
        match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                ..
            } => {
                let table = name.0.last().and_then(ObjectNamePart::as_ident).map(normal);
                Ok(self.table(name).under(table, alias.as_ref()))
            }
            TableFactor::Table { name, alias, .. } | TableFactor::Function { name, alias, .. } => {
                Ok(table_function(name, alias))
            }
            TableFactor::Derived {
                lateral: is_lateral,
                subquery,
                alias,
                ..
            } => {
                let mut outer = if *is_lateral {
                    lateral()
                } else {
                    Scope::default()
                };
                let columns = self.within(&mut outer, |it| it.query(subquery, None))?;
                Ok(columns.under(None, alias.as_ref()))
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                let columns = self.joins(table_with_joins, &lateral())?;
                Ok(match alias {
                    Some(alias) => columns.under(None, Some(alias)),
                    None => columns,
                })
            }
            TableFactor::UNNEST {
                array_exprs, alias, ..
            } => {
                self.within(&mut lateral(), |it| {
                    it.expressions(array_exprs, Clause::Rows, &[])
                })?;
                Ok(items(array_exprs.len(), alias))
            }
            TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => self.pivot(factor),
            _ => Ok(Scope::open()),
        }
    }

    fn table(&self, name: &ObjectName) -> Scope {
        let own = bare(name);
        if let Some((_, columns)) = self.withs.iter().rfind(|(it, _)| Some(it) == own.as_ref()) {
            return columns.clone();
        }
        let stored = || {
            let reference = object_name_to_table_reference(name.clone(), true).ok()?;
            let schema = self.copier.state.schema_for_ref(reference.clone()).ok()?;
            let table = schema.table(reference.table()).now_or_never()?.ok()??;
            let schema = table.schema();
            let columns = schema.fields().iter();
            Some(Scope::of(
                columns.map(|it| Column::of_type(it.name(), it.data_type())),
            ))
        };
        stored().unwrap_or_else(Scope::open)
    }
}

/// DataFusion calls a series' column `value`, PostgreSQL after its table, and DuckDB after its function.
fn table_function(function: &ObjectName, alias: &mut Option<TableAlias>) -> Scope {
    let Some(function) = bare(function).filter(|it| it == "generate_series" || it == "range")
    else {
        return Scope::open().under(None, alias.as_ref());
    };
    let alias = alias.get_or_insert_with(|| names::alias(Ident::new(&function)));
    let column = Column {
        nicknames: vec![function, normal(&alias.name)],
        ..Column::named("value")
    };
    Scope::of([column]).under(None, Some(alias))
}

/// The same for `UNNEST`.
fn items(lists: usize, alias: &mut Option<TableAlias>) -> Scope {
    let is_named = alias.as_ref().is_some_and(|it| !it.columns.is_empty());
    if is_named || lists != 1 {
        return Scope::open().under(None, alias.as_ref());
    }
    let alias = alias.get_or_insert_with(|| names::alias(Ident::new("unnest")));
    let name = alias.name.clone();
    alias.columns = vec![TableAliasColumnDef {
        name,
        data_type: None,
    }];
    let mut scope = Scope::open().under(None, Some(alias));
    scope.columns[0].nicknames.push("unnest".into());
    scope
}

/// `key` is what each left column of a key becomes.
fn merge_keys(
    constraint: &mut JoinConstraint,
    key: Role,
    left: &mut Scope,
    right: &mut Scope,
) -> Result<()> {
    let mut keys = Vec::new();
    match constraint {
        JoinConstraint::Using(names) => {
            for name in names.iter_mut().flat_map(|it| &mut it.0) {
                if let ObjectNamePart::Identifier(name) = name {
                    left.respell(name)?;
                    keys.push(normal(name));
                }
            }
        }
        JoinConstraint::Natural => {
            keys.extend(right.all(None).map(|it| it.name.clone()));
            keys.retain(|key| left.all(None).any(|it| it.name == *key));
        }
        _ => {}
    }
    for (side, role) in [(left, key), (right, Role::Hidden)] {
        let is_key = |it: &&mut Column| {
            let stays = it.role == Role::Hidden || it.role == Role::Merged && role == Role::Key;
            !stays && keys.contains(&it.name)
        };
        side.columns
            .iter_mut()
            .filter(is_key)
            .for_each(|it| it.role = role);
    }
    Ok(())
}
