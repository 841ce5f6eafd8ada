//! Guesses the share of rows that a filter keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, LikeExpr, Literal,
};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};

use crate::cardinality::{Estimate, number};
use crate::plan::column_index;

type Expression = Arc<dyn PhysicalExpr>;

/// What a pattern is taken to match, and what passes a test of which nothing is known.
const PATTERN: f64 = 0.05;
const UNKNOWN: f64 = 0.4;

pub(crate) fn selectivity(predicate: &Expression, input: &Estimate) -> f64 {
    // Two bounds on one column are not independent.
    let mut ranges = BTreeMap::new();
    let mut share = 1.0;
    for test in split_conjunction(predicate) {
        match range(test, input) {
            Some((column, from, to)) => {
                let range: &mut (f64, f64) = ranges.entry(column).or_insert((0.0, 1.0));
                *range = (range.0.max(from), range.1.min(to));
            }
            None => share *= other(test, input).unwrap_or(UNKNOWN),
        }
    }
    let width = |(&column, &(from, to)): (&usize, &(f64, f64))| {
        (to - from).max(1.0 / input.columns[column].values)
    };
    share * ranges.iter().map(width).product::<f64>()
}

/// The column that `test` bounds, and the part of its values, from 0 to 1, that passes.
fn range(test: &Expression, input: &Estimate) -> Option<(usize, f64, f64)> {
    let test = test.downcast_ref::<BinaryExpr>()?;
    let column = column_index(test.left())?;
    let bound = number(test.right().downcast_ref::<Literal>()?.value())?;
    let (least, most) = input.columns[column]
        .bounds
        .filter(|(least, most)| least < most)?;
    let position = (bound - least) / (most - least);
    match test.op() {
        Operator::Lt | Operator::LtEq => Some((column, 0.0, position)),
        Operator::Gt | Operator::GtEq => Some((column, position, 1.0)),
        _ => None,
    }
}

fn other(test: &Expression, input: &Estimate) -> Option<f64> {
    let unless = |is_negated: bool, share: f64| {
        Some(if is_negated {
            1.0 - share.min(0.9)
        } else {
            share.min(1.0)
        })
    };
    let one_value = |column: &Expression| Some(1.0 / input.columns[column_index(column)?].values);
    if let Some(list) = test.downcast_ref::<InListExpr>() {
        return unless(list.negated(), list.len() as f64 * one_value(list.expr())?);
    }
    if let Some(like) = test.downcast_ref::<LikeExpr>() {
        return unless(like.negated(), PATTERN);
    }
    if test.is::<IsNotNullExpr>() {
        return Some(1.0);
    }
    let test = test.downcast_ref::<BinaryExpr>()?;
    match test.op() {
        Operator::Or => unless(
            false,
            selectivity(test.left(), input) + selectivity(test.right(), input),
        ),
        Operator::Eq | Operator::NotEq if test.right().is::<Literal>() => {
            unless(*test.op() == Operator::NotEq, one_value(test.left())?)
        }
        _ => None,
    }
}
