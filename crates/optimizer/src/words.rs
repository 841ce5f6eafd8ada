//! Values of a fixed width as unsigned words, which compare as the values do.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, make_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::error::Result;

/// It is added to a decimal, so that all those that fit 64 bits have the same high word.
const DECIMAL_BIAS: i128 = i128::MIN + (1 << 63);

/// The bits of each of a value's words, from the highest. There are none for a type that has no
/// such form.
pub(crate) fn bits(kind: &DataType) -> Vec<u32> {
    match (kind, kind.primitive_width()) {
        (DataType::Boolean, _) => vec![1],
        (DataType::Decimal128(..), _) => vec![64, 64],
        (DataType::Float16 | DataType::Interval(_), _) => Vec::new(),
        (_, Some(bytes @ ..=8)) => vec![8 * bytes as u32],
        _ => Vec::new(),
    }
}

/// A column for each of the type's [`bits`]. A null's words may be any.
pub(crate) fn of(array: &ArrayRef) -> Vec<Vec<u64>> {
    fn widened(values: &[impl Copy + Into<u64>], flips: [u64; 2]) -> Vec<u64> {
        let flip = |value: u64| value ^ flips[usize::from(value & flips[0] != 0)];
        values.iter().map(|&value| flip(value.into())).collect()
    }
    let (data, rows) = (array.to_data(), array.len());
    let flips = flips(array.data_type());
    vec![match bits(array.data_type())[..] {
        [1] => array.as_boolean().values().iter().map(u64::from).collect(),
        [8] => widened(&data.buffer::<u8>(0)[..rows], flips),
        [16] => widened(&data.buffer::<u16>(0)[..rows], flips),
        [32] => widened(&data.buffer::<u32>(0)[..rows], flips),
        [64] => widened(&data.buffer::<u64>(0)[..rows], flips),
        _ => {
            let values = array.as_primitive::<Decimal128Type>().values().iter();
            let biased = values.map(|value| value.wrapping_add(DECIMAL_BIAS));
            let high = biased.clone().map(|value| (value >> 64) as u64).collect();
            return vec![high, biased.map(|value| value as u64).collect()];
        }
    }]
}

/// The reverse of [`of`].
pub(crate) fn to_array(
    kind: &DataType,
    words: &[Vec<u64>],
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let flips = flips(kind);
    let values = words[0].iter();
    let values = values.map(|word| word ^ flips[usize::from(word & flips[0] == 0)]);
    let buffer = match bits(kind)[..] {
        [1] => {
            let values = values.map(|value| value == 1).collect();
            return Ok(Arc::new(BooleanArray::new(values, nulls)));
        }
        [8] => Buffer::from_vec(values.map(|value| value as u8).collect()),
        [16] => Buffer::from_vec(values.map(|value| value as u16).collect()),
        [32] => Buffer::from_vec(values.map(|value| value as u32).collect()),
        [64] => Buffer::from_vec(values.collect()),
        _ => {
            let decimal = |(&high, &low): (&u64, &u64)| {
                (i128::from(high) << 64 | i128::from(low)).wrapping_sub(DECIMAL_BIAS)
            };
            Buffer::from_vec(words[0].iter().zip(&words[1]).map(decimal).collect())
        }
    };
    let data = ArrayData::builder(kind.clone()).len(words[0].len());
    Ok(make_array(data.add_buffer(buffer).nulls(nulls).build()?))
}

/// The bits that are inverted in a value that is not negative, and in one that is.
fn flips(kind: &DataType) -> [u64; 2] {
    match bits(kind)[..] {
        [bits @ 8..=64] if kind.is_floating() => [1 << (bits - 1), u64::MAX >> (64 - bits)],
        [bits @ 8..=64] if !kind.is_unsigned_integer() => [1 << (bits - 1); 2],
        _ => [0; 2],
    }
}
