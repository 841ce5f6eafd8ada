//! Finds the partitions of sorted rows, the peers within them, and each row's frame.

use std::cell::OnceCell;
use std::iter::repeat_n;
use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{SortOptions, cast, partition};
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::WindowExpr;

/// Some rows, which are whole partitions.
pub(super) struct Partitions {
    pub(super) ranges: Vec<Range<usize>>,
    /// The keys of the partitions, and then those of the order.
    keys: Vec<ArrayRef>,
    peers: OnceCell<Vec<Range<usize>>>,
    rows: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    start: Bound,
    end: Bound,
}

/// An offset is negative if it precedes.
#[derive(Clone, Copy)]
enum Bound {
    Partition,
    Peers,
    Rows(i64),
    /// Of the order's one key, which is an integer.
    Value(i64, SortOptions),
}

/// Each row's frame. Neither end ever moves back, and no frame ends before it starts.
pub(super) struct Frames {
    starts: Vec<u32>,
    ends: Vec<u32>,
}

impl Frame {
    pub(super) fn of(call: &dyn WindowExpr, input: &Schema) -> Option<Self> {
        let frame = call.get_window_frame();
        let offset = |distance: &ScalarValue, sign: i64| {
            let ScalarValue::Int64(Some(whole @ 0..)) = distance.cast_to(&DataType::Int64).ok()?
            else {
                return None;
            };
            match (frame.units, call.order_by()) {
                _ if !distance.data_type().is_integer() => None,
                (WindowFrameUnits::Rows, _) => Some(Bound::Rows(sign * whole)),
                (WindowFrameUnits::Range, [key]) => {
                    let is_integer = key.expr.data_type(input).ok()?.is_signed_integer();
                    is_integer.then_some(Bound::Value(sign * whole, key.options))
                }
                _ => None,
            }
        };
        let bound = |bound: &WindowFrameBound| match bound {
            _ if bound.is_unbounded() => Some(Bound::Partition),
            WindowFrameBound::Preceding(distance) => offset(distance, -1),
            WindowFrameBound::Following(distance) => offset(distance, 1),
            _ if frame.units == WindowFrameUnits::Rows => Some(Bound::Rows(0)),
            _ => Some(Bound::Peers),
        };
        Some(Self {
            start: bound(&frame.start_bound)?,
            end: bound(&frame.end_bound)?,
        })
    }
}

impl Frames {
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        let both = self.starts.iter().zip(&self.ends);
        both.map(|(&start, &end)| start as usize..end.max(start) as usize)
    }
}

impl Partitions {
    pub(super) fn new(call: &dyn WindowExpr, rows: &RecordBatch) -> Result<Self> {
        let mut keys = evaluate_expressions_to_arrays(call.partition_by(), rows)?;
        let ranges = runs(&keys, rows.num_rows())?;
        let order = call.order_by().iter().map(|key| &key.expr);
        keys.extend(evaluate_expressions_to_arrays(order, rows)?);
        Ok(Self {
            ranges,
            keys,
            peers: OnceCell::new(),
            rows: rows.num_rows(),
        })
    }

    /// The runs of rows that have one partition, and tie in its order.
    pub(super) fn peers(&self) -> Result<&[Range<usize>]> {
        if let Some(peers) = self.peers.get() {
            return Ok(peers);
        }
        let peers = runs(&self.keys, self.rows)?;
        Ok(self.peers.get_or_init(|| peers))
    }

    pub(super) fn frames(&self, frame: Frame) -> Result<Frames> {
        Ok(Frames {
            starts: self.edges(frame.start, false)?,
            ends: self.edges(frame.end, true)?,
        })
    }

    /// For each row the first of its frame or, if `is_end`, the first after it.
    fn edges(&self, bound: Bound, is_end: bool) -> Result<Vec<u32>> {
        let mut edges = Vec::with_capacity(self.rows);
        let mut of_runs = |runs: &[Range<usize>]| {
            for run in runs {
                let edge = if is_end { run.end } else { run.start };
                edges.extend(repeat_n(edge as u32, run.len()));
            }
        };
        match bound {
            Bound::Partition => of_runs(&self.ranges),
            Bound::Peers => of_runs(self.peers()?),
            Bound::Rows(offset) => {
                let offset = offset.saturating_add(is_end.into());
                for rows in &self.ranges {
                    let (start, end) = (rows.start as i64, rows.end as i64);
                    let edge = |row: i64| row.saturating_add(offset).clamp(start, end) as u32;
                    edges.extend((start..end).map(edge));
                }
            }
            Bound::Value(offset, options) => {
                let key = cast(&self.keys[self.keys.len() - 1], &DataType::Int64)?;
                let key = key.as_primitive::<Int64Type>();
                // Places rise with the rows, and no offset leads to or from a null's.
                let place = |row: usize, offset: i64| match key.is_valid(row) {
                    true if options.descending => i128::from(offset) - i128::from(key.value(row)),
                    true => i128::from(offset) + i128::from(key.value(row)),
                    false if options.nulls_first => i128::MIN / 2,
                    false => i128::MAX / 2,
                };
                for rows in &self.ranges {
                    let mut edge = rows.start;
                    for row in rows.clone() {
                        let wanted = place(row, offset) + i128::from(is_end);
                        while edge < rows.end && place(edge, 0) < wanted {
                            edge += 1;
                        }
                        edges.push(edge as u32);
                    }
                }
            }
        }
        Ok(edges)
    }
}

fn runs(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(match keys {
        [] => std::iter::once(0..rows).collect(),
        _ => partition(keys)?.ranges(),
    })
}
