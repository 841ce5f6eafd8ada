//! Tests integers while they are packed.

use arrow::array::{Array, ArrayData};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{ArrowNativeType, DataType};

use crate::packed::{pick, pick_nulls};
use crate::{Packed, bits};

impl Packed {
    /// Whether each of these rows, or of all, has a value that passes. It is `None` unless the
    /// values are dates or integers of 32 or 64 bits.
    pub fn test_integers(
        &self,
        rows: Option<&[u32]>,
        test: impl Fn(i64) -> bool,
    ) -> Option<BooleanBuffer> {
        let is_wide = match self.data_type() {
            DataType::Int32 | DataType::Date32 => false,
            DataType::Int64 => true,
            _ => return None,
        };
        let test = |number: i128| test(number as i64);
        let (passed, nulls) = match self {
            Self::Whole(values) if is_wide => (
                pick(numbers::<i64>(&values.to_data()), rows, test),
                values.nulls(),
            ),
            Self::Whole(values) => (
                pick(numbers::<i32>(&values.to_data()), rows, test),
                values.nulls(),
            ),
            Self::Offsets {
                nulls,
                least,
                offsets,
                ..
            } => {
                let least = *least;
                (
                    offsets.pick(rows, |offset| test(least.wrapping_add(offset))),
                    nulls.as_ref(),
                )
            }
            Self::Coded {
                values,
                nulls,
                codes,
            } => {
                let data = values.to_data();
                let passed = if is_wide {
                    let values = numbers::<i64>(&data);
                    codes.pick(rows, |code| test(values[code as usize].into()))
                } else {
                    let values = numbers::<i32>(&data);
                    codes.pick(rows, |code| test(values[code as usize].into()))
                };
                (passed, nulls.as_ref())
            }
        };
        let passed = bits::bitmap(&passed);
        Some(match pick_nulls(nulls, rows) {
            Some(nulls) => &passed & nulls.inner(),
            None => passed,
        })
    }
}

fn numbers<T: ArrowNativeType>(data: &ArrayData) -> &[T] {
    &data.buffer(0)[..data.len()]
}
