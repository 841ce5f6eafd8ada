//! A batch of a column, between its page and its values: as a dictionary's codes, or in fewer bytes
//! a number.
//!
//! Only the rows that pass the scan's filter are ever widened, and the cache holds several times
//! the rows.

use std::borrow::Cow;

use arrow::array::{Array, ArrayData, ArrayRef, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::error::ArrowError;

use crate::footprint::Footprint;

/// One batch of one column.
#[derive(Clone)]
pub enum Packed {
    /// Arrow's own form.
    Whole(ArrayRef),
    /// Integers, or what is stored as integers, in a frame of reference.
    Offsets {
        /// The type of the values.
        kind: DataType,
        /// Which rows have one.
        nulls: Option<NullBuffer>,
        /// What each offset is added to.
        least: i128,
        /// One for each row.
        offsets: PackedIntegers,
    },
    /// A dictionary and its codes.
    Coded {
        /// The dictionary, which all the batches of a column chunk share.
        values: ArrayRef,
        /// Which rows have a value.
        nulls: Option<NullBuffer>,
        /// For each row, an index into `values`.
        codes: PackedIntegers,
    },
}

/// Integers, in as few whole bytes each as they need.
#[derive(Clone)]
#[expect(missing_docs, reason = "each is named for its bytes")]
pub enum PackedIntegers {
    One(ScalarBuffer<u8>),
    Two(ScalarBuffer<u16>),
    Four(ScalarBuffer<u32>),
    Eight(ScalarBuffer<i64>),
}

/// The integers that Arrow's values are stored as.
pub(crate) trait Integer: ArrowNativeType + Ord + Into<i128> {
    /// The lowest bits of `value`.
    fn wrap(value: i128) -> Self;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Integer for $integer {
            fn wrap(value: i128) -> Self {
                value as Self
            }
        }
    )*};
}
integers!(u8, u16, u32, i8, i16, i32, i64, i128);

impl Packed {
    /// From integers, or from the bits of 64-bit floats.
    pub(crate) fn numbers(
        kind: &DataType,
        numbers: Cow<[i64]>,
        nulls: Option<NullBuffer>,
    ) -> Result<Self, ArrowError> {
        let kind = kind.clone();
        Ok(match kind.primitive_width() {
            Some(1) => Self::Whole(array(kind, offsets::<i8>(&numbers, 0), nulls)?),
            Some(2) => Self::Whole(array(kind, offsets::<i16>(&numbers, 0), nulls)?),
            Some(4) => Self::Whole(array(kind, offsets::<i32>(&numbers, 0), nulls)?),
            Some(8) => Self::Whole(array(kind, numbers.into_owned(), nulls)?),
            _ => Self::Offsets {
                kind,
                nulls,
                least: 0,
                offsets: PackedIntegers::Eight(numbers.into_owned().into()),
            },
        })
    }

    /// Every code must be an index into `values`.
    pub(crate) fn coded(values: ArrayRef, codes: &[u32], nulls: Option<NullBuffer>) -> Self {
        Self::Coded {
            codes: PackedIntegers::new(codes, 0, values.len().saturating_sub(1) as u128),
            values,
            nulls,
        }
    }

    /// The type of its values.
    pub fn data_type(&self) -> &DataType {
        match self {
            Self::Whole(values) | Self::Coded { values, .. } => values.data_type(),
            Self::Offsets { kind, .. } => kind,
        }
    }

    /// The same, in as few whole bytes a number as its range allows.
    pub fn narrowed(&self) -> Self {
        use DataType::{Date32, Date64, Decimal128, Int32, Int64, Timestamp};
        let narrowed = match self {
            Self::Whole(array) => {
                let kind = array.data_type();
                let data = array.to_data();
                let rows = array.len();
                match kind {
                    Int32 | Date32 => narrow(kind, &data.buffer::<i32>(0)[..rows], data.nulls()),
                    Int64 | Date64 | Timestamp(..) => {
                        narrow(kind, &data.buffer::<i64>(0)[..rows], data.nulls())
                    }
                    Decimal128(..) => narrow(kind, &data.buffer::<i128>(0)[..rows], data.nulls()),
                    _ => None,
                }
            }
            Self::Offsets {
                kind,
                nulls,
                least: 0,
                offsets: PackedIntegers::Eight(numbers),
            } => narrow(kind, numbers, nulls.as_ref()),
            _ => None,
        };
        narrowed.unwrap_or_else(|| self.clone())
    }

    /// The values of these rows, or of all.
    pub fn unpack(&self, rows: Option<&UInt32Array>) -> Result<ArrayRef, ArrowError> {
        let indexes = rows.map(|rows| &rows.values()[..]);
        let pick_nulls = |nulls: &Option<NullBuffer>| pick_nulls(nulls.as_ref(), indexes);
        match self {
            Self::Whole(array) => {
                rows.map_or_else(|| Ok(array.clone()), |rows| take(array, rows, None))
            }
            Self::Coded {
                values,
                nulls,
                codes,
            } => take(
                values,
                &UInt32Array::new(codes.widen::<u32>(indexes, 0).into(), pick_nulls(nulls)),
                None,
            ),
            Self::Offsets {
                kind,
                nulls,
                least,
                offsets,
            } => match kind.primitive_width() {
                Some(4) => array(
                    kind.clone(),
                    offsets.widen::<i32>(indexes, *least),
                    pick_nulls(nulls),
                ),
                Some(8) => array(
                    kind.clone(),
                    offsets.widen::<i64>(indexes, *least),
                    pick_nulls(nulls),
                ),
                _ => array(
                    kind.clone(),
                    offsets.widen::<i128>(indexes, *least),
                    pick_nulls(nulls),
                ),
            },
        }
    }

    /// The bytes that it keeps alive, beyond those that `footprint` has seen.
    pub fn bytes(&self, footprint: &mut Footprint) -> usize {
        let own = |narrow: &PackedIntegers, nulls: &Option<NullBuffer>| {
            narrow.buffer().capacity() + nulls.as_ref().map_or(0, |nulls| nulls.buffer().capacity())
        };
        size_of::<Self>()
            + match self {
                Self::Whole(array) => footprint.add(array),
                Self::Coded {
                    values,
                    nulls,
                    codes,
                } => footprint.add(values) + own(codes, nulls),
                Self::Offsets { nulls, offsets, .. } => own(offsets, nulls),
            }
    }
}

impl PackedIntegers {
    /// `range` is how far the greatest of `values` is from `least`, and must fit in four bytes.
    fn new(values: &[impl Integer], least: i128, range: u128) -> Self {
        match range {
            0..=0xff => Self::One(offsets(values, least).into()),
            0x100..=0xffff => Self::Two(offsets(values, least).into()),
            _ => Self::Four(offsets(values, least).into()),
        }
    }

    /// What `map` makes of the numbers of these rows, or of all.
    #[inline]
    pub fn pick<T>(&self, rows: Option<&[u32]>, map: impl Fn(i128) -> T) -> Vec<T> {
        match self {
            Self::One(numbers) => pick(numbers, rows, map),
            Self::Two(numbers) => pick(numbers, rows, map),
            Self::Four(numbers) => pick(numbers, rows, map),
            Self::Eight(numbers) => pick(numbers, rows, map),
        }
    }

    fn widen<T: Integer>(&self, rows: Option<&[u32]>, least: i128) -> Vec<T> {
        self.pick(rows, move |offset| T::wrap(least.wrapping_add(offset)))
    }

    fn buffer(&self) -> &Buffer {
        match self {
            Self::One(numbers) => numbers.inner(),
            Self::Two(numbers) => numbers.inner(),
            Self::Four(numbers) => numbers.inner(),
            Self::Eight(numbers) => numbers.inner(),
        }
    }
}

#[inline]
pub(crate) fn pick<T>(
    numbers: &[impl Integer],
    rows: Option<&[u32]>,
    map: impl Fn(i128) -> T,
) -> Vec<T> {
    match rows {
        None => numbers.iter().map(|&number| map(number.into())).collect(),
        Some(rows) => rows
            .iter()
            .map(|&row| map(numbers[row as usize].into()))
            .collect(),
    }
}

pub(crate) fn pick_nulls(nulls: Option<&NullBuffer>, rows: Option<&[u32]>) -> Option<NullBuffer> {
    let (Some(nulls), Some(rows)) = (nulls, rows) else {
        return nulls.cloned();
    };
    let is_valid = |index: usize| nulls.is_valid(rows[index] as usize);
    let picked = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), is_valid));
    Some(picked).filter(|picked| picked.null_count() > 0)
}

fn offsets<N: Integer>(values: &[impl Integer], least: i128) -> Vec<N> {
    values
        .iter()
        .map(|&value| N::wrap(value.into().wrapping_sub(least)))
        .collect()
}

fn narrow<T: Integer>(kind: &DataType, values: &[T], nulls: Option<&NullBuffer>) -> Option<Packed> {
    let (least, most): (i128, i128) = (
        values.iter().copied().min()?.into(),
        values.iter().copied().max()?.into(),
    );
    let range =
        Some(most.abs_diff(least)).filter(|range| range >> (4 * size_of::<T>().min(8)) == 0)?;
    Some(Packed::Offsets {
        kind: kind.clone(),
        nulls: nulls.cloned(),
        least,
        offsets: PackedIntegers::new(values, least, range),
    })
}

fn array(
    kind: DataType,
    values: Vec<impl Integer>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    ArrayData::builder(kind)
        .len(values.len())
        .add_buffer(Buffer::from_vec(values))
        .nulls(nulls)
        .build()
        .map(make_array)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Int64Array};
    use arrow::compute::cast;

    use super::*;

    fn packed_bytes(array: ArrayRef) -> usize {
        let packed = Packed::Whole(array.clone()).narrowed();
        let some = UInt32Array::from(vec![0, array.len() as u32 - 1]);
        assert_eq!(&packed.unpack(None).unwrap(), &array);
        assert_eq!(
            &packed.unpack(Some(&some)).unwrap(),
            &take(&array, &some, None).unwrap()
        );
        packed.bytes(&mut Footprint::default())
    }

    #[test]
    fn numbers_come_back_from_each_side_of_each_width() {
        for (range, width) in [
            (0xff, 1),
            (0x100, 2),
            (0xffff, 2),
            (0x1_0000, 4),
            (0xffff_ffff, 4),
            (1 << 32, 8),
        ] {
            for least in [i64::MIN, -7, i64::MAX - range] {
                let values = Int64Array::from([least, least + range].repeat(5000));
                assert_eq!(packed_bytes(Arc::new(values)) / 10_000, width);
            }
        }
        let ends = Int64Array::from(vec![
            Some(1),
            Some(i32::MIN.into()),
            None,
            Some(-5),
            None,
            Some(9),
        ]);
        for kind in [
            DataType::Int32,
            DataType::Int64,
            DataType::Decimal128(15, 2),
        ] {
            packed_bytes(cast(&ends, &kind).unwrap());
            packed_bytes(cast(&ends, &kind).unwrap().slice(2, 4));
        }
        packed_bytes(Arc::new(Decimal128Array::from(vec![i128::MIN, i128::MAX])));
    }
}
