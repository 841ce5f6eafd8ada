//! A filter that is only an optimization, and so may stand aside while it drops few rows.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

/// How many batches pass untested after one of which the filter kept over half.
const PAUSE_BATCHES: u32 = 31;

#[derive(Debug)]
pub(crate) struct AdaptiveFilter {
    pub(crate) filter: Arc<dyn PhysicalExpr>,
    may_pause: bool,
    paused_batches: AtomicU32,
}

impl AdaptiveFilter {
    pub(crate) fn new(filter: Arc<dyn PhysicalExpr>, may_pause: bool) -> Self {
        Self {
            filter,
            may_pause,
            paused_batches: AtomicU32::new(0),
        }
    }
}

impl PhysicalExpr for AdaptiveFilter {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        if self
            .paused_batches
            .try_update(Relaxed, Relaxed, |batches| batches.checked_sub(1))
            .is_err()
        {
            // Until its join's table is built, the filter is a constant, which says nothing of what
            // it will keep.
            let kept = match self.filter.evaluate(batch)? {
                ColumnarValue::Array(kept) => kept,
                constant => return Ok(constant),
            };
            if !self.may_pause || 2 * kept.as_boolean().true_count() <= batch.num_rows() {
                return Ok(ColumnarValue::Array(kept));
            }
            self.paused_batches.store(PAUSE_BATCHES, Relaxed);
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
        Ok(Arc::new(Self::new(children[0].clone(), self.may_pause)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for AdaptiveFilter {
    /// Shows the columns, and leaves out the other table's keys.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self
            .filter
            .children()
            .iter()
            .map(ToString::to_string)
            .collect();
        write!(f, "may_join({})", keys.join(", "))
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
