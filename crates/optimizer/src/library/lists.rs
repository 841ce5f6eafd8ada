//! Statistics of a list. With `array_agg` they make aggregates. All of them pass over nulls.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{SortOptions, partition, sort_limit};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, exec_err, not_impl_err};
use datafusion::error::Result;

use super::form::Form;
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
            let fraction = row.double(1);
            if !(0.0..=1.0).contains(&fraction) {
                return exec_err!("a quantile's fraction must be from 0 to 1, and not {fraction}");
            }
            // As floats, 0.07 times 100 is just over 7.
            let rank = (fraction * items.len() as f64 * (1.0 - 2.0 * f64::EPSILON)).ceil();
            item(
                &items,
                (!items.is_empty()).then(|| rank.max(1.0) as usize - 1),
            )
        },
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

fn median(mut numbers: Vec<f64>) -> Option<f64> {
    numbers.sort_by(|a, b| a.is_nan().cmp(&b.is_nan()).then(a.total_cmp(b)));
    let upper = *numbers.get(numbers.len() / 2)?;
    Some(numbers[(numbers.len() - 1) / 2].midpoint(upper))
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
