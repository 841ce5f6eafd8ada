//! Arithmetic that fails where DataFusion's would wrap, and rounds where it would cut.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array};
use datafusion::arrow::compute::kernels::numeric::{add, div, mul, rem, sub};
use datafusion::arrow::compute::{cast, try_binary};
use datafusion::arrow::datatypes::{
    DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, Decimal256Type, i256,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{ScalarValue, exec_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use datafusion::physical_expr_common::datum::apply;

use super::internal::{Internal, arrays, first_type};
use crate::types::scale;

/// Integer arithmetic from left to right, as in `$checked(a, '+', b, '*', c)` for `(a + b) * c`. A
/// chain is one call, since DataFusion takes cubic time to plan nested ones.
pub(crate) static CHECKED: Internal = Internal::new("$checked", first_type, checked).strict();

/// Of two decimals, rounded to the type of its third argument.
pub(crate) static QUOTIENT: Internal = Internal::new("$quotient", third_type, quotient).strict();

/// Of two decimals, rounded to the type of its third argument.
pub(crate) static PRODUCT: Internal = Internal::new("$product", third_type, product).strict();

/// A decimal, if it has no more digits than its type. Arrow would print it without the last ones.
pub(crate) static FITS: Internal = Internal::new("$fits", first_type, |call| {
    let [values] = arrays(&call)?;
    Ok(ColumnarValue::Array(within_precision(values)?))
})
.strict();

fn third_type(types: &[DataType]) -> DataType {
    types[2].clone()
}

fn checked(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let mut value = call.args[0].clone();
    for step in call.args[1..].chunks(2) {
        let [
            ColumnarValue::Scalar(ScalarValue::Utf8(Some(operator))),
            operand,
        ] = step
        else {
            return internal_err!("checked arithmetic lacks an operator");
        };
        value = match operator.as_str() {
            "+" => apply(&value, operand, add),
            "-" => apply(&value, operand, sub),
            "*" => apply(&value, operand, mul),
            "/" => apply(&value, operand, div),
            "%" => apply(&value, operand, rem),
            _ => internal_err!("checked arithmetic has no {operator}"),
        }?;
    }
    Ok(value)
}

fn quotient(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let [left, right] = arrays(&call)?;
    let factor = power_of_ten(
        places(call.return_type()) + places(right.data_type()) - places(left.data_type()),
    )?;
    combine(&left, &right, call.return_type(), |left, right| {
        rounded(left.checked_mul(factor).ok_or_else(overflow)?, right)
    })
}

fn product(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let [left, right] = arrays(&call)?;
    let divisor = power_of_ten(
        places(left.data_type()) + places(right.data_type()) - places(call.return_type()),
    )?;
    combine(&left, &right, call.return_type(), |left, right| {
        rounded(left.checked_mul(right).ok_or_else(overflow)?, divisor)
    })
}

fn places(kind: &DataType) -> i32 {
    scale(kind).map_or(0, i32::from)
}

fn power_of_ten(exponent: i32) -> Result<i256> {
    let power = u32::try_from(exponent)
        .ok()
        .and_then(|exponent| i256::from(10).checked_pow(exponent));
    Ok(power.ok_or_else(overflow)?)
}

fn overflow() -> ArrowError {
    ArrowError::ArithmeticOverflow(
        "a decimal result has too many digits; cast an operand to DOUBLE".to_owned(),
    )
}

/// The quotient, with a half rounded away from zero.
fn rounded(dividend: i256, divisor: i256) -> Result<i256, ArrowError> {
    if divisor == i256::ZERO {
        return Err(ArrowError::DivideByZero);
    }
    // Division in 128 bits is several times as quick.
    let narrow = dividend.to_i128().zip(divisor.to_i128());
    let whole = match narrow.and_then(|(dividend, divisor)| dividend.checked_div(divisor)) {
        Some(whole) => i256::from_i128(whole),
        None => dividend.checked_div(divisor).ok_or_else(overflow)?,
    };
    let rest = dividend
        .wrapping_sub(whole.wrapping_mul(divisor))
        .wrapping_abs();
    if rest < divisor.wrapping_abs().wrapping_sub(rest) {
        return Ok(whole);
    }
    Ok(whole.wrapping_add(dividend.signum().wrapping_mul(divisor.signum())))
}

/// Applies `operate` to the unscaled values of each row that has no null.
fn combine(
    left: &ArrayRef,
    right: &ArrayRef,
    result: &DataType,
    operate: impl Fn(i256, i256) -> Result<i256, ArrowError>,
) -> Result<ColumnarValue> {
    let widened = |side: &ArrayRef| {
        let scale = scale(side.data_type()).unwrap_or(0);
        cast(side, &DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale))
    };
    let left = widened(left)?;
    let right = widened(right)?;
    let left = left.as_primitive::<Decimal256Type>();
    let right = right.as_primitive::<Decimal256Type>();
    let values: ArrayRef = match result {
        DataType::Decimal128(..) => {
            let narrowed = |left, right| operate(left, right)?.to_i128().ok_or_else(overflow);
            let values: Decimal128Array = try_binary(left, right, narrowed)?;
            Arc::new(values.with_data_type(result.clone()))
        }
        DataType::Decimal256(..) => {
            let values: Decimal256Array = try_binary(left, right, operate)?;
            Arc::new(values.with_data_type(result.clone()))
        }
        other => return internal_err!("{other} is not a decimal"),
    };
    Ok(ColumnarValue::Array(within_precision(values)?))
}

/// Fails on a decimal that has more digits than its type.
pub(crate) fn within_precision(values: ArrayRef) -> Result<ArrayRef> {
    let outcome = match *values.data_type() {
        DataType::Decimal128(digits, _) => values
            .as_primitive::<Decimal128Type>()
            .validate_decimal_precision(digits),
        DataType::Decimal256(digits, _) => values
            .as_primitive::<Decimal256Type>()
            .validate_decimal_precision(digits),
        _ => Ok(()),
    };
    outcome.map_err(|_| exec_datafusion_err!("{}", overflow()))?;
    Ok(values)
}
