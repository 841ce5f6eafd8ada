//! Collects the rows' sort keys, and turns them into digits: columns of numbers that sort as the
//! keys do, in as few bits as their ranges need.

use datafusion::arrow::array::{Array, NullBufferBuilder, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalSortExpr;

use super::order::Digit;
use crate::numbering::Texts;
use crate::words;

/// The distinct texts are sorted by comparison, in one step.
const MOST_TEXTS: usize = 256 << 10;

pub(super) struct Keys {
    keys: Vec<Key>,
    rows: usize,
}

struct Key {
    by: PhysicalSortExpr,
    /// For a key of text, whose one word is then its number here.
    texts: Option<Texts>,
    words: Vec<Vec<u64>>,
    nulls: NullBufferBuilder,
}

impl Keys {
    pub(super) fn new(order: &[PhysicalSortExpr], input: &Schema) -> Result<Self> {
        let key = |by: &PhysicalSortExpr| {
            let kind = by.expr.data_type(input)?;
            Ok(Key {
                by: by.clone(),
                texts: kind.is_string().then(Texts::default),
                words: vec![Vec::new(); words::bits(&kind).len().max(1)],
                nulls: NullBufferBuilder::new(0),
            })
        };
        Ok(Self {
            keys: order.iter().map(key).collect::<Result<_>>()?,
            rows: 0,
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn has_many_texts(&self) -> bool {
        self.texts().any(|texts| texts.len() > MOST_TEXTS)
    }

    /// With what sorting them will take.
    pub(super) fn size(&self) -> usize {
        let words = self.keys.iter().flat_map(|key| &key.words);
        let words = words.map(Vec::capacity).sum::<usize>() + 3 * self.rows;
        words * size_of::<u64>() + self.texts().map(Texts::size).sum::<usize>()
    }

    fn texts(&self) -> impl Iterator<Item = &Texts> {
        self.keys.iter().filter_map(|key| key.texts.as_ref())
    }

    pub(super) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        self.rows += rows;
        for key in &mut self.keys {
            let values = key.by.expr.evaluate(batch)?.into_array(rows)?;
            let words = match &mut key.texts {
                Some(texts) => vec![
                    texts
                        .number(&values)?
                        .into_iter()
                        .map(|it| it as u64)
                        .collect(),
                ],
                None => words::of(&values),
            };
            for (all, new) in key.words.iter_mut().zip(words) {
                all.extend(new);
            }
            match values.nulls() {
                Some(nulls) => key.nulls.append_buffer(nulls),
                None => key.nulls.append_n_non_nulls(rows),
            }
        }
        Ok(())
    }

    pub(super) fn into_digits(self) -> impl Iterator<Item = Digit> {
        self.keys.into_iter().flat_map(Key::into_digits)
    }
}

impl Key {
    fn into_digits(mut self) -> Vec<Digit> {
        let options = self.by.options;
        if let Some(texts) = self.texts {
            let ranks = ranks(texts);
            for word in &mut self.words[0] {
                *word = ranks[*word as usize];
            }
        }
        let mut digits = Vec::new();
        if let Some(nulls) = self.nulls.finish() {
            // Nulls must tie, and should not widen the range.
            let known = nulls.valid_indices().next().unwrap_or(0);
            for row in (!nulls.inner()).set_indices() {
                self.words
                    .iter_mut()
                    .for_each(|words| words[row] = words[known]);
            }
            let is_known = nulls.iter().map(u64::from).collect();
            digits.push(digit(is_known, !options.nulls_first));
        }
        digits.extend(
            self.words
                .into_iter()
                .map(|it| digit(it, options.descending)),
        );
        digits
    }
}

/// The place of each text among them all.
fn ranks(texts: Texts) -> Vec<u64> {
    let texts = texts.into_values();
    let mut sorted: Vec<_> = texts.iter().zip(0..).collect();
    sorted.sort_unstable();
    let mut ranks = vec![0; sorted.len()];
    for (rank, (_, number)) in (0..).zip(sorted) {
        ranks[number] = rank;
    }
    ranks
}

fn digit(mut values: Vec<u64>, is_descending: bool) -> Digit {
    let least = values.iter().copied().min().unwrap_or(0);
    let most = values.iter().copied().max().unwrap_or(0);
    let first = if is_descending { most } else { least };
    values.iter_mut().for_each(|it| *it = it.abs_diff(first));
    Digit {
        values,
        bits: u64::BITS - (most - least).leading_zeros(),
    }
}
