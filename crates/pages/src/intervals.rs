//! Intervals that have months. `publish` stores them as bytes, since the `parquet` crate cannot.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit};

/// The intervals in `stored`, if `wanted` is their type and it has the bytes of Parquet's INTERVAL.
pub fn stored_intervals(stored: &dyn Array, wanted: &DataType) -> Option<ArrayRef> {
    let is_wanted = *wanted == DataType::Interval(IntervalUnit::MonthDayNano);
    let stored = stored
        .as_fixed_size_binary_opt()
        .filter(|stored| is_wanted && stored.value_length() == 12)?;
    let interval = |bytes: &[u8]| {
        let [months, days, milliseconds] = bytes.as_chunks().0.try_into().ok()?;
        let nanoseconds = i64::from(u32::from_le_bytes(milliseconds)) * 1_000_000;
        Some(IntervalMonthDayNano::new(
            i32::from_le_bytes(months),
            i32::from_le_bytes(days),
            nanoseconds,
        ))
    };
    let intervals: IntervalMonthDayNanoArray =
        stored.iter().map(|bytes| interval(bytes?)).collect();
    Some(Arc::new(intervals))
}
