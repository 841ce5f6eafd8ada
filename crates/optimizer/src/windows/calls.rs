//! The window functions that are computed for many rows at once.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::WindowUDFExpr;

use super::frames::{Frame, Partitions};
use super::sliding::{self, Aggregate};
use crate::cancellation;
use crate::functions::{Extreme, Framed, Sum};
use crate::views::compact_column;

pub(super) struct Call {
    pub(super) expression: Arc<dyn WindowExpr>,
    function: Function,
}

#[derive(Clone, Copy)]
enum Function {
    RowNumber,
    Rank,
    DenseRank,
    /// `lag` or `lead`, which DataFusion computes well for one whole partition.
    Shift,
    Aggregate(sliding::Kernel, Frame),
}

impl Call {
    pub(super) fn of(expression: &Arc<dyn WindowExpr>, input: &Schema) -> Option<Self> {
        let function = match expression.as_any().downcast_ref() {
            Some(standard) => of_standard(standard)?,
            None => of_aggregate(&**expression, input)?,
        };
        Some(Self {
            expression: expression.clone(),
            function,
        })
    }

    pub(super) fn evaluate(&self, rows: &RecordBatch, partitions: &Partitions) -> Result<ArrayRef> {
        cancellation::check()?;
        match self.function {
            Function::RowNumber => {
                let mut numbers = Vec::with_capacity(rows.num_rows());
                for range in &partitions.ranges {
                    numbers.extend(1..=range.len() as u64);
                }
                Ok(Arc::new(UInt64Array::from(numbers)))
            }
            Function::Rank => ranks(partitions, |before, _| before),
            Function::DenseRank => ranks(partitions, |_, runs| runs),
            Function::Shift => {
                // Each result would list the buffers of all the rows' text.
                let of_one = |range: &Range<usize>| {
                    let shifted = self
                        .expression
                        .evaluate(&rows.slice(range.start, range.len()));
                    shifted.map(|it| compact_column(&it))
                };
                let results = partitions.ranges.iter().map(of_one);
                let results = results.collect::<Result<Vec<_>>>()?;
                Ok(concat(
                    &results
                        .iter()
                        .map(|it| it as &dyn Array)
                        .collect::<Vec<_>>(),
                )?)
            }
            Function::Aggregate(kernel, frame) => {
                let arguments = self.expression.evaluate_args(rows)?;
                let field = self.expression.field()?;
                kernel(&arguments[0], &partitions.frames(frame)?, field.data_type())
            }
        }
    }
}

fn of_standard(call: &StandardWindowExpr) -> Option<Function> {
    let function = call.get_standard_func_expr().as_any();
    let function = function.downcast_ref::<WindowUDFExpr>()?.fun();
    let known = [
        (row_number_udwf(), Function::RowNumber),
        (rank_udwf(), Function::Rank),
        (dense_rank_udwf(), Function::DenseRank),
        (lag_udwf(), Function::Shift),
        (lead_udwf(), Function::Shift),
    ];
    let (_, ours) = known.into_iter().find(|(it, _)| it == function)?;
    Some(ours)
}

fn of_aggregate(call: &dyn WindowExpr, input: &Schema) -> Option<Function> {
    let any = call.as_any();
    let function = match any.downcast_ref::<PlainAggregateWindowExpr>() {
        Some(plain) => plain.get_aggregate_expr(),
        None => any
            .downcast_ref::<SlidingAggregateWindowExpr>()?
            .get_aggregate_expr(),
    };
    let known = [
        (count_udaf(), Aggregate::Count),
        (Sum::udaf(), Aggregate::Sum),
        (Extreme::min(), Aggregate::Min),
        (Extreme::max(), Aggregate::Max),
    ];
    let called = Framed::of(Arc::new(function.fun().clone()));
    let (_, aggregate) = known
        .into_iter()
        .find(|(it, _)| Framed::of(it.clone()) == called)?;
    let [argument] = &call.expressions()[..] else {
        return None;
    };
    let kernel = sliding::kernel(aggregate, &argument.data_type(input).ok()?)?;
    // DataFusion shows a call's `FILTER` in no other way. Should the text change, no call is taken.
    let takes_all = !function.is_distinct() && format!("{call:?}").ends_with(", filter: None }");
    Some(Function::Aggregate(kernel, Frame::of(call, input)?)).filter(|_| takes_all)
}

/// `rank` gets how many rows of the partition, and how many runs of peers, come before a run.
fn ranks(partitions: &Partitions, rank: fn(usize, usize) -> usize) -> Result<ArrayRef> {
    let mut peers = partitions.peers()?.iter().peekable();
    let mut ranks = Vec::new();
    for range in &partitions.ranges {
        let own = std::iter::from_fn(|| peers.next_if(|run| run.start < range.end));
        for (runs, run) in own.enumerate() {
            let rank = rank(run.start - range.start, runs) as u64 + 1;
            ranks.extend(repeat_n(rank, run.len()));
        }
    }
    Ok(Arc::new(UInt64Array::from(ranks)))
}
