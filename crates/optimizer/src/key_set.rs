//! A join's integer keys, as one bit for each integer between the least and the greatest. That is
//! smaller than the join's own table, and a scan can test packed numbers against it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};

type Expression = Arc<dyn PhysicalExpr>;

/// The most integers that a set covers.
const WIDEST: u64 = 1 << 22;

/// How many integers are put to the filter at once. They fill whole words.
const STEP: usize = 8192;

/// The integers that a join's filter passes.
#[derive(Debug)]
pub struct KeySet {
    least: i64,
    /// The last word is zero, and stands for all integers outside the bounds.
    words: Vec<u64>,
}

/// Makes a set by putting each integer to the filter, once it has had about as many rows to test.
#[derive(Debug, Default)]
pub(crate) struct LazyKeySet {
    rows: AtomicUsize,
    /// With the state of the filter that it was made from.
    made: OnceLock<(u64, KeySet)>,
}

impl KeySet {
    /// Whether the filter passes this key.
    #[inline]
    pub fn contains(&self, key: i64) -> bool {
        let index = key.wrapping_sub(self.least) as usize;
        let last = self.words.len().wrapping_sub(1);
        self.words[last.min(index / 64)] >> (index % 64) & 1 == 1
    }

    fn of(filter: &Expression, kind: &DataType, least: i64, most: i64) -> Result<Self> {
        let column = Arc::new(Column::new("key", 0));
        let filter = filter.clone().with_new_children(vec![column])?;
        let mut words = Vec::new();
        for first in (least..=most).step_by(STEP) {
            let last = most.min(first.saturating_add(STEP as i64 - 1));
            let keys = cast(&Int64Array::from_iter_values(first..=last), kind)?;
            let batch = RecordBatch::try_from_iter([("key", keys)])?;
            let passed = filter.evaluate(&batch)?.into_array(batch.num_rows())?;
            let passed = as_boolean_array(&passed)?.values().bit_chunks();
            words.extend(passed.iter_padded().take(batch.num_rows().div_ceil(64)));
        }
        words.push(0);
        Ok(Self { least, words })
    }
}

impl LazyKeySet {
    pub(crate) fn is_made(&self) -> bool {
        self.made.get().is_some()
    }

    pub(crate) fn get(&self, filter: &Expression, rows: usize) -> Result<Option<&KeySet>> {
        let generation = filter.snapshot_generation();
        if !self.is_made()
            && let Some((kind, least, most)) = bounds(filter)?
        {
            // Just one thread passes the mark, and the others go on without the set meanwhile.
            let before = self.rows.fetch_add(rows, Relaxed);
            let mark = most.abs_diff(least) as usize / 2;
            if (before..before + rows).contains(&mark) {
                let set = KeySet::of(filter, &kind, least, most)?;
                self.made.get_or_init(|| (generation, set));
            }
        }
        let made = self.made.get().filter(|made| made.0 == generation);
        Ok(made.map(|made| &made.1))
    }
}

/// The type and the bounds of a filter's one key, if it is an integer and they are near enough.
fn bounds(filter: &Expression) -> Result<Option<(DataType, i64, i64)>> {
    let Some(current) = filter.snapshot()?.filter(|_| filter.children().len() == 1) else {
        return Ok(None);
    };
    let bound = |operator| {
        split_conjunction(&current).into_iter().find_map(|test| {
            let test = test.downcast_ref::<BinaryExpr>()?;
            let value = test.right().downcast_ref::<Literal>()?.value();
            let integer = match *value {
                ScalarValue::Int32(value) | ScalarValue::Date32(value) => value.map(i64::from),
                ScalarValue::Int64(value) => value,
                _ => None,
            };
            Some((value.data_type(), integer?)).filter(|_| *test.op() == operator)
        })
    };
    let both = bound(Operator::GtEq).zip(bound(Operator::LtEq));
    let both = both.map(|((kind, least), (_, most))| (kind, least, most));
    Ok(both.filter(|&(_, least, most)| most.abs_diff(least) < WIDEST))
}
