//! A `PIVOT` that lists no values has a column for each one in the data. So the data is asked first.

use std::ops::ControlFlow;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    DataType, Distinct, Expr, ExprWithAlias, PivotValueSource, Query, SelectItem, SetExpr,
    Statement, TableFactor, VisitMut, VisitorMut, With,
};

use super::names::{arguments, call_of, cast, quoted, take, text};
use super::parser::EACH_OF;
use super::scopes::MAX_PIVOT_COLUMNS;
use super::templates::{self, only, select, under};

/// Ends its visit at the first such pivot, from the inside out, with what `work` makes of it.
struct Search<F> {
    /// Each open query's `WITH`, and how many of its queries have ended.
    withs: Vec<(Option<With>, usize)>,
    work: F,
}

/// For the first pivot that lacks its values, a query for those of each key. Each gives text, in order.
pub(super) fn queries(statement: &mut Statement) -> Result<Option<Vec<Statement>>> {
    let found = search(statement, |withs, table, keys, _| {
        let values_of = |key: &Expr| {
            let rows = select(only(table.clone()), |select| {
                let expr = cast(key.clone(), DataType::Text);
                select.distinct = Some(Distinct::Distinct);
                select.projection = vec![SelectItem::ExprWithAlias {
                    expr,
                    alias: quoted("$value"),
                }];
                select.selection = Some(Expr::IsNotNull(Box::new(Expr::Nested(Box::new(
                    key.clone(),
                )))));
            })?;
            let mut query = templates::query(&format!(
                "SELECT 1 ORDER BY 1 LIMIT {}",
                MAX_PIVOT_COLUMNS + 1
            ))?;
            *query.body = SetExpr::Query(rows);
            Ok(Statement::Query(under(withs.iter(), query)?))
        };
        keys.iter().map(values_of).collect()
    });
    found.transpose()
}

/// Gives that pivot the results of those queries.
pub(super) fn fill(statement: &mut Statement, results: &[Vec<RecordBatch>]) -> Result<()> {
    let mut combinations = vec![Vec::new()];
    for batches in results {
        let values = batches
            .iter()
            .flat_map(|it| it.column(0).as_string_view().iter().flatten());
        let values: Vec<_> = values.collect();
        if combinations.len() * values.len() > MAX_PIVOT_COLUMNS {
            return plan_err!(
                "a PIVOT may make {MAX_PIVOT_COLUMNS} columns: list its values with IN"
            );
        }
        let extended = |start: &Vec<Expr>| {
            let with = |value: &&str| [start.clone(), vec![text(*value)]].concat();
            values.iter().map(with).collect::<Vec<_>>()
        };
        combinations = combinations.iter().flat_map(extended).collect();
    }
    search(statement, |_, _, keys, source| {
        keys.iter_mut()
            .for_each(|key| *key = cast(take(key), DataType::Text));
        let value = |parts| ExprWithAlias {
            expr: Expr::Tuple(parts),
            alias: None,
        };
        *source = PivotValueSource::List(combinations.drain(..).map(value).collect());
    });
    Ok(())
}

fn search<T>(
    statement: &mut Statement,
    work: impl FnMut(&[With], &TableFactor, &mut Vec<Expr>, &mut PivotValueSource) -> T,
) -> Option<T> {
    let withs = Vec::new();
    statement.visit(&mut Search { withs, work }).break_value()
}

impl<T, F> VisitorMut for Search<F>
where
    F: FnMut(&[With], &TableFactor, &mut Vec<Expr>, &mut PivotValueSource) -> T,
{
    type Break = T;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<T> {
        self.withs.push((query.with.clone(), 0));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<T> {
        self.withs.pop();
        // The queries of a `WITH` are visited before any other of its query's.
        if let Some((_, ended)) = self.withs.last_mut() {
            *ended += 1;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<T> {
        let TableFactor::Pivot {
            table,
            value_column: keys,
            value_source,
            ..
        } = factor
        else {
            return ControlFlow::Continue(());
        };
        if *value_source != PivotValueSource::Any(Vec::new()) {
            return ControlFlow::Continue(());
        }
        if let Some(marked) = call_of(&mut keys[0], EACH_OF) {
            *keys = arguments(marked).into_iter().map(take).collect();
        }
        let visible = |(with, ended): &(Option<With>, usize)| {
            let mut with = with.clone().filter(|_| *ended > 0)?;
            with.cte_tables.truncate(*ended);
            Some(with)
        };
        let withs: Vec<_> = self.withs.iter().filter_map(visible).collect();
        ControlFlow::Break((self.work)(&withs, table, keys, value_source))
    }
}
