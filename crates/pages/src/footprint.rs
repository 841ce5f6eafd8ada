use std::collections::HashSet;

use arrow::array::{Array, ArrayData, RecordBatch};

/// Measures arrays that share buffers, counting each buffer once. The arrays must outlive it.
#[derive(Default)]
pub struct Footprint(HashSet<usize>);

impl Footprint {
    /// The bytes that `array` keeps alive, beyond those of the arrays added before it.
    pub fn add(&mut self, array: &dyn Array) -> usize {
        self.add_data(&array.to_data())
    }

    /// The same, for all of a batch's columns.
    pub fn add_batch(&mut self, batch: &RecordBatch) -> usize {
        batch.columns().iter().map(|column| self.add(column)).sum()
    }

    fn add_data(&mut self, data: &ArrayData) -> usize {
        let buffers = data
            .buffers()
            .iter()
            .chain(data.nulls().map(|nulls| nulls.buffer()));
        let new = buffers.filter(|buffer| self.0.insert(buffer.data_ptr().as_ptr() as usize));
        let own: usize = new.map(|buffer| buffer.capacity().max(buffer.len())).sum();
        let children: usize = data
            .child_data()
            .iter()
            .map(|child| self.add_data(child))
            .sum();
        size_of::<ArrayData>() + own + children
    }
}
