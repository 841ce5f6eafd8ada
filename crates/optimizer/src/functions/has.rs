//! `array_has`, which the planner cannot turn into `IN`.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_nested::array_has::array_has_udf;

use super::internal::Internal;

/// Takes a list and an item. It is false, and not null, where the list has a null and no match.
pub(crate) static HAS: Internal = Internal::new(
    "$has",
    |_| DataType::Boolean,
    |call| array_has_udf().inner().invoke_with_args(call),
);
