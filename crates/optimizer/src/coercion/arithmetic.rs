//! Integer and decimal arithmetic gives its value or an error.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};

use super::common_type::Operands;
use crate::functions::{CHECKED, FITS, PRODUCT, QUOTIENT, opaque};
use crate::logical::{cast, replace};
use crate::types::{QUOTIENT_PLACES, digits};

/// A product of quotients would soon have no digits left before its point, so past this many places
/// it is rounded.
const MOST_PRODUCT_PLACES: i32 = 19;

/// Planning time grows with the cube of this.
const MOST_NESTED_CALLS: usize = 100;

/// Has integers added, subtracted and multiplied in 64 bits.
pub(super) fn widen(binary: &mut BinaryExpr, operands: &Operands) -> Result<()> {
    let mut sides = [&mut *binary.left, &mut *binary.right];
    operands.unify_numbers(&mut sides)?;
    let types = [
        sides[0].get_type(operands.schema)?,
        sides[1].get_type(operands.schema)?,
    ];
    let fits_64_bits = |kind: &DataType| kind.is_integer() && *kind != DataType::UInt64;
    if matches!(
        binary.op,
        Operator::Plus | Operator::Minus | Operator::Multiply
    ) && types.iter().all(fits_64_bits)
    {
        for (side, kind) in sides.into_iter().zip(types) {
            if kind != DataType::Int64 {
                replace(side, |side| cast(side, DataType::Int64));
            }
        }
    }
    Ok(())
}

/// Takes coerced arithmetic.
pub(super) fn check(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    match expression {
        Expr::Negative(operand) => {
            let kind = operand.get_type(schema)?;
            Ok(match kind.is_integer() {
                true => CHECKED.call([lit(ScalarValue::new_zero(&kind)?), lit("-"), *operand]),
                false => Expr::Negative(operand),
            })
        }
        Expr::BinaryExpr(binary) if nested_calls(&binary.left) > MOST_NESTED_CALLS => {
            plan_err!(
                "arithmetic may change its type, or round, {MOST_NESTED_CALLS} times in one chain"
            )
        }
        Expr::BinaryExpr(binary) => match (
            binary.left.get_type(schema)?,
            binary.right.get_type(schema)?,
        ) {
            (left, right) if left.is_integer() && right.is_integer() => {
                integers(binary, &left, schema)
            }
            (left, right) if left.is_decimal() && right.is_decimal() => {
                decimals(binary, &left, &right)
            }
            _ => Ok(Expr::BinaryExpr(binary)),
        },
        other => Ok(other),
    }
}

/// Those among the left operands, where a chain of operators nests.
fn nested_calls(operand: &Expr) -> usize {
    match operand {
        Expr::ScalarFunction(call) => 1 + call.args.first().map_or(0, nested_calls),
        Expr::BinaryExpr(binary) => nested_calls(&binary.left),
        Expr::Cast(cast) => nested_calls(&cast.expr),
        _ => 0,
    }
}

fn integers(mut binary: BinaryExpr, kind: &DataType, schema: &DFSchema) -> Result<Expr> {
    let operator = lit(binary.op.to_string());
    if let Expr::ScalarFunction(chain) = &mut *binary.left
        && chain.func == CHECKED.udf()
        && binary.op.is_numerical_operators()
        && kind.is_signed_integer()
    {
        chain.args.extend([operator, *binary.right]);
        return Ok(*binary.left);
    }
    let left = bits(&binary.left, schema)?;
    let right = bits(&binary.right, schema)?;
    let result_bits = match binary.op {
        // A difference of unsigned numbers may be negative.
        Operator::Minus if kind.is_unsigned_integer() => {
            let [left, right] =
                [binary.left, binary.right].map(|side| cast(*side, DataType::Decimal128(20, 0)));
            return Ok(cast(left - right, DataType::Int64));
        }
        Operator::Plus | Operator::Minus => left.max(right) + 1,
        Operator::Multiply => left + right,
        _ => return Ok(Expr::BinaryExpr(binary)),
    };
    let is_safe = result_bits < i64::BITS && kind.primitive_width() == Some(8);
    Ok(if is_safe {
        Expr::BinaryExpr(binary)
    } else {
        CHECKED.call([*binary.left, operator, *binary.right])
    })
}

/// How many bits an integer's magnitude can need.
fn bits(integer: &Expr, schema: &DFSchema) -> Result<u32> {
    Ok(match integer {
        Expr::Literal(ScalarValue::Int64(Some(value)), _) => {
            u64::BITS - value.unsigned_abs().leading_zeros()
        }
        Expr::Cast(cast) if cast.expr.get_type(schema)?.is_integer() => bits(&cast.expr, schema)?,
        other => other
            .get_type(schema)?
            .primitive_width()
            .map_or(u64::BITS, |bytes| 8 * bytes as u32),
    })
}

fn decimals(mut binary: BinaryExpr, left: &DataType, right: &DataType) -> Result<Expr> {
    let [(left_digits, left_places), (right_digits, right_places)] = [left, right].map(|kind| {
        let (precision, scale) = digits(kind).unwrap_or_default();
        (i32::from(precision), i32::from(scale))
    });
    let is_wide = matches!(left, DataType::Decimal256(..));
    let most = i32::from(if is_wide {
        DECIMAL256_MAX_PRECISION
    } else {
        DECIMAL128_MAX_PRECISION
    });
    let result = |whole: i32, places: i32| {
        let precision = (whole + places).clamp(places, most) as u8;
        let kind = if is_wide {
            DataType::Decimal256
        } else {
            DataType::Decimal128
        };
        ScalarValue::try_from(kind(precision, places as i8)).map(lit)
    };
    let left_whole = left_digits - left_places;
    let most_places = left_places.max(right_places);
    match binary.op {
        Operator::Divide => {
            let result = result(
                left_whole + right_places,
                left_places.max(QUOTIENT_PLACES.into()),
            )?;
            return Ok(QUOTIENT.call([*binary.left, *binary.right, result]));
        }
        Operator::Multiply
            if most_places >= QUOTIENT_PLACES.into()
                && left_places + right_places > MOST_PRODUCT_PLACES =>
        {
            let result = result(left_whole + right_digits - right_places, most_places)?;
            return Ok(PRODUCT.call([*binary.left, *binary.right, result]));
        }
        // DataFusion takes `x % 1` to be zero, unless `x` may be null.
        Operator::Modulo => replace(&mut binary.left, opaque),
        _ => {}
    }
    Ok(Expr::BinaryExpr(binary))
}

/// Checks a column of a projection whose decimal arithmetic could give a digit too many.
pub(super) fn check_output(output: Expr, schema: &DFSchema) -> Result<Expr> {
    let output = output.unalias();
    let is_capped = matches!(output, Expr::BinaryExpr(_))
        && matches!(
            output.get_type(schema)?,
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, _)
                | DataType::Decimal256(DECIMAL256_MAX_PRECISION, _)
        );
    Ok(if is_capped {
        FITS.call([output])
    } else {
        output
    })
}
