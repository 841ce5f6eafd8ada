//! Refuses each part of the parser's tree that DataFusion would drop without a word.
//!
//! The patterns name every field, so that one that a new parser adds must be looked at.

use std::ops::ControlFlow;

use datafusion::common::not_impl_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, ObjectName,
    OrderByKind, PipeOperator, Query, Select, SelectItem, SetExpr, Spanned, Statement, TableAlias,
    TableFactor, TableWithJoins, Visit, Visitor, WindowType,
};

use super::names::{bare, mistake};
use crate::functions::PREFIX;
use crate::library::macros;
use crate::wording::nearest;

type Flow = ControlFlow<DataFusionError>;

struct Refusals<'a>(&'a SessionState);

pub(super) fn check(statement: &Statement, state: &SessionState) -> Result<()> {
    statement
        .visit(&mut Refusals(state))
        .break_value()
        .map_or(Ok(()), Err)
}

/// Takes each clause's name, and whether it is there.
fn refuse<const N: usize>(clauses: [(&str, bool); N]) -> Flow {
    match clauses.into_iter().find(|(_, is_there)| *is_there) {
        Some((clause, _)) => ControlFlow::Break(not_impl_datafusion_err!("{clause}")),
        None => ControlFlow::Continue(()),
    }
}

impl Visitor for Refusals<'_> {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &Statement) -> Flow {
        let Statement::CreateView(view) = statement else {
            return ControlFlow::Continue(());
        };
        refuse([
            ("MATERIALIZED VIEW", view.materialized),
            (
                "a view's CLUSTER BY or TO",
                !view.cluster_by.is_empty() || view.to.is_some(),
            ),
        ])
    }

    fn pre_visit_query(&mut self, query: &Query) -> Flow {
        // Nothing is ever written, so there is nothing to lock against.
        let Query {
            with,
            body,
            order_by,
            limit_clause: _,
            fetch: _,
            locks: _,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        for named in with.iter().flat_map(|with| &with.cte_tables) {
            refuse([("FROM after a WITH query", named.from.is_some())])?;
            check_alias(Some(&named.alias))?;
        }
        let orders_by_all = order_by
            .as_ref()
            .is_some_and(|order| matches!(order.kind, OrderByKind::All(_)));
        let orders_groups = |operator: &PipeOperator| match operator {
            PipeOperator::Aggregate {
                full_table_exprs,
                group_by_expr,
            } => {
                let mut orders = full_table_exprs
                    .iter()
                    .chain(group_by_expr)
                    .map(|output| output.order_by);
                orders.any(|order| order.asc.is_some() || order.nulls_first.is_some())
            }
            _ => false,
        };
        refuse([
            ("FOR XML, FOR JSON or FOR BROWSE", for_clause.is_some()),
            ("SETTINGS", settings.is_some()),
            ("FORMAT", format_clause.is_some()),
            (
                "ORDER BY ALL on anything but a SELECT",
                orders_by_all && !matches!(**body, SetExpr::Select(_)),
            ),
            (
                "SELECT INTO in a set operation",
                matches!(**body, SetExpr::SetOperation { .. }) && has_into(body),
            ),
            (
                "ASC or DESC in |> AGGREGATE",
                pipe_operators.iter().any(orders_groups),
            ),
        ])
    }

    fn pre_visit_select(&mut self, select: &Select) -> Flow {
        // DataFusion obeys or refuses those that are not bound here. A hint changes no answer.
        let Select {
            select_token: _,
            optimizer_hints: _,
            distinct: _,
            select_modifiers,
            top: _,
            top_before_distinct: _,
            projection,
            exclude,
            into: _,
            from,
            lateral_views: _,
            prewhere,
            selection: _,
            connect_by,
            group_by,
            cluster_by: _,
            distribute_by: _,
            sort_by: _,
            having: _,
            named_window: _,
            qualify: _,
            window_before_qualify: _,
            value_table_mode,
            flavor: _,
        } = select;
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
        let picks_by_pattern = |item: &SelectItem| match item {
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                options.opt_ilike.is_some()
            }
            _ => false,
        };
        from.iter().try_for_each(check_joins)?;
        refuse([
            ("a modifier after SELECT", select_modifiers.is_some()),
            ("* ILIKE", projection.iter().any(picks_by_pattern)),
            ("EXCLUDE after the select list", exclude.is_some()),
            ("PREWHERE", prewhere.is_some()),
            ("CONNECT BY", !connect_by.is_empty()),
            ("this modifier of GROUP BY", !modifiers.is_empty()),
            ("SELECT AS STRUCT or AS VALUE", value_table_mode.is_some()),
        ])
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> Flow {
        match factor {
            TableFactor::Table {
                name: _,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample: _,
                index_hints,
            } => {
                check_alias(alias.as_ref())?;
                refuse([
                    (
                        "SETTINGS",
                        args.as_ref()
                            .is_some_and(|arguments| arguments.settings.is_some()),
                    ),
                    (
                        "a table's hints",
                        !with_hints.is_empty() || !index_hints.is_empty(),
                    ),
                    ("AS OF", version.is_some()),
                    ("WITH ORDINALITY", *with_ordinality),
                    ("PARTITION after a table", !partitions.is_empty()),
                    ("a path after a table", json_path.is_some()),
                ])
            }
            TableFactor::Function {
                lateral: _,
                name: _,
                args: _,
                with_ordinality,
                alias,
            } => {
                check_alias(alias.as_ref())?;
                refuse([("WITH ORDINALITY", *with_ordinality)])
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                check_alias(alias.as_ref())?;
                check_joins(table_with_joins)
            }
            TableFactor::Derived {
                lateral: _,
                subquery: _,
                alias,
                sample: _,
            }
            | TableFactor::UNNEST { alias, .. } => check_alias(alias.as_ref()),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> Flow {
        match expression {
            Expr::Function(call) => self.check_call(call),
            Expr::Collate { .. } => refuse([("COLLATE", true)]),
            Expr::Trim {
                trim_characters: Some(sets),
                ..
            } => refuse([("TRIM with several sets of characters", sets.len() > 1)]),
            _ => ControlFlow::Continue(()),
        }
    }
}

impl Refusals<'_> {
    fn unknown(&self, function: &ObjectName) -> DataFusionError {
        let names = (self.0.scalar_functions().keys())
            .chain(self.0.aggregate_functions().keys())
            .chain(self.0.window_functions().keys())
            .map(String::as_str)
            .chain(macros().flat_map(|it| it.names()).map(|it| it as &str))
            .filter(|name| !name.starts_with(PREFIX));
        let hint = nearest(&function.to_string(), names.map(str::to_owned));
        let cause = format_args!("there is no function named {function}{hint}");
        mistake(cause, function.span())
    }

    fn check_call(&self, call: &Function) -> Flow {
        let Function {
            name,
            uses_odbc_syntax: _,
            parameters,
            args,
            filter,
            null_treatment,
            over,
            within_group,
        } = call;
        let name = bare(name).unwrap_or_default();
        let is_aggregate = self.0.aggregate_functions().contains_key(&name);
        let is_window = self.0.window_functions().contains_key(&name);
        let is_scalar =
            self.0.scalar_functions().contains_key(&name) || !is_aggregate && !is_window;
        let is_known = is_aggregate
            || is_window
            || self.0.scalar_functions().contains_key(&name)
            || self.0.higher_order_functions().contains_key(&name)
            || ["make_map", "unnest", "unnest_outer"].contains(&name.as_str());
        if is_window && !is_aggregate && over.is_none() {
            return ControlFlow::Break(mistake(
                format_args!("{name} needs OVER (...)"),
                call.name.span(),
            ));
        }
        if !is_known && matches!(args, FunctionArguments::List(_)) {
            return ControlFlow::Break(self.unknown(&call.name));
        }
        let (is_distinct, clauses) = match args {
            FunctionArguments::List(list) => {
                (list.duplicate_treatment.is_some(), &list.clauses[..])
            }
            _ => (false, &[][..]),
        };
        let is_ordered = clauses
            .iter()
            .any(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_)));
        let picks_rows = is_distinct || filter.is_some();
        let has_clauses = picks_rows
            || !clauses.is_empty()
            || null_treatment.is_some()
            || !within_group.is_empty();
        let is_known_scalar = is_scalar
            && (self.0.scalar_functions().contains_key(&name) || name.starts_with("unnest"));
        let names_window = match over {
            Some(WindowType::WindowSpec(window)) => window.window_name.is_some(),
            other => other.is_some(),
        };
        refuse([
            (
                "a function with two lists of arguments",
                *parameters != FunctionArguments::None,
            ),
            (
                "a query as a function's whole list of arguments",
                matches!(args, FunctionArguments::Subquery(_)),
            ),
            (
                "a window's name that no WINDOW clause of its SELECT defines",
                names_window,
            ),
            (
                "DISTINCT, FILTER, ORDER BY, NULLS or OVER on a function that is not an aggregate",
                is_known_scalar && (has_clauses || over.is_some()),
            ),
            (
                "DISTINCT or FILTER on a window function",
                is_window && over.is_some() && (picks_rows || is_ordered),
            ),
        ])
    }
}

fn check_alias(alias: Option<&TableAlias>) -> Flow {
    let Some(TableAlias {
        explicit: _,
        name: _,
        columns,
        at,
    }) = alias
    else {
        return ControlFlow::Continue(());
    };
    refuse([
        (
            "types in an alias's list of columns",
            columns.iter().any(|column| column.data_type.is_some()),
        ),
        ("AT after an alias", at.is_some()),
    ])
}

fn check_joins(tables: &TableWithJoins) -> Flow {
    refuse([("GLOBAL JOIN", tables.joins.iter().any(|join| join.global))])
}

fn has_into(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(select) => select.into.is_some(),
        SetExpr::SetOperation { left, right, .. } => has_into(left) || has_into(right),
        _ => false,
    }
}
