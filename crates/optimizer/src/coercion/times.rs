//! The unit and the zone that dates and timestamps share.
//!
//! DataFusion takes nanoseconds, which end in 2262, wherever a date, text or `TIMESTAMP` meets a
//! column. We take microseconds, unless a value needs more.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::datetime::date_trunc;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, lit};

use crate::functions::DATE_TRUNC;
use crate::library;
use crate::logical::{any_part, cast, replace};

pub(super) fn unify(
    operands: &mut [&mut Expr],
    schema: &DFSchema,
    session_zone: Option<&str>,
) -> Result<()> {
    let types = operands
        .iter()
        .map(|operand| operand.get_type(schema))
        .collect::<Result<Vec<_>>>()?;
    unify_times_of_day(operands, &types);
    let is_date = |kind: &DataType| matches!(kind, DataType::Date32 | DataType::Date64);
    let is_timestamp = |kind: &DataType| matches!(kind, DataType::Timestamp(..));
    let is_time =
        |kind: &DataType| is_timestamp(kind) || is_date(kind) || kind.is_string() || kind.is_null();
    let is_alike = types
        .iter()
        .filter(|kind| !kind.is_null())
        .all(|kind| Some(kind) == types.iter().find(|it| !it.is_null()));
    if is_alike || !types.iter().any(is_timestamp) || !types.iter().all(is_time) {
        return Ok(());
    }

    operands.iter_mut().for_each(|operand| add_seconds(operand));
    let zone = types.iter().find_map(|kind| match kind {
        DataType::Timestamp(_, zone) => zone.clone(),
        _ => None,
    });
    let unit = common_unit(operands, &types);
    for (operand, kind) in operands.iter_mut().zip(&types) {
        // A date starts at midnight in the session's zone.
        if is_date(kind) && zone.is_some() {
            let zone = Arc::from(session_zone.unwrap_or("+00:00"));
            replace(operand, |date| {
                cast(date, DataType::Timestamp(unit, Some(zone)))
            });
        }
        let common = DataType::Timestamp(unit, zone.clone());
        if operand.get_type(schema)? != common {
            replace(operand, |time| cast(time, common));
        }
    }
    Ok(())
}

/// DataFusion finds no common type for two units of them, and a `TIME` literal is in nanoseconds.
pub(crate) fn unify_times_of_day(operands: &mut [&mut Expr], types: &[DataType]) {
    let is_time = |kind: &&DataType| matches!(kind, DataType::Time32(_) | DataType::Time64(_));
    let first = types.iter().find(is_time);
    if types.iter().filter(is_time).all(|kind| Some(kind) == first) {
        return;
    }
    for (operand, _) in operands
        .iter_mut()
        .zip(types)
        .filter(|(_, kind)| is_time(kind))
    {
        replace(operand, |time| {
            cast(time, DataType::Time64(TimeUnit::Nanosecond))
        });
    }
}

fn common_unit(operands: &[&mut Expr], types: &[DataType]) -> TimeUnit {
    let has_columns = operands.iter().any(|operand| !is_constant(operand));
    let needs_nanoseconds = |(operand, kind): (&&mut Expr, &DataType)| {
        let is_fine =
            kind.is_string() || matches!(kind, DataType::Timestamp(TimeUnit::Nanosecond, _));
        is_fine && (!has_columns || !is_constant(operand) || any_part(operand, has_nanoseconds))
    };
    let has_far_time = operands
        .iter()
        .any(|operand| is_constant(operand) && any_part(operand, is_far));
    match operands.iter().zip(types).any(needs_nanoseconds) && !has_far_time {
        true => TimeUnit::Nanosecond,
        false => TimeUnit::Microsecond,
    }
}

fn is_constant(expression: &Expr) -> bool {
    !any_part(expression, |part| {
        matches!(part, Expr::Column(_) | Expr::ScalarSubquery(_))
    })
}

fn text(expression: &Expr) -> Option<&str> {
    expression.as_literal()?.try_as_str()?
}

fn has_nanoseconds(expression: &Expr) -> bool {
    let nanoseconds = match expression.as_literal() {
        Some(ScalarValue::TimestampNanosecond(ticks, _) | ScalarValue::Int64(ticks)) => *ticks,
        Some(ScalarValue::IntervalMonthDayNano(interval)) => {
            interval.map(|interval| interval.nanoseconds)
        }
        _ => text(expression).and_then(|text| string_to_timestamp_nanos(text).ok()),
    };
    nanoseconds.is_some_and(|nanoseconds| nanoseconds % 1000 != 0)
}

fn is_far(expression: &Expr) -> bool {
    text(expression).is_some_and(crate::types::is_beyond_nanoseconds)
}

/// For an operand whose unit does not show in the result: where it casts a date or a coarser
/// timestamp to nanoseconds, casts it to microseconds.
pub(super) fn spare_nanoseconds(operand: &mut Expr, schema: &DFSchema) -> Result<()> {
    match operand {
        Expr::Cast(old) => {
            let DataType::Timestamp(TimeUnit::Nanosecond, zone) = old.field.data_type().clone()
            else {
                return Ok(());
            };
            spare_nanoseconds(&mut old.expr, schema)?;
            let is_coarser = match old.expr.get_type(schema)? {
                DataType::Timestamp(unit, _) => unit != TimeUnit::Nanosecond,
                other => matches!(other, DataType::Date32 | DataType::Date64),
            };
            if is_coarser {
                *operand = cast(
                    std::mem::take(&mut old.expr),
                    DataType::Timestamp(TimeUnit::Microsecond, zone),
                );
            }
        }
        Expr::ScalarFunction(call) if call.func == date_trunc() => {
            spare_nanoseconds(&mut call.args[1], schema)?;
            if let DataType::Timestamp(TimeUnit::Microsecond, _) = call.args[1].get_type(schema)? {
                *operand = DATE_TRUNC.call(std::mem::take(&mut call.args));
            }
        }
        Expr::BinaryExpr(sum) if matches!(sum.op, Operator::Plus | Operator::Minus) => {
            let is_interval = matches!(
                sum.right.as_literal(),
                Some(ScalarValue::IntervalMonthDayNano(_))
            );
            if is_interval && !has_nanoseconds(&sum.right) {
                spare_nanoseconds(&mut sum.left, schema)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// For a literal that is to be a timestamp. Arrow does not read `2024-02-29 10:30`.
pub(super) fn add_seconds(operand: &mut Expr) {
    const MINUTES: usize = "2024-02-29 10:30".len();
    if let Some((start, zone)) = text(operand).and_then(|it| it.split_at_checked(MINUTES))
        && start.as_bytes()[MINUTES - 3] == b':'
        && !zone.starts_with(':')
    {
        *operand = lit(format!("{start}:00{zone}"));
    }
}

/// Takes the arguments of `date_part`. Returns what must stand in for the call, if anything.
pub(super) fn prepare_part(
    field: &mut Expr,
    time: &mut Expr,
    schema: &DFSchema,
) -> Result<Option<Expr>> {
    let name = text(field).map(|it| it.trim_matches('\'').to_lowercase());
    match (name.as_deref(), time.get_type(schema)?) {
        (Some("dayofmonth"), _) => *field = lit("day"),
        (Some("dayofweek" | "weekday"), _) => *field = lit("dow"),
        (Some("dayofyear"), _) => *field = lit("doy"),
        (Some("weekofyear"), _) => *field = lit("week"),
        // DataFusion's year has 360 days.
        (Some("epoch"), DataType::Interval(_)) => {
            return Ok(Some(library::call("$epoch", [std::mem::take(time)])));
        }
        (Some("epoch"), _) => {}
        // Of a difference of timestamps it gives all the hours, and not those past the days.
        (_, DataType::Duration(_)) => replace(time, |it| library::call("justify_hours", [it])),
        _ => {}
    }
    Ok(None)
}
