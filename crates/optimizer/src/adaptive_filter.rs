//! A filter that a join or a top-k makes of its input as it runs. It is only an optimization, and so
//! may stand aside while it drops few rows.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use crate::key_set::{KeySet, LazyKeySet};

/// After a batch of which the filter kept over half, some pass untested: twice as many each time,
/// up to this.
const LONGEST_PAUSE: usize = 31;

/// How many times as long the join's own table takes to test a row as a [`KeySet`] does.
const TABLE_COST: usize = 8;

/// The step that makes a filter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Maker {
    Join,
    TopK,
}

/// Passes the rows that a join may match, or that a top-k may keep.
#[derive(Debug)]
pub struct AdaptiveFilter {
    filter: Arc<dyn PhysicalExpr>,
    maker: Maker,
    key_set: LazyKeySet,
    may_pause: bool,
    /// The length of the last pause, and the batches that are left of it.
    pause: AtomicUsize,
    paused_batches: AtomicUsize,
    /// Of each thousand rows of the last batch that it tested.
    kept: AtomicUsize,
}

impl AdaptiveFilter {
    pub(crate) fn new(filter: Arc<dyn PhysicalExpr>, maker: Maker, may_pause: bool) -> Self {
        Self {
            filter,
            maker,
            key_set: LazyKeySet::default(),
            may_pause,
            pause: AtomicUsize::default(),
            paused_batches: AtomicUsize::default(),
            kept: AtomicUsize::default(),
        }
    }

    /// Whether it grows stricter with the rows that it has passed, which should then not wait.
    pub fn learns_from_its_rows(&self) -> bool {
        self.maker == Maker::TopK
    }

    /// What its maker knows of the keys by now.
    pub fn keys(&self) -> &Arc<dyn PhysicalExpr> {
        &self.filter
    }

    /// What a caller may test the next `rows` rows with, in place of evaluating the filter. It then
    /// asks [`Self::stands_aside`] before each batch, and [`Self::is_worthwhile`] after it.
    pub fn key_set(&self, rows: usize) -> Result<Option<&KeySet>> {
        self.key_set.get(&self.filter, rows)
    }

    /// Whether the next batch passes untested.
    pub fn stands_aside(&self) -> bool {
        let one_less = |batches: usize| batches.checked_sub(1);
        self.paused_batches
            .try_update(Relaxed, Relaxed, one_less)
            .is_ok()
    }

    /// Whether to drop a batch's other rows, when `kept` of its `rows` pass.
    pub fn is_worthwhile(&self, kept: usize, rows: usize) -> bool {
        self.kept.store(1000 * kept / rows.max(1), Relaxed);
        let pause = match self.may_pause && 2 * kept > rows {
            true => LONGEST_PAUSE.min(2 * self.pause.load(Relaxed) + 1),
            false => 0,
        };
        self.pause.store(pause, Relaxed);
        self.paused_batches.store(pause, Relaxed);
        pause == 0
    }

    /// About what it has lately taken to drop a row. The filter with the least should run first.
    pub fn cost(&self) -> usize {
        let of_test = if self.key_set.is_made() {
            1
        } else {
            TABLE_COST
        };
        1_000_000 * of_test / (1001 - self.kept.load(Relaxed))
    }
}

impl PhysicalExpr for AdaptiveFilter {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        if !self.stands_aside() {
            // Until its join's table is built, the filter is a constant, which says nothing of what
            // it will keep.
            let kept = match self.filter.evaluate(batch)? {
                ColumnarValue::Array(kept) => kept,
                constant => return Ok(constant),
            };
            if self.is_worthwhile(kept.as_boolean().true_count(), batch.num_rows()) {
                return Ok(ColumnarValue::Array(kept));
            }
        }
        Ok(ScalarValue::from(true).into())
    }

    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.filter]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self::new(
            children[0].clone(),
            self.maker,
            self.may_pause,
        )))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for AdaptiveFilter {
    /// Shows the columns, and leaves out the values.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self
            .filter
            .children()
            .iter()
            .map(ToString::to_string)
            .collect();
        let name = match self.maker {
            Maker::Join => "may_join",
            Maker::TopK => "may_rank",
        };
        write!(f, "{name}({})", keys.join(", "))
    }
}

impl PartialEq for AdaptiveFilter {
    fn eq(&self, other: &Self) -> bool {
        self.filter.eq(&other.filter)
    }
}

impl Eq for AdaptiveFilter {}

impl Hash for AdaptiveFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.filter.hash(state);
    }
}
