//! How wide a query's rows turn out to be, so that a second attempt can size its batches by bytes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};

use crate::views;

/// A smaller batch says little of the others. It may be one total.
const FEWEST_ROWS: usize = 64;

/// If a query's settings have this extension, each operator's first sizeable batch is measured.
#[derive(Debug, Default)]
pub struct WidestRow(AtomicUsize);

impl WidestRow {
    /// The most bytes that a row of a measured batch had on average.
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Returns whether the batch was large enough to measure.
    pub(crate) fn sample(&self, batch: &RecordBatch) -> bool {
        if batch.num_rows() < FEWEST_ROWS {
            return false;
        }
        let own_bytes = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0);
        let (_, behind_views) = views::extent(batch);
        let bytes = behind_views + batch.columns().iter().map(own_bytes).sum::<usize>();
        self.0.fetch_max(bytes / batch.num_rows(), Relaxed);
        true
    }
}
