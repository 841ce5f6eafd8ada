//! Statistics of a list. With `array_agg` they make aggregates. All of them pass over nulls.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, MapArray, StructArray, UInt64Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, partition, sort_limit, take};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, exec_err, not_impl_err};
use datafusion::error::Result;

use super::form::{Form, count_entries};
use super::row::{Row, count};
use crate::functions::canonical_floats;

pub(super) const FORMS: &[Form] = &[
    Form::new(
        "len|length(list LIST) BIGINT",
        "Its items, with the nulls.",
        |row| Ok(count(row.list(0).len())),
    ),
    Form::new("list_count(list LIST) BIGINT", "Without them.", |row| {
        let items = row.list(0);
        Ok(count(items.len() - items.logical_null_count()))
    }),
    Form::new(
        "list_unique|array_unique(list LIST) BIGINT",
        "Its distinct items.",
        |row| Ok(count(runs(&sorted(row, false)?)?.len())),
    ),
    Form::new(
        "list_mode(list LIST, descending BOOLEAN?) ITEM",
        "The commonest item. Of several, the first in order.",
        |row| {
            let items = sorted(row, row.given(1, Row::boolean) == Some(true))?;
            let longest = runs(&items)?.into_iter().rev().max_by_key(Range::len);
            item(&items, longest.map(|run| run.start))
        },
    ),
    Form::new(
        "list_quantile_disc(list LIST, fraction DOUBLE, descending BOOLEAN?) ITEM",
        "The first item in order that has this fraction of them at or before it.",
        |row| {
            let items = sorted(row, row.given(2, Row::boolean) == Some(true))?;
            let fraction = fraction(row)?;
            // As floats, 0.07 times 100 is just over 7.
            let rank = (fraction * items.len() as f64 * (1.0 - 2.0 * f64::EPSILON)).ceil();
            item(
                &items,
                (!items.is_empty()).then(|| rank.max(1.0) as usize - 1),
            )
        },
    ),
    Form::new(
        "list_quantile_cont(list DOUBLE[], fraction DOUBLE, descending BOOLEAN?) DOUBLE",
        "The same, between the two nearest items.",
        |row| match row.given(2, Row::boolean) {
            Some(true) => Ok(quantile(doubles(row), 1.0 - fraction(row)?).into()),
            _ => Ok(quantile(doubles(row), fraction(row)?).into()),
        },
    ),
    Form::new(
        "list_histogram(list LIST) MAP",
        "How often it has each item.",
        histogram,
    ),
    Form::new("list_median(list DOUBLE[]) DOUBLE", "The median.", |row| {
        Ok(median(doubles(row)).into())
    }),
    Form::new(
        "list_mad(list DOUBLE[]) DOUBLE",
        "The median distance from the median.",
        |row| {
            let numbers = doubles(row);
            let distances = |middle: f64| numbers.iter().map(|x| (x - middle).abs()).collect();
            Ok(median(numbers.clone())
                .map(distances)
                .and_then(median)
                .into())
        },
    ),
    Form::new("list_entropy(list LIST) DOUBLE", "In bits.", |row| {
        let items = sorted(row, false)?;
        let share = |run: Range<usize>| run.len() as f64 / items.len() as f64;
        let shares = runs(&items)?.into_iter().map(share);
        Ok(shares.fold(0.0, |bits, it| bits - it * it.log2()).into())
    }),
    Form::new(
        "list_skewness(list DOUBLE[]) DOUBLE",
        "Of a sample.",
        |row| {
            let (n, moment) = standard_moment(row, 3);
            Ok((n > 2.0)
                .then(|| moment * (n * (n - 1.0)).sqrt() / (n - 2.0))
                .into())
        },
    ),
    Form::new(
        "list_kurtosis(list DOUBLE[]) DOUBLE",
        "The excess kurtosis of a sample.",
        |row| {
            let (n, moment) = standard_moment(row, 4);
            let excess =
                (n - 1.0) * ((n + 1.0) * moment - 3.0 * (n - 1.0)) / ((n - 2.0) * (n - 3.0));
            Ok((n > 3.0 && !moment.is_nan()).then_some(excess).into())
        },
    ),
    Form::new(
        "list_kurtosis_pop(list DOUBLE[]) DOUBLE",
        "That of a population.",
        |row| {
            let (_, moment) = standard_moment(row, 4);
            Ok((!moment.is_nan()).then_some(moment - 3.0).into())
        },
    ),
];

fn sorted(row: &Row, descending: bool) -> Result<ArrayRef> {
    let items = match row.list(0) {
        floats if floats.data_type().is_floating() => canonical_floats(floats)?,
        other if matches!(other.data_type(), DataType::Interval(_)) => {
            return not_impl_err!("this statistic of intervals");
        }
        other => other,
    };
    let known = items.len() - items.logical_null_count();
    if known == 0 {
        return Ok(items.slice(0, 0));
    }
    let order = SortOptions::new(descending, false);
    Ok(sort_limit(&items, Some(order), Some(known))?)
}

/// Where each distinct item lies among sorted ones.
fn runs(sorted: &ArrayRef) -> Result<Vec<Range<usize>>> {
    Ok(partition(std::slice::from_ref(sorted))?.ranges())
}

fn item(items: &ArrayRef, index: Option<usize>) -> Result<ScalarValue> {
    index.map_or(Ok(ScalarValue::Null), |it| {
        ScalarValue::try_from_array(items, it)
    })
}

fn doubles(row: &Row) -> Vec<f64> {
    let items = row.list(0);
    items
        .as_primitive::<Float64Type>()
        .iter()
        .flatten()
        .collect()
}

fn fraction(row: &Row) -> Result<f64> {
    match row.double(1) {
        fraction @ 0.0..=1.0 => Ok(fraction),
        other => exec_err!("a quantile's fraction must be from 0 to 1, and not {other}"),
    }
}

fn median(numbers: Vec<f64>) -> Option<f64> {
    quantile(numbers, 0.5)
}

fn quantile(mut numbers: Vec<f64>, fraction: f64) -> Option<f64> {
    let order = |a: &f64, b: &f64| a.is_nan().cmp(&b.is_nan()).then(a.total_cmp(b));
    let position = fraction * numbers.len().checked_sub(1)? as f64;
    let (_, &mut lower, above) = numbers.select_nth_unstable_by(position as usize, order);
    let upper = above.iter().copied().min_by(order).unwrap_or(lower);
    Some(match position.fract() {
        weight if weight == 0.0 || upper == lower => lower,
        weight if (upper - lower).is_finite() => lower + weight * (upper - lower),
        weight => lower * (1.0 - weight) + upper * weight,
    })
}

fn histogram(row: &Row) -> Result<ScalarValue> {
    let items = sorted(row, false)?;
    let runs = runs(&items)?;
    let entries = count_entries(items.data_type().clone());
    let (DataType::Struct(fields), 1..) = (entries.data_type(), runs.len()) else {
        return Ok(ScalarValue::Null);
    };
    let firsts = UInt64Array::from_iter_values(runs.iter().map(|run| run.start as u64));
    let counts = Int64Array::from_iter_values(runs.iter().map(|run| run.len() as i64));
    let columns = vec![take(&items, &firsts, None)?, Arc::new(counts)];
    let pairs = StructArray::try_new(fields.clone(), columns, None)?;
    let offsets = OffsetBuffer::from_lengths([runs.len()]);
    Ok(ScalarValue::Map(
        MapArray::try_new(entries, offsets, pairs, None, false)?.into(),
    ))
}

/// How many numbers there are, and their central moment of this order in standard deviations.
fn standard_moment(row: &Row, order: i32) -> (f64, f64) {
    let numbers = doubles(row);
    let n = numbers.len() as f64;
    // From the first one, equal numbers have a mean that is exact.
    let offsets = || numbers.iter().map(|x| x - numbers[0]);
    let mean = offsets().sum::<f64>() / n;
    let moment = |order| offsets().map(|x| (x - mean).powi(order)).sum::<f64>() / n;
    (n, moment(order) / moment(2).sqrt().powi(order))
}
