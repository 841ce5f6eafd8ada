//! Forms of `BETWEEN` and `coalesce` that compute each operand once.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{and_kleene, is_not_null};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator, ScalarFunctionArgs};
use datafusion::physical_expr_common::datum::apply_cmp;

use super::internal::{Internal, first_type};

/// Takes a value and its two bounds.
pub(crate) static BETWEEN: Internal = Internal::new("$between", |_| DataType::Boolean, between);

/// Unlike `coalesce`, it computes all its arguments for all rows.
pub(crate) static FIRST_KNOWN: Internal = Internal::new("$first_known", first_type, first_known);

fn between(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let test = |operator, bound: usize| {
        apply_cmp(operator, &call.args[0], &call.args[bound])?.into_array(call.number_rows)
    };
    let is_above = test(Operator::GtEq, 1)?;
    let is_below = test(Operator::LtEq, 2)?;
    let is_between = and_kleene(is_above.as_boolean(), is_below.as_boolean())?;
    Ok(ColumnarValue::Array(Arc::new(is_between)))
}

fn first_known(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let arguments = ColumnarValue::values_to_arrays(&call.args)?;
    let mut known = arguments[0].clone();
    for next in &arguments[1..] {
        known = zip(&is_not_null(&known)?, &known, next)?;
    }
    Ok(ColumnarValue::Array(known))
}
