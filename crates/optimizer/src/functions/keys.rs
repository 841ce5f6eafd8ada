//! Forms of a value whose bits compare as SQL compares the value.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, PrimitiveArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type,
    IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use super::internal::{Internal, arrays, first_type};
use super::opaque::ticks_per_day;

const NANOSECONDS: DataType = DataType::Decimal128(38, 0);

/// A float, with one zero and one NaN, which is above all numbers. `0.0 / 0.0` has the sign bit
/// set.
pub(crate) static CANONICAL: Internal = Internal::new("$canonical", first_type, canonical).strict();

/// An interval's length, where a month is 30 days. Arrow would put one day above 25 hours.
pub(crate) static SPAN: Internal = Internal::new("$span", |_| NANOSECONDS, span).strict();

fn canonical(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let [values] = arrays(&call)?;
    canonical_floats(values).map(ColumnarValue::Array)
}

pub(crate) fn canonical_floats(values: ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Float64 => floats::<Float64Type>(values, f64::NAN.abs()),
        DataType::Float32 => floats::<Float32Type>(values, f32::NAN.abs()),
        half => cast(
            &floats::<Float32Type>(cast(&values, &DataType::Float32)?, f32::NAN.abs()),
            half,
        )?,
    })
}

fn floats<T: ArrowPrimitiveType>(values: ArrayRef, nan: T::Native) -> ArrayRef {
    // The sum of zero and minus zero is zero.
    let canonical = |value: T::Native| match value.partial_cmp(&value) {
        Some(_) => value.add_wrapping(T::Native::ZERO),
        None => nan,
    };
    let floats = values.as_primitive::<T>();
    if floats
        .values()
        .iter()
        .fold(true, |all, &value| all & canonical(value).is_eq(value))
    {
        return values;
    }
    let floats: PrimitiveArray<T> = floats.unary(canonical);
    Arc::new(floats)
}

fn span(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let [intervals] = arrays(&call)?;
    let intervals = cast(&intervals, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let day = i128::from(ticks_per_day(TimeUnit::Nanosecond));
    let spans: Decimal128Array =
        intervals
            .as_primitive::<IntervalMonthDayNanoType>()
            .unary(|interval| {
                let days = 30 * i128::from(interval.months) + i128::from(interval.days);
                days * day + i128::from(interval.nanoseconds)
            });
    Ok(ColumnarValue::Array(Arc::new(
        spans.with_data_type(NANOSECONDS),
    )))
}
