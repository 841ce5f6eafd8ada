//! Tests integers while they are packed.

use arrow::array::{Array, ArrayData};
use arrow::datatypes::DataType;

use crate::{Packed, PackedIntegers};

impl Packed {
    /// Those of these rows, or of all, that have a value which passes. It is `None` unless the
    /// values are dates or integers of 32 or 64 bits.
    pub fn select_integers(
        &self,
        rows: Option<&[u32]>,
        test: impl Fn(i64) -> bool,
    ) -> Option<Vec<u32>> {
        let is_wide = match self.data_type() {
            DataType::Int32 | DataType::Date32 => false,
            DataType::Int64 => true,
            _ => return None,
        };
        let (mut kept, nulls) = match self {
            Self::Whole(values) => {
                let data = values.to_data();
                let kept = match is_wide {
                    true => select(numbers::<i64>(&data), rows, test),
                    false => select(numbers::<i32>(&data), rows, test),
                };
                (kept, values.nulls())
            }
            Self::Offsets {
                nulls,
                least,
                offsets,
                ..
            } => {
                let test = |offset| test((*least as i64).wrapping_add(offset));
                (select_packed(offsets, rows, test), nulls.as_ref())
            }
            Self::Coded {
                values,
                nulls,
                codes,
            } => {
                let data = values.to_data();
                let kept = if is_wide {
                    let values = numbers::<i64>(&data);
                    select_packed(codes, rows, |code| test(values[code as usize]))
                } else {
                    let values = numbers::<i32>(&data);
                    select_packed(codes, rows, |code| test(values[code as usize].into()))
                };
                (kept, nulls.as_ref())
            }
        };
        if let Some(nulls) = nulls {
            kept.retain(|&row| nulls.is_valid(row as usize));
        }
        Some(kept)
    }
}

fn numbers<T: arrow::datatypes::ArrowNativeType>(data: &ArrayData) -> &[T] {
    &data.buffer(0)[..data.len()]
}

fn select_packed(
    numbers: &PackedIntegers,
    rows: Option<&[u32]>,
    test: impl Fn(i64) -> bool,
) -> Vec<u32> {
    match numbers {
        PackedIntegers::One(numbers) => select(numbers, rows, test),
        PackedIntegers::Two(numbers) => select(numbers, rows, test),
        PackedIntegers::Four(numbers) => select(numbers, rows, test),
        PackedIntegers::Eight(numbers) => select(numbers, rows, test),
    }
}

/// Each row is written, and only one that passes is counted, so no branch depends on the values.
#[inline(always)]
fn select<T: Copy + Into<i64>>(
    numbers: &[T],
    rows: Option<&[u32]>,
    test: impl Fn(i64) -> bool,
) -> Vec<u32> {
    let mut kept = vec![0; rows.map_or(numbers.len(), <[_]>::len)];
    let mut count = 0;
    let mut offer = |row: u32, number: T| {
        kept[count] = row;
        count = count.wrapping_add(usize::from(test(number.into())));
    };
    match rows {
        None => numbers
            .iter()
            .enumerate()
            .for_each(|(row, &it)| offer(row as u32, it)),
        Some(rows) => rows
            .iter()
            .for_each(|&row| offer(row, numbers[row as usize])),
    }
    kept.truncate(count);
    kept
}
