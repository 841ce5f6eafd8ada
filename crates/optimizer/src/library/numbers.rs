//! Numbers.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;

use super::form::Form;
use super::row::{Row, count};

pub(super) const FORMS: &[Form] = &[
    Form::new("sign(x DOUBLE) BIGINT", "-1, 0 or 1.", |row| {
        Ok((i64::from(row.double(0) > 0.0) - i64::from(row.double(0) < 0.0)).into())
    }),
    Form::new(
        "width_bucket(x DOUBLE, low DOUBLE, high DOUBLE, buckets BIGINT) BIGINT",
        "Which of so many equal buckets it is in, from 1. Outside them it is 0, or one more.",
        width_bucket,
    ),
    Form::new(
        "width_bucket(x DOUBLE, bounds DOUBLE[]) BIGINT",
        "How many of the sorted bounds it has reached.",
        |row| {
            let bounds = row.list(1);
            if bounds.null_count() > 0 {
                return exec_err!("a bound of width_bucket cannot be null");
            }
            let bounds = bounds.as_primitive::<Float64Type>().values();
            let x = row.double(0);
            Ok(count(
                bounds.partition_point(|&bound| bound <= x || x.is_nan()),
            ))
        },
    ),
    Form::new(
        "isinf(x DOUBLE) BOOLEAN",
        "Whether it is infinite.",
        |row| Ok(row.double(0).is_infinite().into()),
    ),
    Form::new(
        "isfinite(x DOUBLE) BOOLEAN",
        "Whether it is neither that nor NaN.",
        |row| Ok(row.double(0).is_finite().into()),
    ),
    Form::new(
        "even(x DOUBLE) DOUBLE",
        "The next even number away from zero.",
        |row| {
            Ok(((row.double(0).abs() / 2.0).ceil() * 2.0)
                .copysign(row.double(0))
                .into())
        },
    ),
    Form::new(
        "round_even|roundbankers(x DOUBLE, places BIGINT) DOUBLE",
        "Rounds a half to the even digit.",
        |row| {
            let factor = 10_f64.powf(row.integer(1) as f64);
            let rounded = (row.double(0) * factor).round_ties_even() / factor;
            Ok(if rounded.is_finite() {
                rounded
            } else {
                row.double(0)
            }
            .into())
        },
    ),
    Form::new(
        "hex(x BIGINT) TEXT",
        "In capital hexadecimal digits.",
        |row| Ok(format!("{:X}", row.integer(0)).into()),
    ),
    Form::new("bin|to_bin(x BIGINT) TEXT", "In binary digits.", |row| {
        Ok(format!("{:b}", row.integer(0)).into())
    }),
    Form::new(
        "bit_count(x BIGINT) BIGINT",
        "How many bits are set, of 64.",
        |row| Ok(i64::from(row.integer(0).count_ones()).into()),
    ),
    Form::new(
        "num_nulls(value ANY...) BIGINT",
        "How many of the values are null.",
        |row| {
            Ok(count(
                (0..row.count()).filter(|&at| row.is_null(at)).count(),
            ))
        },
    ),
    Form::new(
        "num_nonnulls(value ANY...) BIGINT",
        "How many are not.",
        |row| {
            Ok(count(
                (0..row.count()).filter(|&at| !row.is_null(at)).count(),
            ))
        },
    ),
];

fn width_bucket(row: &Row) -> Result<ScalarValue> {
    let [x, low, high] = [0, 1, 2].map(|at| row.double(at));
    let buckets = row.integer(3);
    if x.is_nan() || !(high - low).is_finite() || low == high {
        return exec_err!("width_bucket takes a number, and two finite bounds that differ");
    }
    if !(1..=i64::from(i32::MAX)).contains(&buckets) {
        return exec_err!("width_bucket takes from 1 to {} buckets", i32::MAX);
    }
    let direction = (high - low).signum();
    let bucket = match x * direction {
        x if x < low * direction => 0,
        x if x >= high * direction => buckets + 1,
        _ => {
            // A decimal on a bucket's edge may lie just below it as a float.
            let position = buckets as f64 * ((x - low) / (high - low));
            let slack =
                buckets as f64 * 2.0 * f64::EPSILON * x.abs().max(low.abs()) / (high - low).abs();
            ((position + slack.min(1e-6)) as i64 + 1).min(buckets)
        }
    };
    Ok(bucket.into())
}
