//! Numbers in fewer bits than they have: packed at one width, or as varints.

use arrow::buffer::BooleanBuffer;

/// What a load of one word may read beyond the bytes that it needs.
const SLACK: usize = 8;

#[inline]
pub(crate) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    match **bytes {
        [first @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            Some(first.into())
        }
        _ => long_varint(bytes),
    }
}

fn long_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(
        bytes
            .split_off(..length)?
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
    )
}

pub(crate) fn zigzag(bytes: &mut &[u8]) -> Option<i64> {
    varint(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Fills `values` from the start of `bytes`, lowest bit first. `width` may be up to 32.
pub(crate) fn unpack(bytes: &[u8], width: u8, values: &mut [u32]) -> Option<()> {
    if bytes.len() < (values.len() * usize::from(width)).div_ceil(8) {
        return None;
    }
    macro_rules! widths {
        ($($width:literal)*) => {
            match width {
                0 => values.fill(0),
                $($width => unpack_at::<$width>(bytes, values),)*
                _ => return None,
            }
        };
    }
    widths!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
    Some(())
}

/// One bit for each.
pub fn bitmap(bools: &[bool]) -> BooleanBuffer {
    // The product gathers the lowest bit of each of eight bytes in its top byte.
    let byte = |bools: &[bool; 8]| {
        (u64::from_le_bytes(bools.map(u8::from)).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
    };
    let (whole, rest) = bools.as_chunks();
    let mut last = [false; 8];
    last[..rest.len()].copy_from_slice(rest);
    BooleanBuffer::new(
        whole
            .iter()
            .chain([&last])
            .map(byte)
            .collect::<Vec<_>>()
            .into(),
        0,
        bools.len(),
    )
}

/// The value with this index, for a `width` of up to 64. It is slow.
pub(crate) fn value(bytes: &[u8], width: u8, index: usize) -> Option<u64> {
    let first = index * usize::from(width);
    let width = usize::from(Some(width).filter(|&width| width <= 64)?);
    let held = bytes.get(first / 8..(first + width).div_ceil(8))?;
    let word = held
        .iter()
        .rev()
        .fold(0, |word, &byte| word << 8 | u128::from(byte));
    Some((word >> (first % 8) & ((1 << width) - 1)) as u64)
}

/// Eight values take `WIDTH` whole bytes.
fn unpack_at<const WIDTH: usize>(bytes: &[u8], values: &mut [u32]) {
    let quick = (bytes.len().saturating_sub(SLACK) / WIDTH).min(values.len() / 8);
    let (head, tail) = values.split_at_mut(8 * quick);
    for (eight, bytes) in head
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(bytes.windows(WIDTH + SLACK).step_by(WIDTH))
    {
        *eight = unpack_eight::<WIDTH>(bytes);
    }
    for (values, bytes) in tail.chunks_mut(8).zip(bytes[quick * WIDTH..].chunks(WIDTH)) {
        let mut padded = [0; 32 + SLACK];
        padded[..bytes.len()].copy_from_slice(bytes);
        values.copy_from_slice(&unpack_eight::<WIDTH>(&padded)[..values.len()]);
    }
}

/// Values that come from the same word are shifted together, in one vector.
#[inline(always)]
fn unpack_eight<const WIDTH: usize>(bytes: &[u8]) -> [u32; 8] {
    let in_word = match WIDTH {
        ..=8 => 8,
        9..=16 => 4,
        17..=28 => 2,
        _ => 1,
    };
    let mut values = [0; 8];
    for (index, value) in values.iter_mut().enumerate() {
        let start = index / in_word * in_word * WIDTH / 8;
        let word = bytes[start..]
            .first_chunk()
            .map_or(0, |word| u64::from_le_bytes(*word));
        *value = (word >> (index * WIDTH - 8 * start) & ((1 << WIDTH) - 1)) as u32;
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_and_count_unpacks_as_one_value_at_a_time_does() {
        let bytes: Vec<_> = (0..400_u32)
            .map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8)
            .collect();
        for (width, count) in (0..=32).flat_map(|width| (0..70).map(move |count| (width, count))) {
            let expected: Vec<_> = (0..count)
                .map(|index| value(&bytes, width, index).unwrap() as u32)
                .collect();
            let needed = (count * usize::from(width)).div_ceil(8);
            let mut values = vec![7; count];
            for length in [needed, bytes.len()] {
                unpack(&bytes[..length], width, &mut values).unwrap();
                assert_eq!(values, expected, "{width} bits");
            }
            assert!(needed == 0 || unpack(&bytes[..needed - 1], width, &mut values).is_none());
        }
    }
}
