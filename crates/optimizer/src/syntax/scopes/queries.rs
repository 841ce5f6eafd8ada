//! A query's `WITH`, its set operations and its `VALUES`.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Cte, Query, SetExpr, SetQuantifier, TableAlias};

use super::columns::{Column, Scope};
use super::expressions::Clause;
use super::resolver::Resolver;
use crate::cancellation;
use crate::syntax::names::normal;

impl Resolver<'_> {
    /// Returns its columns. `itself` is what a recursive query is called.
    pub(super) fn query(
        &mut self,
        query: &mut Query,
        itself: Option<&TableAlias>,
    ) -> Result<Scope> {
        cancellation::check()?;
        let outer_withs = self.withs.len();
        if let Some(with) = &mut query.with {
            for Cte { alias, query, .. } in &mut with.cte_tables {
                let columns = self.query(query, with.recursive.then_some(alias))?;
                self.withs
                    .push((normal(&alias.name), columns.under(None, Some(alias))));
            }
        }
        let columns = match &mut *query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_mut())?,
            other => {
                let columns = self.body(other, itself)?;
                self.order_of_set(query.order_by.as_mut(), &columns)?;
                columns
            }
        };
        self.fetch_as_limit(query)?;
        self.withs.truncate(outer_withs);
        Ok(match query.pipe_operators[..] {
            [] => columns,
            _ => Scope::open(),
        })
    }

    fn body(&mut self, body: &mut SetExpr, itself: Option<&TableAlias>) -> Result<Scope> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query, None),
            SetExpr::SetOperation {
                left,
                set_quantifier,
                right,
                ..
            } => {
                let mut columns = self.body(left, None)?;
                if let Some(alias) = itself {
                    self.withs.push((
                        normal(&alias.name),
                        columns.clone().under(None, Some(alias)),
                    ));
                }
                let mut others = self.body(right, None)?;
                use SetQuantifier::{AllByName, ByName, DistinctByName};
                if matches!(set_quantifier, ByName | AllByName | DistinctByName) {
                    others
                        .columns
                        .retain(|it| columns.columns.iter().all(|own| own.name != it.name));
                    columns.append(others);
                }
                columns.columns.iter_mut().for_each(|it| it.table = None);
                Ok(columns)
            }
            SetExpr::Values(values) => {
                self.expressions(values, Clause::Rows, &[])?;
                let width = values.rows.first().map_or(0, |row| row.len());
                Ok(Scope::of(
                    (1..=width).map(|it| Column::named(format!("column{it}"))),
                ))
            }
            _ => Ok(Scope::open()),
        }
    }
}
