//! Reads the commonest columns, which are numbers, dates and text from a dictionary, without making
//! their values.
//!
//! It leaves a dictionary's codes as codes, and decimals in 64 bits. Every other column is the
//! Parquet reader's.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder, new_null_array};
use arrow::datatypes::DataType;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;

use crate::encodings::{delta, hybrid};
use crate::levels::{Levels, spread};
use crate::{Error, Packed, Result};

/// A page is decoded whole, and a few bytes of one can stand for all of a row group's rows.
const MOST_ROWS: i64 = 2 << 20;

pub(crate) struct Flat {
    pages: Box<dyn PageReader>,
    kind: DataType,
    physical: Type,
    is_optional: bool,
    /// The rows that later pages must hold.
    unread: usize,
    dictionary: Option<Dictionary>,
    /// The rows that are decoded, and have not been returned.
    waiting: usize,
    /// The values of the rows that are not null, of which the first `taken` have been returned.
    decoded: Decoded,
    taken: usize,
    /// Of an optional column, which of the waiting rows are null.
    levels: Levels,
}

struct Dictionary {
    values: ArrayRef,
    numbers: Vec<i64>,
}

enum Decoded {
    Codes(Vec<u32>),
    /// Integers, or the bits of floats.
    Numbers(Vec<i64>),
}

/// Whether this reader can give the chunk's values as `kind`, which must be the type that the file
/// gives them.
pub(crate) fn reads(chunk: &ColumnChunkMetaData, kind: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Float64, Int8, Int16, Int32, Int64, Timestamp, Utf8View};
    use Encoding::{DELTA_BINARY_PACKED, PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    let is_known = match (chunk.column_type(), kind) {
        (Type::INT32, Int8 | Int16 | Int32 | Date32 | Decimal128(..))
        | (Type::INT64, Int64 | Timestamp(..) | Decimal128(..))
        | (Type::DOUBLE, Float64) => true,
        (Type::BYTE_ARRAY, Utf8View) => chunk
            .page_encoding_stats_mask()
            .is_some_and(|pages| pages.is_only(PLAIN_DICTIONARY) || pages.is_only(RLE_DICTIONARY)),
        _ => false,
    };
    // Java's writer names this for the levels that a flat column does not have.
    #[expect(deprecated)]
    let encodings = [
        PLAIN,
        PLAIN_DICTIONARY,
        RLE_DICTIONARY,
        DELTA_BINARY_PACKED,
        RLE,
        Encoding::BIT_PACKED,
    ];
    is_known
        && chunk.column_descr().max_rep_level() == 0
        && (1..=MOST_ROWS).contains(&chunk.num_values())
        && chunk
            .encodings()
            .all(|encoding| encodings.contains(&encoding))
}

impl Flat {
    pub(crate) fn new(
        pages: Box<dyn PageReader>,
        chunk: &ColumnChunkMetaData,
        kind: DataType,
    ) -> Self {
        Self {
            pages,
            kind,
            physical: chunk.column_type(),
            is_optional: chunk.column_descr().max_def_level() > 0,
            unread: chunk.num_values() as usize,
            dictionary: None,
            decoded: Decoded::Codes(Vec::new()),
            taken: 0,
            waiting: 0,
            levels: Levels::default(),
        }
    }

    pub(crate) fn next(&mut self, rows: usize) -> Result<Packed> {
        while self.waiting < rows {
            let page = self.pages.get_next_page()?.ok_or(Error::TooFewRows)?;
            self.forget_taken();
            self.decode(&page).ok_or(Error::MalformedPage)?;
        }
        self.waiting -= rows;
        let nulls = self.is_optional.then(|| self.levels.take(rows)).flatten();
        let count = rows - nulls.as_ref().map_or(0, |nulls| nulls.null_count());
        let range = self.taken..self.taken + count;
        self.taken = range.end;
        Ok(match (&self.decoded, &self.dictionary) {
            (Decoded::Numbers(numbers), _) => {
                let numbers = spread(&numbers[range], nulls.as_ref());
                Packed::numbers(&self.kind, numbers, nulls)?
            }
            (Decoded::Codes(codes), Some(Dictionary { values, .. })) if !values.is_empty() => {
                let codes = spread(&codes[range], nulls.as_ref());
                Packed::coded(values.clone(), &codes, nulls)
            }
            _ => Packed::Whole(new_null_array(&self.kind, rows)),
        })
    }

    fn forget_taken(&mut self) {
        let taken = std::mem::take(&mut self.taken);
        match &mut self.decoded {
            Decoded::Codes(codes) => drop(codes.drain(..taken)),
            Decoded::Numbers(numbers) => drop(numbers.drain(..taken)),
        }
    }

    fn decode(&mut self, page: &Page) -> Option<()> {
        let mut bytes = &page.buffer()[..];
        let rows = page.num_values() as usize;
        let levels = match page {
            Page::DictionaryPage {
                encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY,
                ..
            } if self.dictionary.is_none() => {
                self.dictionary = Some(self.dictionary(bytes, rows)?);
                return Some(());
            }
            Page::DataPage { .. } if !self.is_optional => &[][..],
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => with_length(&mut bytes)?,
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => {
                bytes.split_off(..*rep_levels_byte_len as usize)?;
                bytes.split_off(..*def_levels_byte_len as usize)?
            }
            _ => return None,
        };
        self.unread = self.unread.checked_sub(rows)?;
        self.waiting += rows;
        let count = match self.is_optional {
            true => self.levels.push_page(levels, rows)?,
            false => rows,
        };
        if count == 0 {
            return Some(());
        }
        let known = self
            .dictionary
            .as_ref()
            .map_or(&[][..], |dictionary| &dictionary.numbers);

        if matches!(
            page.encoding(),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY
        ) {
            let (&width, bytes) = bytes.split_first()?;
            let values = self.dictionary.as_ref()?.values.len();
            let fill = |codes: &mut [u32]| {
                hybrid(bytes, width, codes)?;
                ((codes.iter().copied().fold(0, u32::max) as usize) < values).then_some(())
            };
            return match &mut self.decoded {
                Decoded::Codes(codes) => append(codes, count, fill),
                Decoded::Numbers(numbers) => {
                    let mut codes = Vec::new();
                    append(&mut codes, count, fill)?;
                    numbers.extend(look_up(&codes, known));
                    Some(())
                }
            };
        }
        // A writer gives up its dictionary once that is too large.
        if let Decoded::Codes(codes) = &mut self.decoded {
            self.decoded = Decoded::Numbers(look_up(codes, known).collect());
        }
        let Decoded::Numbers(numbers) = &mut self.decoded else {
            return None;
        };
        append(numbers, count, |numbers| {
            match (page.encoding(), self.physical) {
                (Encoding::PLAIN, physical) => plain(bytes, physical, numbers),
                (Encoding::DELTA_BINARY_PACKED, Type::INT64) => delta(bytes, numbers),
                (Encoding::DELTA_BINARY_PACKED, Type::INT32) => delta(bytes, numbers).map(|()| {
                    numbers
                        .iter_mut()
                        .for_each(|number| *number = (*number as i32).into())
                }),
                _ => None,
            }
        })
    }

    fn dictionary(&self, mut bytes: &[u8], count: usize) -> Option<Dictionary> {
        // No value takes fewer than four bytes.
        let count = Some(count).filter(|&count| count <= bytes.len() / 4)?;
        if self.physical == Type::BYTE_ARRAY {
            let block = u32::try_from(bytes.len()).ok()?.max(1);
            let mut texts = StringViewBuilder::with_capacity(count).with_fixed_block_size(block);
            for _ in 0..count {
                texts.append_value(str::from_utf8(with_length(&mut bytes)?).ok()?);
            }
            return Some(Dictionary {
                values: Arc::new(texts.finish()),
                numbers: Vec::new(),
            });
        }
        let mut numbers = vec![0; count];
        plain(bytes, self.physical, &mut numbers)?;
        Some(Dictionary {
            values: Packed::numbers(&self.kind, Cow::Borrowed(&numbers), None)
                .ok()?
                .unpack(None)
                .ok()?,
            numbers,
        })
    }
}

/// Appends the `count` values that `fill` gives.
fn append<T: Copy + Default>(
    all: &mut Vec<T>,
    count: usize,
    fill: impl FnOnce(&mut [T]) -> Option<()>,
) -> Option<()> {
    let start = all.len();
    all.resize(start + count, T::default());
    fill(&mut all[start..])
}

fn look_up(codes: &[u32], numbers: &[i64]) -> impl Iterator<Item = i64> {
    // A dictionary of text has no numbers, and its column fails at its first page without codes.
    codes
        .iter()
        .map(|&code| numbers.get(code as usize).copied().unwrap_or_default())
}

fn plain(bytes: &[u8], physical: Type, numbers: &mut [i64]) -> Option<()> {
    fn fill<const N: usize>(
        bytes: &[u8],
        numbers: &mut [i64],
        read: impl Fn([u8; N]) -> i64,
    ) -> Option<()> {
        let stored = bytes.as_chunks().0.get(..numbers.len())?;
        numbers
            .iter_mut()
            .zip(stored)
            .for_each(|(number, bytes)| *number = read(*bytes));
        Some(())
    }
    match physical {
        Type::INT32 => fill(bytes, numbers, |bytes| i32::from_le_bytes(bytes).into()),
        Type::INT64 | Type::DOUBLE => fill(bytes, numbers, i64::from_le_bytes),
        _ => None,
    }
}

fn with_length<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?);
    bytes.split_off(..length as usize)
}
