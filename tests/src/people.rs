//! The small table that the command line's tests query.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Decimal128Array, Int64Array, RecordBatch, StringArray};

use crate::folder::Folder;

/// Four people, with an `id`, a `name`, a `region`, a `salary` and the day that they were `hired`.
pub fn batch() -> RecordBatch {
    let salaries = Decimal128Array::from(vec![
        Some(5_000_050),
        Some(6_100_000),
        Some(4_200_025),
        None,
    ]);
    let columns: [(_, ArrayRef); 5] = [
        ("id", Arc::new(Int64Array::from(vec![1, 2, 3, 4]))),
        (
            "name",
            Arc::new(StringArray::from(vec![
                "Ada",
                "O'Brien",
                "Zoë, \"Z\"",
                "Lin",
            ])),
        ),
        (
            "region",
            Arc::new(StringArray::from(vec!["north", "north", "south", "south"])),
        ),
        (
            "salary",
            Arc::new(salaries.with_precision_and_scale(12, 2).unwrap()),
        ),
        (
            "hired",
            Arc::new(Date32Array::from(vec![18_262, 18_628, 18_993, 19_358])),
        ),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// A simulated owner's folder, in which they are published as `people`.
pub fn folder() -> Folder {
    let folder = Folder::simulated();
    folder.publish("people", &[batch()]);
    folder
}
