//! Intervals from numbers, and times a number.

use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;

use super::form::Form;
use super::row::{Row, interval, out_of_range};

const MINUTE: i128 = 60_000_000_000;
const DAY: i128 = 24 * 60 * MINUTE;

pub(super) const FORMS: &[Form] = &[
    Form::new(
        "$times(length INTERVAL, factor DOUBLE) INTERVAL",
        "`*`.",
        |row| scaled(row, |part| part * row.double(1)),
    ),
    Form::new(
        "$divided(length INTERVAL, divisor DOUBLE) INTERVAL",
        "`/`.",
        |row| match row.double(1) {
            0.0 => exec_err!("Divide by zero"),
            divisor => scaled(row, |part| part / divisor),
        },
    ),
    Form::new(
        "$interval(months BIGINT, days BIGINT, minutes BIGINT, seconds DOUBLE) INTERVAL",
        "From its parts.",
        |row| {
            let nanoseconds =
                MINUTE * i128::from(row.integer(2)) + 1000 * whole(row.double(3) * 1e6)?;
            interval(row.integer(0), row.integer(1), nanoseconds)
        },
    ),
    Form::new(
        "$epoch(length INTERVAL) DOUBLE",
        "Its seconds. A year has 365.25 days.",
        |row| {
            let length = row.interval(0);
            let days = 365.25 * f64::from(length.months / 12)
                + 30.0 * f64::from(length.months % 12)
                + f64::from(length.days);
            Ok((86_400.0 * days + length.nanoseconds as f64 / 1e9).into())
        },
    ),
    Form::new(
        "justify_hours(length INTERVAL) INTERVAL",
        "Makes a day of each 24 hours.",
        |row| {
            let length = row.interval(0);
            let all = DAY * i128::from(length.days) + i128::from(length.nanoseconds);
            interval(length.months.into(), (all / DAY) as i64, all % DAY)
        },
    ),
    Form::new(
        "justify_days(length INTERVAL) INTERVAL",
        "Makes a month of each 30 days.",
        |row| {
            let length = row.interval(0);
            let days = 30 * i64::from(length.months) + i64::from(length.days);
            interval(days / 30, days % 30, length.nanoseconds.into())
        },
    ),
    Form::new(
        "justify_interval(length INTERVAL) INTERVAL",
        "Does both.",
        |row| {
            let length = row.interval(0);
            let days = 30 * i128::from(length.months) + i128::from(length.days);
            let all = DAY * days + i128::from(length.nanoseconds);
            let days = (all / DAY) as i64;
            interval(days / 30, days % 30, all % DAY)
        },
    ),
];

fn whole(number: f64) -> Result<i128> {
    match number.abs() < 1e20 {
        true => Ok(number.round_ties_even() as i128),
        false => Err(out_of_range()),
    }
}

/// A fraction of a month becomes days, and one of a day becomes time.
fn scaled(row: &Row, scale: impl Fn(f64) -> f64) -> Result<ScalarValue> {
    let length = row.interval(0);
    let to_six_places = |number: f64| (number * 1e6).round() / 1e6;
    let months = scale(length.months.into());
    let days = scale(length.days.into());
    let spare_days = to_six_places(30.0 * months.fract());
    let spare_seconds = to_six_places(86_400.0 * (days.fract() + spare_days.fract()));
    let days = days.trunc() + spare_days.trunc() + (spare_seconds / 86_400.0).trunc();

    // Whole microseconds stay whole.
    let tick = if length.nanoseconds % 1000 == 0 {
        1000
    } else {
        1
    };
    let spare_ticks = spare_seconds % 86_400.0 * 1e9 / tick as f64;
    let ticks = whole(scale((length.nanoseconds / tick) as f64) + spare_ticks)?;
    let [months, days] = [months.trunc(), days].map(|it| it as i64);
    interval(months, days, ticks * i128::from(tick))
}
