//! An `ASOF JOIN`, as a join whose condition is marked for the pass that plans it.

use std::ops::ControlFlow;

use datafusion::common::not_impl_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, JoinConstraint, JoinOperator, Select, Statement, TableFactor,
    TableWithJoins, Value, VisitMut, VisitorMut,
};

use super::names::{binary, call, finish, flow, take};
use super::parser::INNER;
use crate::library::AS_OF;

struct Marking;

/// Takes a statement that has no `USING` left.
pub(super) fn mark(statement: &mut Statement) -> Result<()> {
    finish(statement.visit(&mut Marking))
}

impl VisitorMut for Marking {
    type Break = DataFusionError;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        flow(select.from.iter_mut().try_for_each(in_joins))
    }

    fn post_visit_table_factor(
        &mut self,
        factor: &mut TableFactor,
    ) -> ControlFlow<DataFusionError> {
        match factor {
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => flow(in_joins(table_with_joins)),
            _ => ControlFlow::Continue(()),
        }
    }
}

fn in_joins(tables: &mut TableWithJoins) -> Result<()> {
    for join in &mut tables.joins {
        let JoinOperator::AsOf {
            match_condition,
            constraint,
        } = &mut join.join_operator
        else {
            continue;
        };
        let (is_inner, condition) = match (take(match_condition), constraint) {
            (Expr::Value(kind), JoinConstraint::On(condition)) => (
                kind.value == Value::Placeholder(INNER.into()),
                take(condition),
            ),
            // With `MATCH_CONDITION`, every left row is kept.
            (order, JoinConstraint::On(keys)) => {
                (false, binary(order, BinaryOperator::And, take(keys)))
            }
            (order, JoinConstraint::None) => (false, order),
            _ => return not_impl_err!("this ASOF JOIN"),
        };
        let on = JoinConstraint::On(call(AS_OF, vec![condition]));
        join.join_operator = if is_inner {
            JoinOperator::Inner(on)
        } else {
            JoinOperator::Left(on)
        };
    }
    Ok(())
}
