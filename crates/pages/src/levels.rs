//! The definition levels of a flat, optional column, which say of each row whether it has a value.
//! A page stores only the values.

use std::borrow::Cow;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, NullBuffer};

use crate::bits::varint;

/// How many levels are written at once. With up to seven before them, they fit a word.
const AT_ONCE: usize = 56;

/// For each eight levels, how many values come before each row's.
static RANKS: [[u8; 8]; 256] = {
    let mut ranks = [[0; 8]; 256];
    let mut index = 0;
    while index < 256 * 8 {
        let (levels, row) = (index / 8, index % 8);
        ranks[levels][row] = (levels & ((1 << row) - 1)).count_ones() as u8;
        index += 1;
    }
    ranks
};

/// The levels that have been read and not yet taken.
pub(crate) struct Levels(BooleanBuffer);

impl Default for Levels {
    fn default() -> Self {
        Self(BooleanBuffer::new_unset(0))
    }
}

impl Levels {
    /// Returns how many of the page's rows have a value.
    pub(crate) fn push_page(&mut self, encoded: &[u8], rows: usize) -> Option<usize> {
        let page = BooleanBuffer::new(decode(encoded, rows)?.into(), 0, rows);
        self.0 = joined(&[&self.0, &page]);
        Some(page.count_set_bits())
    }

    /// The nulls of the next rows, if they have any.
    pub(crate) fn take(&mut self, rows: usize) -> Option<NullBuffer> {
        let taken = self.0.slice(0, rows);
        self.0 = self.0.slice(rows, self.0.len() - rows);
        // A copy does not keep the whole page's alive.
        (taken.count_set_bits() < rows).then(|| joined(&[&taken]).into())
    }
}

fn joined(parts: &[&BooleanBuffer]) -> BooleanBuffer {
    let mut all = BooleanBufferBuilder::new(parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| all.append_buffer(part));
    all.finish()
}

/// From `RLE` at a width of one bit. Scattered nulls make its runs short, and the two kinds of run
/// come in no order that the processor could foresee, so both take the same steps.
fn decode(mut bytes: &[u8], rows: usize) -> Option<Vec<u8>> {
    let mut bitmap = vec![0; rows / 8 + 8];
    // The bits of the byte that the next row's falls in.
    let (mut done, mut begun) = (0, 0_u64);
    while done < rows {
        let header = varint(&mut bytes)?;
        let (length, is_packed) = (usize::try_from(header >> 1).ok()?, header & 1 == 1);
        let (length, size) = if is_packed {
            (length.saturating_mul(8), length)
        } else {
            (length, 1)
        };
        let length = length.min(rows - done);
        // A writer may leave out the padding of the last run.
        if bytes.len() < size.min(length.div_ceil(8)) {
            return None;
        }
        let mut offset = 0;
        while offset < length {
            let word = first_word(&bytes[offset / 8 * usize::from(is_packed)..]);
            let word = if is_packed {
                word
            } else {
                (word & 1).wrapping_neg()
            };
            let count = AT_ONCE.min(length - offset);
            begun |= (word & !(u64::MAX << count)) << (done % 8);
            bitmap[done / 8..][..8].copy_from_slice(&begun.to_le_bytes());
            begun >>= (done % 8 + count) & !7;
            (done, offset) = (done + count, offset + count);
        }
        bytes = bytes.get(size..).unwrap_or_default();
    }
    Some(bitmap)
}

#[inline]
fn first_word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(first_eight(bytes))
}

/// With zeros in place of any that it lacks.
#[inline]
fn first_eight<T: Copy + Default>(values: &[T]) -> [T; 8] {
    match values.first_chunk() {
        Some(eight) => *eight,
        None => std::array::from_fn(|index| values.get(index).copied().unwrap_or_default()),
    }
}

/// Gives each row its value. A null gets the next one, or zero.
pub(crate) fn spread<'a, T: Copy + Default>(
    mut values: &'a [T],
    nulls: Option<&NullBuffer>,
) -> Cow<'a, [T]> {
    let Some(nulls) = nulls else {
        return Cow::Borrowed(values);
    };
    let bitmap = nulls.inner().sliced();
    let eights = bitmap[..nulls.len().div_ceil(8)].iter().map(|&levels| {
        let ranks = RANKS[usize::from(levels)];
        let pick = |next: &[T; 8]| std::array::from_fn(|row| next[usize::from(ranks[row] % 8)]);
        let rows: [T; 8] = match values.first_chunk() {
            Some(next) => pick(next),
            None => pick(&first_eight(values)),
        };
        values = values
            .get(levels.count_ones() as usize..)
            .unwrap_or_default();
        rows
    });
    let mut rows = eights.collect::<Vec<_>>().into_flattened();
    rows.truncate(nulls.len());
    Cow::Owned(rows)
}
