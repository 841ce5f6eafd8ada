//! `ASOF JOIN`, which gives each left row the nearest right row in time, for the cost of a sort.
//!
//! ```text
//! a ASOF JOIN b ON a.k = b.k AND a.t >= b.t
//! ```
//!
//! The rows of `a` and the times of `b` are put in one order for each key. A running `max` of `b`'s
//! times is then the nearest for each row of `a`, and what is left is a join on equal values.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, JoinType, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprFunctionExt, ExprSchemable, Join, LogicalPlan, Operator, Union, Window,
    WindowFrame, binary_expr, ident, lit,
};

use crate::functions::Extreme;
use crate::library::{AS_OF, Marker};
use crate::logical::{any_part, columns, filtered, join, map_nodes, project, project_as};

const IS_LEFT: &str = "$is_left";
const RIGHT_TIME: &str = "$right_time";
const NEAREST: &str = "$nearest";
const NUMBER: &str = "$number";

pub(crate) fn plan_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    map_nodes(plan, |mut node| {
        if let LogicalPlan::Join(join) = &mut node
            && let Some(condition) = join
                .filter
                .as_mut()
                .and_then(|it| Marker::inside(it, AS_OF))
        {
            let condition = std::mem::take(condition);
            return nearest(join, condition);
        }
        Ok(node)
    })
}

/// The keys, and then the comparison of times. Each has the left table's side on its left.
fn comparisons(join: &Join, condition: Expr) -> Result<Vec<BinaryExpr>> {
    use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq};
    let is_of = |operand: &Expr, side: &DFSchema| {
        let is_foreign = |part: &Expr| {
            matches!(
                part,
                Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_)
            ) || part.try_as_col().is_some_and(|it| !side.has_column(it))
        };
        operand.any_column_refs() && !any_part(operand, is_foreign) && !operand.is_volatile()
    };
    let [left, right] = [&join.left, &join.right].map(|it| it.schema());
    let mut tests = Vec::new();
    for test in split_conjunction_owned(condition) {
        let test = match test {
            Expr::BinaryExpr(it) if is_of(&it.left, left) && is_of(&it.right, right) => it,
            Expr::BinaryExpr(it)
                if is_of(&it.left, right)
                    && is_of(&it.right, left)
                    && let Some(op) = it.op.swap() =>
            {
                BinaryExpr::new(it.right, op, it.left)
            }
            _ => return plan_err!("each condition of an ASOF JOIN must compare its two tables"),
        };
        let types = [test.left.get_type(left)?, test.right.get_type(right)?];
        let is_interval = |kind: &DataType| matches!(kind, DataType::Interval(_));
        if types[0].is_string() != types[1].is_string() || types.iter().any(is_interval) {
            return plan_err!("an ASOF JOIN cannot compare {} with {}", types[0], types[1]);
        }
        tests.push(test);
    }
    let is_key = |test: &BinaryExpr| matches!(test.op, Eq | IsNotDistinctFrom);
    tests.sort_by_key(|test| !is_key(test));
    match tests.split_last() {
        Some((order, keys))
            if matches!(order.op, Gt | GtEq | Lt | LtEq) && keys.iter().all(is_key) =>
        {
            Ok(tests)
        }
        _ => plan_err!("an ASOF JOIN needs one <, <=, > or >=, and beside that only equalities"),
    }
}

fn nearest(node: &Join, condition: Expr) -> Result<LogicalPlan> {
    let tests = comparisons(node, condition)?;
    let (left, right) = (&*node.left, &*node.right);
    let width = left.schema().fields().len();
    let time = tests.len() - 1;
    let operand = |index: usize| format!("$operand{index}");
    let carried = |index: usize| format!("$column{index}");
    let null = |kind: &DataType| ScalarValue::try_from(kind).map(lit);

    let right_time = &tests[time].right;
    let mut left_row = vec![lit(true), null(&right_time.get_type(right.schema())?)?];
    let mut right_row = vec![lit(false), (**right_time).clone()];
    let mut names = vec![IS_LEFT.to_owned(), RIGHT_TIME.to_owned()];
    for (index, test) in tests.iter().enumerate() {
        left_row.push((*test.left).clone());
        right_row.push((*test.right).clone());
        names.push(operand(index));
    }
    for (index, column) in columns(left.schema()).into_iter().enumerate() {
        left_row.push(column);
        right_row.push(null(left.schema().field(index).data_type())?);
        names.push(carried(index));
    }
    let named = |side: &LogicalPlan, row: Vec<Expr>| {
        let row = row
            .into_iter()
            .zip(&names)
            .map(|(value, name)| value.alias(name));
        project(side.clone(), row).map(Arc::new)
    };
    let both =
        Union::try_new_with_loose_types(vec![named(left, left_row)?, named(right, right_row)?])?;

    // Null times come first, where no right row has been passed. At a tie, `>=` passes it.
    let looks_back = matches!(tests[time].op, Operator::Gt | Operator::GtEq);
    let takes_ties = matches!(tests[time].op, Operator::GtEq | Operator::LtEq);
    let extreme = if looks_back {
        Extreme::max()
    } else {
        Extreme::min()
    };
    let running = Expr::from(WindowFunction::new(extreme, vec![ident(RIGHT_TIME)]))
        .partition_by((0..time).map(operand).map(ident).collect())
        .order_by(vec![
            ident(operand(time)).sort(looks_back, true),
            ident(IS_LEFT).sort(takes_ties, true),
        ])
        .window_frame(WindowFrame::new(Some(true)))
        .build()?;
    let rows = with_window(LogicalPlan::Union(both), running.alias(NEAREST))?;
    let rows = filtered(rows, vec![ident(IS_LEFT)])?;

    // Of right rows with one key and one time, any one is the nearest.
    let keys = tests.iter().map(|test| (*test.right).clone());
    let numbered = with_window(
        right.clone(),
        row_number()
            .partition_by(keys.collect())
            .build()?
            .alias(NUMBER),
    )?;
    let firsts = filtered(numbered, vec![ident(NUMBER).eq(lit(1_u64))])?;

    let equal = |(index, test): (usize, &BinaryExpr)| match index == time {
        true => ident(NEAREST).eq((*test.right).clone()),
        false => binary_expr(ident(operand(index)), test.op, (*test.right).clone()),
    };
    let kind = if node.join_type == JoinType::Left {
        JoinType::Left
    } else {
        JoinType::Inner
    };
    let joined = join(
        rows,
        kind,
        firsts,
        tests.iter().enumerate().map(equal).collect(),
    )?;
    let outputs = (0..width)
        .map(carried)
        .map(ident)
        .chain(columns(right.schema()));
    project_as(joined, outputs.collect(), &node.schema)
}

fn with_window(input: LogicalPlan, call: Expr) -> Result<LogicalPlan> {
    Window::try_new(vec![call], input.into()).map(LogicalPlan::Window)
}
