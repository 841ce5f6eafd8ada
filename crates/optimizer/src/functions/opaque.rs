//! The identity, which hides an expression from a rule of DataFusion's that would get it wrong.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;

use super::internal::{Internal, first_type};

pub(super) static OPAQUE: Internal = Internal::new("$opaque", first_type, |mut call| {
    Ok(call.args.swap_remove(0))
})
.strict()
.with_preimage(coarser_times);

/// The identity, which gives an array even where all rows have one value.
pub(crate) static EACH_ROW: Internal = Internal::new("$each_row", first_type, |call| {
    call.args[0].to_array(call.number_rows).map(Into::into)
});

/// A value of which the planner knows nothing, and which costs nothing to make.
pub(super) static UNKNOWN: Internal = Internal::new(
    "$unknown",
    |_| DataType::Boolean,
    |_| Ok(ScalarValue::from(true).into()),
)
.volatile();

/// The same values. The planner takes them to be nullable.
pub(crate) fn opaque(expression: Expr) -> Expr {
    OPAQUE.call([expression])
}

/// The same values, which the planner takes to be neither constant nor equal to any others.
pub(crate) fn unrelated(expression: Expr) -> Expr {
    OPAQUE.call([expression, UNKNOWN.call([])])
}

pub(crate) fn ticks_per_day(unit: TimeUnit) -> i64 {
    86_400
        * match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1_000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000,
        }
}

/// Which dates or timestamps give `literal` when they are cast to its finer unit. So a comparison
/// with a literal needs no cast, and can prune.
fn coarser_times(
    expression: &Expr,
    literal: &Expr,
    context: &SimplifyContext,
) -> Option<PreimageResult> {
    let (Expr::Cast(cast), Expr::Literal(literal, _)) = (expression, literal) else {
        return None;
    };
    let DataType::Timestamp(unit, zone) = cast.field.data_type() else {
        return None;
    };
    let source = context.get_data_type(&cast.expr).ok()?;
    let (source_per_day, source_zone) = match &source {
        DataType::Date32 => (1, &None),
        DataType::Timestamp(unit, zone) => (ticks_per_day(*unit), zone),
        _ => return None,
    };
    let keeps_ticks =
        source_zone.is_some() || matches!(zone.as_deref(), None | Some("UTC" | "+00:00"));
    let factor =
        Some(ticks_per_day(*unit) / source_per_day).filter(|&factor| keeps_ticks && factor > 0)?;
    let ScalarValue::Int64(Some(ticks)) = literal.cast_to(&DataType::Int64).ok()? else {
        return None;
    };

    let end = ticks.div_euclid(factor).checked_add(1)?;
    let start = if ticks % factor == 0 { end - 1 } else { end };
    let bound = |ticks: i64| match source {
        DataType::Date32 => Some(ScalarValue::Date32(Some(ticks.try_into().ok()?))),
        _ => ScalarValue::from(ticks).cast_to(&source).ok(),
    };
    let interval = Box::new(Interval::try_new(bound(start)?, bound(end)?).ok()?);
    Some(PreimageResult::Range {
        expr: (*cast.expr).clone(),
        interval,
    })
}
