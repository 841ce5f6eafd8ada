//! `min` and `max`. By groups, DataFusion's skip NaN, and give the largest finite float for
//! infinity.

use std::sync::Arc;

use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, GroupsAccumulator, ReversedUDAF,
    Signature, StatisticsArgs,
};

use super::fold::fold;

/// Wraps DataFusion's function of the same name.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Extreme(Arc<AggregateUDF>);

impl Extreme {
    pub(crate) fn min() -> Arc<AggregateUDF> {
        Arc::new(Self(min_udaf()).into())
    }

    pub(crate) fn max() -> Arc<AggregateUDF> {
        Arc::new(Self(max_udaf()).into())
    }

    fn floats<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        if self.is_descending() == Some(true) {
            let greater =
                |old: T::Native, new: T::Native| (if new.is_gt(old) { new } else { old }, false);
            fold::<T, _>(&T::DATA_TYPE, T::Native::MIN_TOTAL_ORDER, greater)
        } else {
            let lesser =
                |old: T::Native, new: T::Native| (if new.is_lt(old) { new } else { old }, false);
            fold::<T, _>(&T::DATA_TYPE, T::Native::MAX_TOTAL_ORDER, lesser)
        }
    }
}

impl AggregateUDFImpl for Extreme {
    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        match call.return_type() {
            DataType::Float64 => Ok(self.floats::<Float64Type>()),
            DataType::Float32 => Ok(self.floats::<Float32Type>()),
            _ => self.0.create_groups_accumulator(call),
        }
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        *call.return_type() != DataType::Float16 && self.0.groups_accumulator_supported(call)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(call)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.create_sliding_accumulator(call)
    }

    fn is_descending(&self) -> Option<bool> {
        self.0.is_descending()
    }

    fn value_from_stats(&self, statistics: &StatisticsArgs) -> Option<ScalarValue> {
        self.0.value_from_stats(statistics)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}
