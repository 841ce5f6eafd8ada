//! Gives every comment one length, with more of the text that TPC-H makes them from.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch, StringViewArray};
use rand::Rng;
use tpchgen::text::TextPool;

pub(super) fn widen(batch: &RecordBatch, width: u16, random: &mut impl Rng) -> Result<RecordBatch> {
    let pool = TextPool::get_or_init_default();
    let width = usize::from(width);
    let mut columns = batch.columns().to_vec();
    for (field, column) in batch.schema_ref().fields().iter().zip(&mut columns) {
        if field.name().ends_with("_comment") {
            let wide = column.as_string_view().iter().flatten().map(|comment| {
                // The text is ASCII.
                let kept = &comment[..comment.len().min(width)];
                let start = random.random_range(0..pool.size() - width as i32);
                let more = (width - kept.len()) as i32;
                [kept, pool.text(start, start + more)].concat()
            });
            *column = Arc::new(StringViewArray::from_iter_values(wide));
        }
    }
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}
