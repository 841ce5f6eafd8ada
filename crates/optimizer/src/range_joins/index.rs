//! Finds the build rows that may be within both bounds of a probe row, in logarithmic time for
//! each.
//!
//! It may find too many, since a long value is cut short and `<` is taken for `<=`. The join tests
//! every pair with its whole condition.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;

/// `build <= probe` if it is an upper bound, and otherwise `build >= probe`.
#[derive(Debug, Clone)]
pub(super) struct Bound {
    pub(super) build: Arc<dyn PhysicalExpr>,
    pub(super) probe: Arc<dyn PhysicalExpr>,
    pub(super) is_upper: bool,
}

/// A row's two values, in a form in which both bounds are `build <= probe`.
pub(super) type Keys = [u128; 2];

/// The build rows in the order of their first keys, with a segment tree over their second.
pub(super) struct Index {
    rows: Vec<u64>,
    first_keys: Vec<u128>,
    /// Node `n` has the least of nodes `2n` and `2n + 1`. The second half has the keys themselves.
    least_second_keys: Vec<u128>,
}

impl Index {
    /// The most that it takes for each row while it is built.
    pub(super) const ROW_BYTES: usize = 192;

    pub(super) fn new(bounds: &[Bound; 2], build: &RecordBatch) -> Result<Self> {
        let keys = keys(bounds, |bound| &bound.build, build)?.into_iter();
        let mut sorted: Vec<(Keys, u64)> = keys
            .zip(0..)
            .filter_map(|(keys, row)| Some((keys?, row)))
            .collect();
        sorted.sort_unstable_by_key(|([first, _], _)| *first);

        let leaves = sorted.len().next_power_of_two();
        let mut tree = vec![u128::MAX; 2 * leaves];
        for (leaf, ([_, second], _)) in tree[leaves..].iter_mut().zip(&sorted) {
            *leaf = *second;
        }
        for node in (1..leaves).rev() {
            tree[node] = tree[2 * node].min(tree[2 * node + 1]);
        }
        Ok(Self {
            rows: sorted.iter().map(|(_, row)| *row).collect(),
            first_keys: sorted.iter().map(|([first, _], _)| *first).collect(),
            least_second_keys: tree,
        })
    }

    /// Where a search starts: after the last entry that is within the first bound.
    pub(super) fn end(&self, [first, _]: Keys) -> usize {
        self.first_keys.partition_point(|key| *key <= first)
    }

    /// The row of the last entry before `end` that is within the second bound. `end` moves to it.
    pub(super) fn previous(&self, end: &mut usize, [_, second]: Keys) -> Option<u64> {
        let tree = &self.least_second_keys;
        let leaves = tree.len() / 2;
        let mut node = leaves + end.checked_sub(1)?;
        while tree[node] > second {
            // Up to the first right child, and then to its sibling. The root has none.
            node >>= node.trailing_zeros();
            if node == 1 {
                return None;
            }
            node -= 1;
        }
        while node < leaves {
            let right = 2 * node + 1;
            node = right - usize::from(tree[right] > second);
        }
        *end = node - leaves;
        Some(self.rows[*end])
    }
}

/// Each row's keys, unless one of its values is null.
pub(super) fn keys(
    bounds: &[Bound; 2],
    operand: fn(&Bound) -> &Arc<dyn PhysicalExpr>,
    batch: &RecordBatch,
) -> Result<Vec<Option<Keys>>> {
    let mut keys = vec![Some(Keys::default()); batch.num_rows()];
    for (index, bound) in bounds.iter().enumerate() {
        let values = operand(bound).evaluate(batch)?;
        let values = values.into_array(batch.num_rows())?;
        let kind = values.data_type();
        let order = SortOptions::new(!bound.is_upper, true);
        // Arrow's row format orders by bytes. A number's first byte says only that it is not null.
        let format = RowConverter::new(vec![SortField::new_with_options(kind.clone(), order)])?;
        let encoded = format.convert_columns(std::slice::from_ref(&values))?;
        let skipped = usize::from(kind.is_primitive());
        for (row, keys) in keys.iter_mut().enumerate() {
            match keys {
                Some(keys) if values.is_valid(row) => {
                    keys[index] = prefix(&encoded.row(row).data()[skipped..]);
                }
                _ => *keys = None,
            }
        }
    }
    Ok(keys)
}

fn prefix(bytes: &[u8]) -> u128 {
    let mut padded = [0; size_of::<u128>()];
    let length = bytes.len().min(padded.len());
    padded[..length].copy_from_slice(&bytes[..length]);
    u128::from_be_bytes(padded)
}
