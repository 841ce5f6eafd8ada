//! Dates and timestamps: their parts, and what lies between two of them.

use chrono::{
    DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike,
};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::form::Form;
use super::row::{Row, date, interval, out_of_range, timestamp};
use crate::types::UTC;

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

pub(super) const FORMS: &[Form] = &[
    Form::new("dayname(day TIMESTAMP) TEXT", "In English.", |row| {
        Ok(row.timestamp(0)?.format("%A").to_string().into())
    }),
    Form::new("monthname(day TIMESTAMP) TEXT", "In English.", |row| {
        Ok(row.timestamp(0)?.format("%B").to_string().into())
    }),
    Form::new("last_day(day TIMESTAMP) DATE", "Of its month.", |row| {
        let day = row.timestamp(0)?.date();
        let last = day.with_day(day.num_days_in_month().into());
        last.map(date).ok_or_else(out_of_range)
    }),
    Form::new(
        "date_diff|datediff(unit TEXT, start TIMESTAMP, end TIMESTAMP) BIGINT",
        "How many times the unit turns over between them. A week is any seven days.",
        date_diff,
    ),
    Form::new(
        "date_sub|datesub(unit TEXT, start TIMESTAMP, end TIMESTAMP) BIGINT",
        "How many whole units lie between them.",
        date_sub,
    ),
    Form::new(
        "age(end TIMESTAMP, start TIMESTAMP) INTERVAL",
        "Their difference in years, months, days and time.",
        |row| age(row.timestamp(0)?, row.timestamp(1)?),
    ),
    Form::new(
        "time_bucket(width INTERVAL, day DATE, origin DATE?) DATE",
        "The start of its bucket. Buckets start on 2000-01-03, a Monday, or for months on 2000-01-01.",
        |row| {
            let midnight = |row: &Row, at| row.date(at).map(|it| it.and_time(NaiveTime::MIN));
            let origin = row.given(2, midnight).transpose()?;
            bucket(row.interval(0), midnight(row, 1)?, origin).map(|it| date(it.date()))
        },
    ),
    Form::new(
        "time_bucket(width INTERVAL, time TIMESTAMP, origin TIMESTAMP?) TIMESTAMP",
        "The same, on the clock of its zone.",
        |row| {
            let origin = row.given(2, Row::timestamp).transpose()?;
            bucket(row.interval(0), row.timestamp(1)?, origin).map(timestamp)
        },
    ),
    Form::new(
        "make_timestamp(year BIGINT, month BIGINT, day BIGINT, hour BIGINT, minute BIGINT, seconds DOUBLE) TIMESTAMP",
        "From its parts.",
        |row| {
            let invalid = || exec_datafusion_err!("make_timestamp has a part that is out of range");
            from_parts(row).map(timestamp).ok_or_else(invalid)
        },
    ),
    Form::new(
        "make_timestamp(microseconds BIGINT) TIMESTAMP",
        "Since 1970.",
        |row| since_1970(Some(row.integer(0))),
    ),
    Form::new(
        "epoch_ms(milliseconds BIGINT) TIMESTAMP",
        "Since 1970.",
        |row| since_1970(row.integer(0).checked_mul(1000)),
    ),
    Form::new("epoch_ms(time TIMESTAMP) BIGINT", "The reverse.", |row| {
        Ok((row.instant(0)?.timestamp_micros() / 1000).into())
    }),
    Form::new(
        "epoch_us(time TIMESTAMP) BIGINT",
        "Its microseconds since 1970.",
        |row| Ok(row.instant(0)?.timestamp_micros().into()),
    ),
    Form::new(
        "timezone(zone TEXT, time TIMESTAMPTZ) TIMESTAMP",
        "What the zone's clocks show then. This is PostgreSQL's `AT TIME ZONE`.",
        |row| {
            let local = row.instant(1)?.with_timezone(&zone(row)?).fixed_offset();
            let local = local.naive_utc().checked_add_offset(*local.offset());
            local.map(timestamp).ok_or_else(out_of_range)
        },
    ),
    Form::new(
        "timezone(zone TEXT, time TIMESTAMP) TIMESTAMPTZ",
        "When they show this. So is this.",
        |row| {
            let (zone, local) = (zone(row)?, row.timestamp(1)?);
            // A time that clocks skip has the offset from before they did.
            let skipped = || {
                let earlier = local.checked_sub_signed(TimeDelta::days(1))?;
                let earlier = zone.from_local_datetime(&earlier).latest()?;
                earlier.checked_add_signed(TimeDelta::days(1))
            };
            let instant = zone.from_local_datetime(&local).latest().or_else(skipped);
            let ticks = instant.ok_or_else(out_of_range)?.timestamp_micros();
            Ok(ScalarValue::TimestampMicrosecond(
                Some(ticks),
                Some(UTC.into()),
            ))
        },
    ),
];

enum Unit {
    Months(i64),
    Microseconds(i64),
}

fn unit(name: &str) -> Result<Unit> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "millennium" | "millennia" => Unit::Months(12_000),
        "century" | "centuries" => Unit::Months(1200),
        "decade" | "decades" => Unit::Months(120),
        "year" | "years" | "y" | "yr" => Unit::Months(12),
        "quarter" | "quarters" => Unit::Months(3),
        "month" | "months" | "mon" => Unit::Months(1),
        "week" | "weeks" | "w" => Unit::Microseconds(7 * DAY),
        "day" | "days" | "d" => Unit::Microseconds(DAY),
        "hour" | "hours" | "h" | "hr" => Unit::Microseconds(3600 * SECOND),
        "minute" | "minutes" | "min" | "m" => Unit::Microseconds(60 * SECOND),
        "second" | "seconds" | "sec" | "s" => Unit::Microseconds(SECOND),
        "millisecond" | "milliseconds" | "ms" => Unit::Microseconds(1000),
        "microsecond" | "microseconds" | "us" => Unit::Microseconds(1),
        _ => return exec_err!("'{name}' is not a unit of time, such as 'day' or 'month'"),
    })
}

/// An offset would mean its opposite in PostgreSQL.
fn zone(row: &Row) -> Result<Tz> {
    match row.text(0) {
        name if name.starts_with(['+', '-']) => exec_err!("timezone takes a zone's name"),
        name => Ok(name.parse()?),
    }
}

fn month_number(time: NaiveDateTime) -> i64 {
    12 * i64::from(time.year()) + i64::from(time.month0())
}

fn ticks(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

fn since_1970(microseconds: Option<i64>) -> Result<ScalarValue> {
    let time = microseconds.and_then(DateTime::from_timestamp_micros);
    Ok(timestamp(time.ok_or_else(out_of_range)?.naive_utc()))
}

fn difference(end: i64, start: i64) -> Result<i64> {
    end.checked_sub(start).ok_or_else(out_of_range)
}

/// By how much clocks were put forward between the second and third arguments, where that counts.
fn clock_change(row: &Row, unit: i64) -> Result<i64> {
    let offset = |at| row.instant(at).map(|it| it.offset().local_minus_utc());
    Ok(i64::from(unit < DAY) * i64::from(offset(2)? - offset(1)?) * SECOND)
}

fn date_diff(row: &Row) -> Result<ScalarValue> {
    let (start, end) = (row.timestamp(1)?, row.timestamp(2)?);
    let turns = |size: i64| difference(ticks(end).div_euclid(size), ticks(start).div_euclid(size));
    Ok(ScalarValue::from(match unit(row.text(0))? {
        Unit::Months(size) => {
            month_number(end).div_euclid(size) - month_number(start).div_euclid(size)
        }
        Unit::Microseconds(size) if size > DAY => turns(DAY)? / (size / DAY),
        Unit::Microseconds(size) => difference(turns(size)?, clock_change(row, size)? / size)?,
    }))
}

fn date_sub(row: &Row) -> Result<ScalarValue> {
    let (start, end) = (row.timestamp(1)?, row.timestamp(2)?);
    Ok(ScalarValue::from(match unit(row.text(0))? {
        Unit::Months(size) if start <= end => whole_months(start, end)? / size,
        Unit::Months(size) => -whole_months(end, start)? / size,
        Unit::Microseconds(size) => {
            difference(
                difference(ticks(end), ticks(start))?,
                clock_change(row, size)?,
            )? / size
        }
    }))
}

fn whole_months(start: NaiveDateTime, end: NaiveDateTime) -> Result<i64> {
    let months = month_number(end) - month_number(start);
    let reached = start.checked_add_months(Months::new(months as u32));
    Ok(months - i64::from(reached.ok_or_else(out_of_range)? > end))
}

fn age(end: NaiveDateTime, start: NaiveDateTime) -> Result<ScalarValue> {
    let sign = if end < start { -1 } else { 1 };
    let (early, late) = (start.min(end), start.max(end));
    let time_of_day = |it: NaiveDateTime| {
        1000 * SECOND * i64::from(it.num_seconds_from_midnight()) + i64::from(it.nanosecond())
    };
    let nanoseconds = time_of_day(late) - time_of_day(early);
    let mut days = i64::from(late.day()) - i64::from(early.day()) - i64::from(nanoseconds < 0);
    let mut months = month_number(late) - month_number(early);
    if days < 0 {
        days += i64::from(early.num_days_in_month());
        months -= 1;
    }
    let nanoseconds = nanoseconds.rem_euclid(1000 * DAY);
    interval(sign * months, sign * days, (sign * nanoseconds).into())
}

fn bucket(
    width: IntervalMonthDayNano,
    time: NaiveDateTime,
    origin: Option<NaiveDateTime>,
) -> Result<NaiveDateTime> {
    const MONDAY_2000: i64 = 10_959 * DAY;
    let length = i128::from(width.days) * i128::from(DAY) + i128::from(width.nanoseconds / 1000);
    let start = match (i64::from(width.months), length) {
        (months @ 1.., 0) => {
            let past =
                (month_number(time) - origin.map_or(12 * 2000, month_number)).rem_euclid(months);
            let first = time
                .date()
                .with_day(1)
                .map(|it| it.and_time(NaiveTime::MIN));
            first.and_then(|it| it.checked_sub_months(Months::new(past as u32)))
        }
        (0, 1..) => {
            let since = i128::from(ticks(time)) - i128::from(origin.map_or(MONDAY_2000, ticks));
            let start = i64::try_from(i128::from(ticks(time)) - since.rem_euclid(length)).ok();
            start
                .and_then(DateTime::from_timestamp_micros)
                .map(|it| it.naive_utc())
        }
        _ => return exec_err!("a bucket's width is some months, or some days and time"),
    };
    start.ok_or_else(out_of_range)
}

fn from_parts(row: &Row) -> Option<NaiveDateTime> {
    let part = |at| u32::try_from(row.integer(at)).ok();
    let day = NaiveDate::from_ymd_opt(row.integer(0).try_into().ok()?, part(1)?, part(2)?)?;
    let minute = match (part(3)?, part(4)?) {
        (24, 0) if row.double(5) == 0.0 => day.succ_opt()?.and_time(NaiveTime::MIN),
        (hour, minute) => day.and_hms_opt(hour, minute, 0)?,
    };
    let seconds = Some(row.double(5)).filter(|it| (0.0..=60.0).contains(it))?;
    minute.checked_add_signed(TimeDelta::microseconds((seconds * 1e6).round() as i64))
}
