//! Puts the numbers of rows in the order of their digits, by a radix sort from the highest bits.
//! It sorts only as far as rows are asked for. Rows that tie keep their order.

use std::ops::Range;

/// Fewer rows than this are sorted by comparison.
const FEW: usize = 256;

/// The most bits that one pass sorts by.
const RADIX_BITS: u32 = 10;

/// A number for each row.
pub(super) struct Digit {
    pub(super) values: Vec<u64>,
    pub(super) bits: u32,
}

pub(super) struct Order {
    /// Each has a row's number in its low bits, and above them the row's word at some level.
    items: Vec<u64>,
    row_bits: u32,
    /// The digits' bits, in words that leave room for a row's number. Each level's word breaks the
    /// ties of those before it. The first level's are in the items from the start.
    levels: Vec<Vec<u64>>,
    /// The ranges of items that are not yet in order, from the last to the first, each with the
    /// level of its words.
    unsorted: Vec<(Range<usize>, usize)>,
    /// How many items have been given out.
    given: usize,
    spare: Vec<u64>,
}

impl Order {
    pub(super) fn new(rows: usize, digits: impl Iterator<Item = Digit>) -> Self {
        let row_bits = usize::BITS - (rows | 1).leading_zeros();
        let mut levels = words(digits, rows, u64::BITS - row_bits);
        let mut items = std::mem::take(&mut levels[0]);
        for (row, item) in items.iter_mut().enumerate() {
            *item = *item << row_bits | row as u64;
        }
        Self {
            items,
            row_bits,
            levels,
            unsorted: vec![(0..rows, 0)],
            given: 0,
            spare: Vec::new(),
        }
    }

    /// The next `count` rows, or those that are left.
    pub(super) fn next(&mut self, count: usize) -> impl Iterator<Item = usize> {
        let wanted = self.given..self.items.len().min(self.given + count);
        while let Some((range, level)) = self.unsorted.pop_if(|next| next.0.start < wanted.end) {
            let before = self.unsorted.len();
            self.refine(range, level);
            self.unsorted[before..].reverse();
        }
        self.given = wanted.end;
        let mask = (1 << self.row_bits) - 1;
        self.items[wanted]
            .iter()
            .map(move |item| (item & mask) as usize)
    }

    /// Orders the range in part, and lists those of its pieces that need more.
    fn refine(&mut self, range: Range<usize>, level: usize) {
        let row_bits = self.row_bits;
        let items = &mut self.items[range.clone()];
        let Some(&first) = items.first() else {
            return;
        };
        let varying = items.iter().fold(0, |bits, item| bits | item ^ first);
        if varying >> row_bits == 0 {
            let Some(words) = self.levels.get(level + 1) else {
                return;
            };
            for item in items {
                let row = *item & ((1 << row_bits) - 1);
                *item = words[row as usize] << row_bits | row;
            }
            return self.unsorted.push((range, level + 1));
        }
        let sizes = if items.len() < FEW {
            items.sort_unstable();
            if level + 1 == self.levels.len() {
                return;
            }
            let ties = items.chunk_by(|left, right| (left ^ right) >> row_bits == 0);
            ties.map(<[_]>::len).collect()
        } else {
            // It aims at pieces of a dozen items.
            let top = varying.ilog2() + 1;
            let bits = RADIX_BITS.min(items.len().ilog2() - 3).min(top - row_bits);
            distribute(items, &mut self.spare, top - bits, bits)
        };
        let mut start = range.start;
        for size in sizes {
            if size > 1 {
                self.unsorted.push((start..start + size, level));
            }
            start += size;
        }
    }
}

/// Sorts by `bits` bits above the lowest `shift`, and returns how many items have each value.
fn distribute(items: &mut [u64], spare: &mut Vec<u64>, shift: u32, bits: u32) -> Vec<usize> {
    let mask = (1 << bits) - 1;
    let bucket = |item: u64| item.wrapping_shr(shift) as usize & mask;
    let mut sizes = vec![0_usize; 1 << bits];
    for &item in &*items {
        sizes[bucket(item)] = sizes[bucket(item)].wrapping_add(1);
    }
    let before = |sum: &mut usize, size: &usize| Some(std::mem::replace(sum, *sum + size));
    let mut places: Vec<_> = sizes.iter().scan(0, before).collect();
    spare.clear();
    spare.extend_from_slice(items);
    for &item in &*spare {
        let place = &mut places[bucket(item)];
        items[*place] = item;
        *place = place.wrapping_add(1);
    }
    sizes
}

/// Packs the digits' bits, in order, into words of `room` bits. There is at least one level.
fn words(digits: impl Iterator<Item = Digit>, rows: usize, room: u32) -> Vec<Vec<u64>> {
    let mut levels = Vec::new();
    let (mut words, mut free) = (vec![0_u64; rows], room);
    for Digit { values, mut bits } in digits {
        while bits > 0 {
            if free == 0 {
                levels.push(std::mem::replace(&mut words, vec![0; rows]));
                free = room;
            }
            let taken = bits.min(free);
            (bits, free) = (bits - taken, free - taken);
            let mask = (1 << taken) - 1;
            for (word, value) in words.iter_mut().zip(&values) {
                *word = word.wrapping_shl(taken) | value.wrapping_shr(bits) & mask;
            }
        }
    }
    levels.push(words);
    levels
}
