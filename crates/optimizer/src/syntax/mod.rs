//! Corrects a statement before DataFusion plans it, and refuses what DataFusion would ignore.

mod arrays;
mod clauses;
mod literals;
mod names;
mod planners;
mod precedence;
mod refusals;
mod using;
mod windows;

use std::ops::ControlFlow;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, Query, Select, VisitMut, VisitorMut};

use self::names::flow;
pub(crate) use self::planners::{MixedTimes, Sampling};

/// The zone of `TIMESTAMPTZ` in a session that has set none.
pub(crate) const UTC: &str = "+00:00";

/// The statement's logical plan. The state's catalog must answer without waiting.
pub async fn plan_statement(
    state: &mut SessionState,
    mut statement: Statement,
) -> Result<LogicalPlan> {
    // DataFusion takes `TIMESTAMPTZ` for `TIMESTAMP` unless the session has a zone. Its functions
    // are left without one, as they have always been.
    let zone = state.config_options().execution.time_zone.clone();
    state
        .config_mut()
        .options_mut()
        .execution
        .time_zone
        .get_or_insert_with(|| UTC.to_owned());
    let plan = match correct(&mut statement, state) {
        Ok(()) => state.statement_to_plan(statement).await,
        Err(error) => Err(error),
    };
    state.config_mut().options_mut().execution.time_zone = zone;
    plan
}

fn correct(statement: &mut Statement, state: &SessionState) -> Result<()> {
    let statement: &mut ast::Statement = match statement {
        Statement::Explain(explain) => return correct(&mut explain.statement, state),
        Statement::Statement(statement) => statement,
        _ => return Ok(()),
    };
    statement
        .visit(&mut Corrections)
        .break_value()
        .map_or(Ok(()), Err)?;
    refusals::check(statement, state)?;
    using::resolve(statement, state)
}

struct Corrections;

impl VisitorMut for Corrections {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        flow(clauses::recursive_queries(query).and_then(|()| windows::in_order_by(query)))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        select.selection.iter_mut().for_each(arrays::in_condition);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        clauses::select(select);
        flow(windows::in_select(select))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<DataFusionError> {
        literals::retype(expression);
        precedence::regroup(expression);
        arrays::any_as_all(expression);
        ControlFlow::Continue(())
    }
}
