//! Numbers distinct texts.
//!
//! Text from a dictionary, or from a join's table, comes again and again as the same view of the
//! same buffers. Such a view is known by its bits, and its bytes are not read.

use std::hash::BuildHasher;
use std::hint::{black_box, select_unpredictable};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::RandomState;
use datafusion::error::Result;

use super::slots::{self, STRIDE, Slots, UNKNOWN};

/// Stands for a null. No view has these bits, since an empty text's are all zero.
const NULL: u128 = u128::MAX << 32;

const MOST_KNOWN_VIEWS: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Texts {
    slots: Slots,
    values: StringViewBuilder,
    /// The view by which each first came. That of a short text is the text.
    views: Vec<u128>,
    known: KnownViews,
}

/// The numbers of some long texts' views into one list of buffers.
#[derive(Default)]
struct KnownViews {
    /// While they are held, no other text can come to lie at their addresses.
    buffers: Vec<Buffer>,
    /// How many rows have come with them.
    rows: usize,
    /// Each has a text's place, its length and its number. Their count is 0 or a power of two.
    entries: Vec<(u64, u32, u32)>,
}

fn is_short(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}

#[inline(always)]
fn hash_short(view: u128) -> u32 {
    slots::hash(&[view as u64, (view >> 64) as u64])
}

impl Texts {
    pub(crate) fn len(&self) -> usize {
        self.views.len()
    }

    pub(crate) fn size(&self) -> usize {
        let views = self.views.capacity() * size_of::<u128>();
        let known = size_of_val(&self.known.entries[..]);
        self.slots.size() + self.values.allocated_size() + views + known
    }

    pub(crate) fn into_values(mut self) -> StringViewArray {
        self.values.finish()
    }

    pub(crate) fn number(&mut self, texts: &ArrayRef) -> Result<Vec<usize>> {
        let texts = cast(texts, &DataType::Utf8View)?;
        let texts = texts.as_string_view();
        self.known.follow(texts);
        let mut views = std::borrow::Cow::Borrowed(&texts.views()[..]);
        if let Some(nulls) = texts.nulls().filter(|nulls| nulls.null_count() > 0) {
            let views = views.to_mut();
            (!nulls.inner())
                .set_indices()
                .for_each(|row| views[row] = NULL);
        }

        let mut numbers = vec![0; texts.len()];
        let mut left = Vec::new();
        let strides = views.chunks(STRIDE).zip(numbers.chunks_mut(STRIDE));
        for (first, (views, numbers)) in (0..).step_by(STRIDE).zip(strides) {
            self.slots.reserve(self.len());
            if self.guess(views, numbers) {
                continue;
            }
            let text = |index: usize| texts.value(first + index);
            let hash = |index: usize| match is_short(views[index]) {
                true => hash_short(views[index]),
                false => RandomState::default().hash_one(text(index).as_bytes()) as u32,
            };
            let unknown = (0..views.len()).filter(|&index| numbers[index] == UNKNOWN);
            left.clear();
            left.extend(unknown.map(|index| (index, hash(index))));
            self.fetch(left.iter().map(|&(_, hash)| hash));
            for &(index, hash) in &left {
                numbers[index] = self.of(views[index], hash, || text(index));
            }
        }
        Ok(numbers)
    }

    /// Numbers the texts that it can tell by their views, and returns whether that is all of them.
    #[inline(never)]
    fn guess(&self, views: &[u128], numbers: &mut [usize]) -> bool {
        for (&view, number) in views.iter().zip(&mut *numbers) {
            *number = if is_short(view) {
                let guess = self.slots.guess(hash_short(view));
                select_unpredictable(self.views.get(guess) == Some(&view), guess, UNKNOWN)
            } else {
                self.known.get(view)
            };
        }
        !numbers.contains(&UNKNOWN)
    }

    /// Brings the texts that will be compared into the cache, all at once.
    fn fetch(&self, hashes: impl Iterator<Item = u32>) {
        let numbers = hashes
            .filter(|_| self.len() > 0)
            .map(|hash| self.slots.guess(hash));
        let numbers: Vec<_> = numbers.collect();
        let texts = numbers.iter().map(|&number| self.values.get_value(number));
        let ends = texts.map(|text| text.first().unwrap_or(&0) ^ text.last().unwrap_or(&0));
        black_box(ends.fold(0, u8::wrapping_add));
    }

    #[inline(always)]
    fn of<'a>(&mut self, view: u128, hash: u32, text: impl Fn() -> &'a str) -> usize {
        let next = self.len();
        let number = if is_short(view) {
            self.slots.number(hash, next, |it| self.views[it] == view)
        } else {
            let is_it = |it| self.values.get_value(it) == text().as_bytes();
            let number = self.slots.number(hash, next, is_it);
            self.known.put(view, number);
            number
        };
        if number == next {
            self.views.push(view);
            self.values.append_option((view != NULL).then(text));
        }
        number
    }
}

impl KnownViews {
    /// It makes entries only once more rows have come than the buffers can have distinct texts.
    fn follow(&mut self, texts: &StringViewArray) {
        let buffers = texts.data_buffers();
        let are_same = buffers.len() == self.buffers.len()
            && buffers
                .iter()
                .zip(&self.buffers)
                .all(|(new, old)| new.ptr_eq(old));
        if !are_same {
            *self = Self {
                buffers: buffers.to_vec(),
                ..Self::default()
            };
        }
        self.rows += texts.len();
        let bytes: usize = buffers.iter().map(Buffer::len).sum();
        let most_texts = bytes / MAX_INLINE_VIEW_LEN as usize;
        if self.entries.is_empty() && (1..self.rows).contains(&most_texts) {
            let count = (2 * most_texts).next_power_of_two();
            self.entries = vec![(0, 0, 0); count.min(MOST_KNOWN_VIEWS)];
        }
    }

    #[inline(always)]
    fn index(&self, view: u128) -> usize {
        slots::hash(&[(view >> 64) as u64]) as usize & self.entries.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn get(&self, view: u128) -> usize {
        let Some(&(place, length, number)) = self.entries.get(self.index(view)) else {
            return UNKNOWN;
        };
        let is_it = (place == (view >> 64) as u64) & (length == view as u32);
        select_unpredictable(is_it, number as usize, UNKNOWN)
    }

    #[inline(always)]
    fn put(&mut self, view: u128, number: usize) {
        let index = self.index(view);
        if let Some(entry) = self.entries.get_mut(index) {
            *entry = ((view >> 64) as u64, view as u32, number as u32);
        }
    }
}
