//! The value of a scalar subquery, given how many rows it had.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::max;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::exec_err;

use super::internal::{Internal, arrays, first_type};
use datafusion::logical_expr::ColumnarValue;

pub(crate) static SINGLE: Internal = Internal::new("$single", first_type, |call| {
    let [values, counts] = arrays(&call)?;
    if max(counts.as_primitive::<Int64Type>()) > Some(1) {
        return exec_err!("a scalar subquery gave more than one row");
    }
    Ok(ColumnarValue::Array(values))
});
