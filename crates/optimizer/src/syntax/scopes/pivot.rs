//! `PIVOT` and `UNPIVOT`, as subqueries that read their table once.
//!
//! ```text
//! t PIVOT (sum(x) FOR k IN ('a'))   =>   (SELECT g, sum(x) FILTER (WHERE k = 'a') AS a FROM t GROUP BY g)
//! t UNPIVOT (x FOR k IN (a, b))     =>   (SELECT g, unnest(['a', 'b']) AS k, unnest([a, b]) AS x FROM t)
//! ```

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    Array, BinaryOperator, Expr, ExprWithAlias, GroupByExpr, Ident, NullInclusion,
    PivotValueSource, Query, Select, SelectItem, TableFactor, Value, VisitMut,
};

use super::columns::{Column, Match, Scope};
use super::expressions::Clause;
use super::outputs::Outputs;
use super::resolver::Resolver;
use crate::syntax::calls::is_aggregate;
use crate::syntax::names::{
    add_filter, arguments, binary, call, call_of, each_expression, normal, quoted, take, text,
};
use crate::syntax::parser::GROUPS;
use crate::syntax::templates::{only, select};

/// The most columns that one pivot makes.
pub(in crate::syntax) const MAX_COLUMNS: usize = 1000;

impl Resolver<'_> {
    /// Puts a subquery in the place of a `PIVOT` or an `UNPIVOT`, and returns its columns.
    pub(super) fn pivot(&mut self, factor: &mut TableFactor) -> Result<Scope> {
        let (TableFactor::Pivot { table, .. } | TableFactor::Unpivot { table, .. }) = factor else {
            return Ok(Scope::open());
        };
        let mut rows = self.factor(table, &[])?;
        if rows.is_open {
            return not_impl_err!("PIVOT or UNPIVOT of this kind of table");
        }
        let (subquery, columns) = self.within(&mut rows, |it| match factor {
            TableFactor::Pivot { .. } => it.widen(factor),
            _ => it.lengthen(factor),
        })?;
        let (TableFactor::Pivot { alias, .. } | TableFactor::Unpivot { alias, .. }) = factor else {
            return Ok(Scope::open());
        };
        let alias = alias.take();
        let columns = columns.under(None, alias.as_ref());
        *factor = TableFactor::Derived {
            lateral: false,
            subquery,
            alias,
            sample: None,
        };
        Ok(columns)
    }

    fn widen(&mut self, factor: &mut TableFactor) -> Result<(Box<Query>, Scope)> {
        let TableFactor::Pivot {
            table,
            aggregate_functions: totals,
            value_column: keys,
            value_source: PivotValueSource::List(values),
            default_on_null,
            ..
        } = factor
        else {
            return not_impl_err!("a subquery, or an order, for the values of a PIVOT");
        };
        let suffixes = suffixes(totals);
        self.expressions(totals, Clause::Rows, &[])?;
        self.expressions(keys, Clause::Rows, &[])?;
        let groups = totals.pop_if(|it| call_of(&mut it.expr, GROUPS).is_some());
        if values.len() * totals.len() > MAX_COLUMNS {
            return plan_err!("a PIVOT may make {MAX_COLUMNS} columns");
        }
        let groups: Vec<_> = match groups {
            Some(mut marked) => {
                let groups = call_of(&mut marked.expr, GROUPS)
                    .into_iter()
                    .flat_map(arguments);
                groups.map(take).collect()
            }
            None => {
                let others = self.others(&mut vec![
                    keys.clone(),
                    totals.iter().map(|it| it.expr.clone()).collect(),
                ])?;
                others.iter().map(Column::reference).collect()
            }
        };

        let mut items: Vec<_> = groups
            .iter()
            .cloned()
            .map(SelectItem::UnnamedExpr)
            .collect();
        for value in values {
            let (name, condition) = self.case(keys, value)?;
            for (total, suffix) in totals.iter().zip(&suffixes) {
                let mut expr = self.filtered(&total.expr, &condition)?;
                if let Some(default) = default_on_null {
                    expr = call("coalesce", vec![expr, self.copier.copy(default)?]);
                }
                items.push(SelectItem::ExprWithAlias {
                    expr,
                    alias: quoted(&format!("{name}{suffix}")),
                });
            }
        }
        let Outputs { scope, .. } = self.outputs(&mut items)?;
        let query = select(only((**table).clone()), |select: &mut Select| {
            select.projection = items;
            select.group_by = GroupByExpr::Expressions(groups, Vec::new());
        })?;
        Ok((query, scope))
    }

    /// The name of a value's column, and which rows belong to it.
    fn case(&self, keys: &[Expr], value: &ExprWithAlias) -> Result<(String, Expr)> {
        let parts = match &value.expr {
            Expr::Tuple(parts) => &parts[..],
            one => std::slice::from_ref(one),
        };
        if parts.len() != keys.len() {
            return plan_err!(
                "the PIVOT has {} keys, and {} is not as many",
                keys.len(),
                value.expr
            );
        }
        let mut names = Vec::new();
        let mut condition = Expr::value(Value::Boolean(true));
        for (key, part) in keys.iter().zip(parts) {
            let key = Expr::Nested(Box::new(self.copier.copy(key)?));
            let (name, test) = match part {
                Expr::Value(literal) if literal.value == Value::Null => {
                    ("NULL".into(), Expr::IsNull(Box::new(key)))
                }
                // As in DuckDB, a bare word there is text.
                Expr::Identifier(word) => (
                    word.value.clone(),
                    binary(key, BinaryOperator::Eq, text(&word.value)),
                ),
                other => {
                    let name = match other {
                        Expr::Value(literal) => literal.clone().into_string(),
                        _ => None,
                    };
                    (
                        name.unwrap_or_else(|| other.to_string()),
                        binary(key, BinaryOperator::Eq, other.clone()),
                    )
                }
            };
            names.push(name);
            condition = binary(condition, BinaryOperator::And, test);
        }
        Ok((
            value.alias.as_ref().map_or_else(|| names.join("_"), normal),
            condition,
        ))
    }

    /// A copy of `total` whose aggregates take only the rows where `condition` holds.
    fn filtered(&self, total: &Expr, condition: &Expr) -> Result<Expr> {
        let mut total = self.copier.copy(total)?;
        let mut aggregates = 0;
        each_expression(&mut total, |part| match part {
            Expr::Function(call)
                if call.over.is_none() && is_aggregate(call, self.copier.state) =>
            {
                aggregates += 1;
                add_filter(call, self.copier.copy(condition)?);
                Ok(())
            }
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => {
                not_impl_err!("a subquery in the aggregate of a PIVOT")
            }
            _ => Ok(()),
        })?;
        match aggregates {
            0 => plan_err!("a PIVOT needs an aggregate, and {total} has none"),
            _ => Ok(total),
        }
    }

    fn lengthen(&mut self, factor: &mut TableFactor) -> Result<(Box<Query>, Scope)> {
        let TableFactor::Unpivot {
            table,
            value: Expr::Identifier(value),
            name,
            columns,
            null_inclusion,
            ..
        } = factor
        else {
            return not_impl_err!("an UNPIVOT into several columns of values");
        };
        let mut labels = Vec::new();
        let mut values = Vec::new();
        for ExprWithAlias { expr, alias } in columns {
            if let Some(picked) = self.picked_columns(expr)? {
                if call_of(expr, "columns").is_none() {
                    return not_impl_err!("COLUMNS inside an expression of an UNPIVOT");
                }
                labels.extend(picked.iter().map(|it| text(&it.name)));
                values.extend(picked.iter().map(Column::reference));
                continue;
            }
            self.expressions(expr, Clause::Rows, &[])?;
            let own = self.used(expr)?.first().map(|it| it.name.clone());
            let label = alias.as_ref().map(|it| it.value.clone()).or(own);
            labels.push(text(label.unwrap_or_else(|| expr.to_string())));
            values.push(take(expr));
        }

        let others = self.others(&mut values)?;
        let mut items: Vec<_> = others
            .iter()
            .map(|it| SelectItem::UnnamedExpr(it.reference()))
            .collect();
        for (elem, alias) in [(labels, name.clone()), (values, value.clone())] {
            let expr = call("unnest", vec![Expr::Array(Array { elem, named: false })]);
            items.push(SelectItem::ExprWithAlias { expr, alias });
        }
        let Outputs { scope, .. } = self.outputs(&mut items)?;
        let subquery = select(only((**table).clone()), |select| select.projection = items)?;
        if *null_inclusion == Some(NullInclusion::IncludeNulls) {
            return Ok((subquery, scope));
        }
        let last = scope.columns.last().map(Column::reference);
        let all = TableFactor::Derived {
            lateral: false,
            subquery,
            alias: None,
            sample: None,
        };
        let known = select(only(all), |select| {
            select.selection = last.map(Box::new).map(Expr::IsNotNull)
        })?;
        Ok((known, scope))
    }

    /// The table's columns that resolved expressions name.
    fn used(&self, syntax: &mut impl VisitMut) -> Result<Vec<Column>> {
        let mut used = Vec::new();
        each_expression(syntax, |part| {
            let path: &[Ident] = match part {
                Expr::Identifier(name) => std::slice::from_ref(name),
                Expr::CompoundIdentifier(path) => path,
                _ => return Ok(()),
            };
            used.extend(self.column(path, Match::Exactly, 1)?.map(|(it, _)| it));
            Ok(())
        })?;
        Ok(used)
    }

    /// Those that they do not name.
    fn others(&self, syntax: &mut impl VisitMut) -> Result<Vec<Column>> {
        let used = self.used(syntax)?;
        let is_other = |it: &&Column| {
            used.iter()
                .all(|one| (&one.table, &one.name) != (&it.table, &it.name))
        };
        Ok(self.rows().all(None).filter(is_other).cloned().collect())
    }
}

/// What follows a value in the name of each aggregate's column.
fn suffixes(totals: &mut [ExprWithAlias]) -> Vec<String> {
    let has_groups = totals
        .last_mut()
        .is_some_and(|it| call_of(&mut it.expr, GROUPS).is_some());
    let is_only = totals.len() - usize::from(has_groups) == 1;
    let suffix = |total: &ExprWithAlias| match &total.alias {
        Some(alias) => format!("_{}", normal(alias)),
        None if is_only => String::new(),
        None => format!("_{}", total.expr),
    };
    totals.iter().map(suffix).collect()
}
