//! `date_trunc` for any year. DataFusion's works in nanoseconds, which reach only from 1677 to
//! 2262.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, TimestampSecondType};
use datafusion::arrow::temporal_conversions::as_datetime_with_timezone;
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::functions::datetime::date_trunc;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use super::internal::Internal;
use super::opaque::ticks_per_day;

/// The calendar, with its days of the week, repeats every 400 years.
const CYCLE_DAYS: i64 = 146_097;

const SECONDS_PER_DAY: i64 = 86_400;

/// Its second argument is a timestamp in seconds, milliseconds or microseconds.
pub(crate) static DATE_TRUNC: Internal =
    Internal::new("$date_trunc", |types| types[1].clone(), run).strict();

fn run(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let times = call.args[1].to_array(call.number_rows)?;
    let DataType::Timestamp(unit, zone) = times.data_type() else {
        return internal_err!("{} is not a timestamp", times.data_type());
    };
    let day = ticks_per_day(*unit);
    let cycle = CYCLE_DAYS * day;
    let ticks = cast(&times, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let is_near = |time: &i64| time.unsigned_abs() <= cycle.unsigned_abs() / 2;
    if ticks.iter().flatten().all(|time| is_near(&time)) {
        return date_trunc().invoke_with_args(call);
    }

    // A far time is moved to the same local time in the cycle around 1970, and then back. No zone
    // changes its offset that far out.
    let zone = zone.as_deref().map(str::parse::<Tz>).transpose()?;
    let out_of_range = || exec_datafusion_err!("a timestamp is out of range");
    let shift = |time: i64| {
        let second = day / SECONDS_PER_DAY;
        let local = as_datetime_with_timezone::<TimestampSecondType>(
            time / second,
            zone.unwrap_or("+00:00".parse()?),
        );
        let local = local.ok_or_else(out_of_range)?;
        let offset = (local.naive_local() - local.naive_utc()).num_seconds() * second;
        Result::<_>::Ok((time + cycle / 2).div_euclid(cycle) * cycle - offset)
    };
    let far = ticks.iter().map(|time| time.filter(|time| !is_near(time)));
    let shifts = far
        .map(|time| time.map(shift).transpose())
        .collect::<Result<Vec<_>>>()?;
    let moved = ticks
        .iter()
        .zip(&shifts)
        .map(|(time, shift)| Some(time? - (*shift)?));
    let moved = truncated(&call, moved.collect(), &DataType::Timestamp(*unit, None))?;
    let near = ticks.iter().map(|time| time.filter(is_near));
    let near = truncated(&call, near.collect(), times.data_type())?;

    let rows = near.iter().zip(&moved).zip(shifts);
    let all: Int64Array = rows
        .map(|((near, moved), shift)| near.or_else(|| Some(moved? + shift?)))
        .collect();
    Ok(ColumnarValue::Array(cast(&all, times.data_type())?))
}

/// What DataFusion's function gives for `ticks`, taken as timestamps of this type.
fn truncated(call: &ScalarFunctionArgs, ticks: Int64Array, kind: &DataType) -> Result<Int64Array> {
    let times: ArrayRef = cast(&ticks, kind)?;
    let field = Arc::new(Field::new("time", kind.clone(), true));
    let truncated = date_trunc().invoke_with_args(ScalarFunctionArgs {
        args: vec![call.args[0].clone(), ColumnarValue::Array(times)],
        arg_fields: vec![call.arg_fields[0].clone(), field.clone()],
        number_rows: ticks.len(),
        return_field: field,
        config_options: call.config_options.clone(),
    })?;
    Ok(cast(&truncated.into_array(ticks.len())?, &DataType::Int64)?
        .as_primitive()
        .clone())
}
