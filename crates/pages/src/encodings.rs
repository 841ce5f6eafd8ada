//! Parquet's two packed encodings of integers. Each fills `values`, whose length comes from the
//! page's header.

use crate::bits::{self, varint, zigzag};

/// A miniblock holds a multiple of this many differences.
const GROUP: usize = 32;

/// `RLE`: runs of one value, and runs of packed ones. It holds a dictionary's codes.
pub(crate) fn hybrid(mut bytes: &[u8], width: u8, mut values: &mut [u32]) -> Option<()> {
    while !values.is_empty() {
        let header = varint(&mut bytes)?;
        let length = usize::try_from(header >> 1).ok()?;
        if header & 1 == 0 {
            let value = bits::value(bytes.split_off(..width.div_ceil(8).into())?, width, 0)?;
            values
                .split_off_mut(..length.min(values.len()))?
                .fill(value.try_into().ok()?);
        } else {
            bits::unpack(
                bytes,
                width,
                values.split_off_mut(..length.saturating_mul(8).min(values.len()))?,
            )?;
            // A writer may leave out the padding of the last run.
            bytes = bytes
                .get(length.saturating_mul(width.into())..)
                .unwrap_or_default();
        }
    }
    Some(())
}

/// `DELTA_BINARY_PACKED`. Sums wrap, so of an `INT32` only the low 32 bits count.
pub(crate) fn delta(mut bytes: &[u8], values: &mut [i64]) -> Option<()> {
    let mut size = || usize::try_from(varint(&mut bytes)?).ok();
    let in_block = size()?;
    let miniblocks = size()?;
    let count = size()?;
    let in_miniblock = in_block
        .checked_div(miniblocks)
        .filter(|&size| size > 0 && size.is_multiple_of(GROUP))?;
    if count != values.len() || in_miniblock * miniblocks != in_block {
        return None;
    }
    let mut last = zigzag(&mut bytes)?;
    let Some((first, rest)) = values.split_first_mut() else {
        return Some(());
    };
    *first = last;
    let mut differences = [0; 4 * GROUP];
    for block in rest.chunks_mut(in_block) {
        let least = zigzag(&mut bytes)?;
        let widths = bytes.split_off(..miniblocks)?;
        for (miniblock, &width) in block.chunks_mut(in_miniblock).zip(widths) {
            for group in miniblock.chunks_mut(differences.len()) {
                let mut add = |difference: u64| {
                    last = last.wrapping_add(least.wrapping_add(difference as i64));
                    last
                };
                if width <= 32 {
                    bits::unpack(bytes, width, &mut differences[..group.len()])?;
                    group
                        .iter_mut()
                        .zip(&differences)
                        .for_each(|(value, &difference)| *value = add(difference.into()));
                } else {
                    for (index, value) in group.iter_mut().enumerate() {
                        *value = add(bits::value(bytes, width, index)?);
                    }
                }
                bytes = bytes
                    .get(group.len().next_multiple_of(GROUP) / 8 * usize::from(width)..)
                    .unwrap_or_default();
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five times a 6, and then the specification's own example of packing.
    const RUNS: [u8; 6] = [5 << 1, 6, 1 << 1 | 1, 0b1000_1000, 0b1100_0110, 0b1111_1010];

    /// Eight values in a block of 128 with four miniblocks, from 7, with differences of -2 or more
    /// in two bits.
    const DIFFERENCES: [u8; 12] = [
        0x80,
        1,
        4,
        8,
        14,
        3,
        2,
        0xff,
        0xff,
        0xff,
        0b1100_0000,
        0b0011_1111,
    ];

    #[test]
    fn known_bytes_give_their_values() {
        let mut codes = [0; 13];
        let mut numbers = [0; 8];
        hybrid(&RUNS, 3, &mut codes).unwrap();
        assert_eq!(codes, [6, 6, 6, 6, 6, 0, 1, 2, 3, 4, 5, 6, 7]);
        delta(&DIFFERENCES, &mut numbers).unwrap();
        assert_eq!(numbers, [7, 5, 3, 1, 2, 3, 4, 5]);
    }

    #[test]
    fn too_few_bytes_and_a_wrong_count_are_refused() {
        assert!((0..RUNS.len()).all(|length| hybrid(&RUNS[..length], 3, &mut [0; 13]).is_none()));
        assert!(
            (0..DIFFERENCES.len())
                .all(|length| delta(&DIFFERENCES[..length], &mut [0; 8]).is_none())
        );
        assert!(
            hybrid(&RUNS, 3, &mut [0; 14]).is_none() && delta(&DIFFERENCES, &mut [0; 7]).is_none()
        );
    }
}
