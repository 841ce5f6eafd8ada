//! Aggregates each row's frame, in constant time for each row, and without subtracting: one NaN or
//! one large float would then spoil all later frames.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, PrimitiveArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type,
    Int32Type, Int64Type,
};
use datafusion::error::Result;

use super::frames::Frames;
use crate::functions::{overflow, within_precision};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
}

/// From an argument's values, and the type of the results.
pub(super) type Kernel = fn(&ArrayRef, &Frames, &DataType) -> Result<ArrayRef>;

pub(super) fn kernel(aggregate: Aggregate, argument: &DataType) -> Option<Kernel> {
    fn of<T: ArrowPrimitiveType>(aggregate: Aggregate) -> Option<Kernel> {
        Some(match aggregate {
            Aggregate::Min => min::<T>,
            Aggregate::Max => max::<T>,
            _ => sum::<T>,
        })
    }
    match (aggregate, argument) {
        (Aggregate::Count, _) => {
            Some(|values, frames, _| Ok(Arc::new(Int64Array::from(counts(values, frames)))))
        }
        (_, DataType::Int64) => of::<Int64Type>(aggregate),
        (_, DataType::Float64) => of::<Float64Type>(aggregate),
        (_, DataType::Decimal128(..)) => of::<Decimal128Type>(aggregate),
        (Aggregate::Sum, _) => None,
        (_, DataType::Int32) => of::<Int32Type>(aggregate),
        (_, DataType::Date32) => of::<Date32Type>(aggregate),
        _ => None,
    }
}

/// How many values of each frame are not null.
fn counts(values: &dyn Array, frames: &Frames) -> Vec<i64> {
    let Some(nulls) = values.logical_nulls() else {
        return frames.iter().map(|frame| frame.len() as i64).collect();
    };
    let mut before = vec![0_u32];
    before.extend(nulls.iter().scan(0, |count, is_known| {
        *count += u32::from(is_known);
        Some(*count)
    }));
    let count = |frame: std::ops::Range<usize>| before[frame.end] - before[frame.start];
    frames.iter().map(count).map(i64::from).collect()
}

fn sum<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    frames: &Frames,
    kind: &DataType,
) -> Result<ArrayRef> {
    let mut has_overflowed = false;
    let sums = fold::<T>(values, frames, kind, T::Native::ZERO, |left, right| {
        left.add_checked(right).unwrap_or_else(|_| {
            has_overflowed = true;
            T::Native::ZERO
        })
    });
    if has_overflowed {
        return overflow(kind);
    }
    within_precision(sums)
}

fn min<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    frames: &Frames,
    kind: &DataType,
) -> Result<ArrayRef> {
    let lesser = |left: T::Native, right| if left.is_le(right) { left } else { right };
    Ok(fold::<T>(
        values,
        frames,
        kind,
        T::Native::MAX_TOTAL_ORDER,
        lesser,
    ))
}

fn max<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    frames: &Frames,
    kind: &DataType,
) -> Result<ArrayRef> {
    let greater = |left: T::Native, right| if left.is_ge(right) { left } else { right };
    Ok(fold::<T>(
        values,
        frames,
        kind,
        T::Native::MIN_TOTAL_ORDER,
        greater,
    ))
}

/// A frame is a queue of two stacks. Each value before `middle` has been combined with those that
/// follow it up to there, and `newer` combines those from there to `end`.
fn fold<T: ArrowPrimitiveType>(
    argument: &ArrayRef,
    frames: &Frames,
    kind: &DataType,
    neutral: T::Native,
    mut combine: impl FnMut(T::Native, T::Native) -> T::Native,
) -> ArrayRef {
    let mut values = argument.as_primitive::<T>().values().to_vec();
    if let Some(nulls) = argument.nulls() {
        (!nulls.inner())
            .set_indices()
            .for_each(|row| values[row] = neutral);
    }
    let (mut middle, mut end, mut newer) = (0, 0, neutral);
    let results = frames.iter().map(|frame| {
        if frame.start >= end {
            (middle, end, newer) = (frame.start, frame.start, neutral);
        } else if frame.start > middle {
            let mut later = neutral;
            for value in values[frame.start..end].iter_mut().rev() {
                later = combine(*value, later);
                *value = later;
            }
            (middle, newer) = (end, neutral);
        }
        for &value in &values[end..frame.end] {
            newer = combine(newer, value);
        }
        end = frame.end;
        match frame.start < middle {
            true => combine(values[frame.start], newer),
            false => newer,
        }
    });
    let results: Vec<_> = results.collect();
    let counts = counts(argument, frames);
    let known = BooleanBuffer::collect_bool(counts.len(), |row| counts[row] > 0);
    let nulls = (known.count_set_bits() < counts.len()).then(|| known.into());
    Arc::new(PrimitiveArray::<T>::new(results.into(), nulls).with_data_type(kind.clone()))
}
