//! Text and bytes as views, which point into whole pages and keep them alive.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions, make_array,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::ByteViewType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::scalar::copy_array_data;

/// A column that lists more buffers is worth compacting even if it uses all their bytes.
const MOST_BUFFERS: usize = 8;

/// How many buffers the batch's views list, and how many bytes of them they use.
pub(crate) fn extent(batch: &RecordBatch) -> (usize, usize) {
    fn of<T: ByteViewType>(views: &GenericByteViewArray<T>) -> (usize, usize) {
        (views.data_buffers().len(), views.total_buffer_bytes_used())
    }
    let column = |column: &ArrayRef| {
        column
            .as_string_view_opt()
            .map(of)
            .or(column.as_binary_view_opt().map(of))
    };
    batch
        .columns()
        .iter()
        .filter_map(column)
        .fold((0, 0), |sum, column| (sum.0 + column.0, sum.1 + column.1))
}

/// The same values, with any text in a few buffers that hold nothing else.
pub(crate) fn compact_column(column: &ArrayRef) -> ArrayRef {
    fn views<T: ByteViewType>(views: &GenericByteViewArray<T>) -> Option<ArrayRef> {
        let buffers = views.data_buffers();
        let used = views.total_buffer_bytes_used();
        let is_loose =
            buffers.len() > MOST_BUFFERS || buffers.iter().map(Buffer::len).sum::<usize>() > used;
        is_loose.then(|| Arc::new(views.gc()) as _)
    }
    let compacted = column
        .as_string_view_opt()
        .and_then(views)
        .or_else(|| views(column.as_binary_view_opt()?));
    compacted.unwrap_or_else(|| column.slice(0, column.len()))
}

/// The values of a slice, in buffers that hold nothing else.
pub(crate) fn detach(slice: &ArrayRef) -> ArrayRef {
    make_array(copy_array_data(&compact_column(slice).to_data()))
}

/// The same rows, with each column's text in a few buffers that hold nothing else.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(
        batch.schema(),
        batch.columns().iter().map(compact_column).collect(),
        &options,
    )
}
