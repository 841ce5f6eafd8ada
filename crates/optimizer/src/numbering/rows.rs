//! Numbers the distinct rows of several keys. Each row is packed into a few words, in which a text
//! is its own number.

use std::hint::select_unpredictable;

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use super::slots::{self, STRIDE, Slots, UNKNOWN};
use super::texts::Texts;
use crate::functions::canonical_floats;
use crate::words;

pub(super) struct Rows {
    keys: Vec<Key>,
    /// How many words a row has.
    width: usize,
    /// The distinct rows, one after another.
    words: Vec<u64>,
    count: usize,
    slots: Slots,
}

enum Key {
    Text(Box<Texts>, Field),
    Fixed {
        kind: DataType,
        /// One for each of the value's words. A null's are zero.
        fields: Vec<Field>,
        is_null: Field,
    },
}

/// Some bits of each row.
#[derive(Clone, Copy)]
struct Field {
    word: usize,
    shift: u32,
    mask: u64,
}

impl Rows {
    pub(super) fn new(kinds: &[DataType]) -> Self {
        // The bits that are taken in each word.
        let mut taken: Vec<u32> = Vec::new();
        let mut field = |bits: u32| {
            let roomy = taken.iter().position(|taken| taken + bits <= u64::BITS);
            let word = roomy.unwrap_or(taken.len());
            taken.resize(taken.len().max(word + 1), 0);
            taken[word] += bits;
            Field {
                word,
                shift: taken[word] - bits,
                mask: u64::MAX >> (u64::BITS - bits),
            }
        };
        let key = |kind: &DataType| match kind.is_string() {
            true => Key::Text(Box::default(), field(u32::BITS)),
            false => Key::Fixed {
                kind: kind.clone(),
                fields: words::bits(kind).into_iter().map(&mut field).collect(),
                is_null: field(1),
            },
        };
        Self {
            keys: kinds.iter().map(key).collect(),
            width: taken.len(),
            words: Vec::new(),
            count: 0,
            slots: Slots::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(super) fn size(&self) -> usize {
        let texts = self.keys.iter().map(|key| match key {
            Key::Text(texts, _) => texts.size(),
            Key::Fixed { .. } => 0,
        });
        self.slots.size() + self.words.capacity() * size_of::<u64>() + texts.sum::<usize>()
    }

    pub(super) fn number(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        let mut packed = vec![0; rows * self.width];
        for (key, column) in self.keys.iter_mut().zip(columns) {
            key.pack(column, &mut packed, self.width)?;
        }
        Ok(self.look_up(&packed))
    }

    fn look_up(&mut self, packed: &[u64]) -> Vec<usize> {
        let width = self.width;
        let mut numbers = vec![0; packed.len() / width];
        for (stride, numbers) in packed
            .chunks(STRIDE * width)
            .zip(numbers.chunks_mut(STRIDE))
        {
            self.slots.reserve(self.count);
            // A constant width unrolls the loops over a row's words.
            match width {
                1 => guess::<1>(&self.slots, &self.words, stride, numbers),
                2 => guess::<2>(&self.slots, &self.words, stride, numbers),
                3 => guess::<3>(&self.slots, &self.words, stride, numbers),
                _ => guess_any(&self.slots, &self.words, stride, width, numbers),
            }
            let rows = stride.chunks_exact(width).zip(numbers);
            for (row, number) in rows.filter(|(_, number)| **number == UNKNOWN) {
                let is_it = |number| has_row(&self.words, number, row);
                *number = self.slots.number(slots::hash(row), self.count, is_it);
                if *number == self.count {
                    self.words.extend_from_slice(row);
                    self.count += 1;
                }
            }
        }
        numbers
    }

    pub(super) fn into_keys(self) -> Result<Vec<ArrayRef>> {
        drop(self.slots);
        let read = |field: &Field| {
            let rows = self.words.chunks_exact(self.width);
            rows.map(|row| row[field.word] >> field.shift & field.mask)
                .collect::<Vec<_>>()
        };
        let column = |key| match key {
            Key::Text(texts, field) => {
                let numbers = UInt64Array::from(read(&field));
                Ok(take(&texts.into_values(), &numbers, None)?)
            }
            Key::Fixed {
                kind,
                fields,
                is_null,
            } => {
                let flags = read(&is_null);
                let nulls = flags.contains(&1);
                let nulls = nulls.then(|| flags.iter().map(|&it| it == 0).collect::<NullBuffer>());
                words::to_array(&kind, &fields.iter().map(read).collect::<Vec<_>>(), nulls)
            }
        };
        self.keys.into_iter().map(column).collect()
    }
}

#[inline(never)]
fn guess<const WIDTH: usize>(slots: &Slots, known: &[u64], rows: &[u64], numbers: &mut [usize]) {
    guess_any(slots, known, rows, WIDTH, numbers);
}

#[inline(always)]
fn guess_any(slots: &Slots, known: &[u64], rows: &[u64], width: usize, numbers: &mut [usize]) {
    for (row, number) in rows.chunks_exact(width).zip(numbers) {
        let guess = slots.guess(slots::hash(row));
        *number = select_unpredictable(has_row(known, guess, row), guess, UNKNOWN);
    }
}

#[inline(always)]
fn has_row(rows: &[u64], number: usize, row: &[u64]) -> bool {
    let start = number.wrapping_mul(row.len());
    let known = rows.get(start..start.wrapping_add(row.len()));
    known.is_some_and(|known| known.iter().zip(row).fold(0, |bits, (a, b)| bits | a ^ b) == 0)
}

impl Key {
    fn pack(&mut self, column: &ArrayRef, packed: &mut [u64], width: usize) -> Result<()> {
        match self {
            Self::Text(texts, field) => {
                let numbers = texts.number(column)?.into_iter();
                field.fill(packed, width, numbers.map(|number| number as u64));
            }
            Self::Fixed {
                kind,
                fields,
                is_null,
            } => {
                let mut words = match kind.is_floating() {
                    true => words::of(&canonical_floats(column.clone())?),
                    false => words::of(column),
                };
                if let Some(nulls) = column.nulls() {
                    for row in (!nulls.inner()).set_indices() {
                        words.iter_mut().for_each(|words| words[row] = 0);
                        packed[row * width + is_null.word] |= 1 << is_null.shift;
                    }
                }
                for (field, words) in fields.iter().zip(words) {
                    field.fill(packed, width, words.into_iter());
                }
            }
        }
        Ok(())
    }
}

impl Field {
    fn fill(self, packed: &mut [u64], width: usize, values: impl Iterator<Item = u64>) {
        for (row, value) in packed.chunks_exact_mut(width).zip(values) {
            row[self.word] |= value.wrapping_shl(self.shift);
        }
    }
}
