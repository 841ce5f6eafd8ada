//! Numbers the distinct rows of several keys. Each row is packed into a few words, in which a text
//! is its own number.

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use super::slots::{self, STRIDE, Slots};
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
        // A constant width unrolls the loops over a row's words.
        Ok(match self.width {
            1 => self.look_up(&packed, 1),
            2 => self.look_up(&packed, 2),
            3 => self.look_up(&packed, 3),
            width => self.look_up(&packed, width),
        })
    }

    #[inline(always)]
    fn look_up(&mut self, packed: &[u64], width: usize) -> Vec<usize> {
        let mut numbers = vec![0; packed.len() / width];
        let mut hashes = [0; STRIDE];
        for (stride, numbers) in packed
            .chunks(STRIDE * width)
            .zip(numbers.chunks_mut(STRIDE))
        {
            let rows = stride.chunks_exact(width);
            for (hash, row) in hashes.iter_mut().zip(rows.clone()) {
                *hash = slots::hash(row);
            }
            self.slots.prepare(self.count, &hashes[..numbers.len()]);
            for ((number, &hash), row) in numbers.iter_mut().zip(&hashes).zip(rows) {
                *number = self.slots.number(hash, self.count, |it| {
                    let known = &self.words[it.wrapping_mul(width)..][..width];
                    known.iter().zip(row).all(|(known, word)| known == word)
                });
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
