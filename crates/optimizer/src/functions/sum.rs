//! `sum`. DataFusion's wraps on overflow. Over a moving frame it subtracts floats that have left,
//! so one NaN or one large value spoils all later rows.

use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, FieldRef,
    Float64Type, Int64Type, UInt64Type, i256,
};
use datafusion::common::types::{NativeType, logical_boolean, logical_int64};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Coercion, Documentation, GroupsAccumulator,
    ReversedUDAF, Signature, TypeSignature, TypeSignatureClass, Volatility,
};

use super::arithmetic::within_precision;
use super::fold::{fold, overflow};

/// Wraps DataFusion's, which still sums durations, and floats that are not in a moving frame.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sum(Arc<AggregateUDF>);

/// A type that has exact sums.
trait Exact: ArrowPrimitiveType + Debug + Send + Sync {
    fn overflowing_add(left: Self::Native, right: Self::Native) -> (Self::Native, bool);
}

/// The sum of one group, or of a window's frame.
#[derive(Debug)]
struct Total<T: Exact> {
    result: DataType,
    sum: T::Native,
    count: usize,
}

/// The sum of a moving frame, as a queue of two stacks.
#[derive(Debug, Default)]
struct MovingFloats {
    /// The values that came last, and their sum.
    newer: Vec<f64>,
    newer_sum: f64,
    /// For each value before those, from the last to the first, its sum with all that follow it.
    older_sums: Vec<f64>,
}

impl Sum {
    pub(crate) fn udaf() -> Arc<AggregateUDF> {
        Arc::new(Self(sum_udaf()).into())
    }
}

fn total(call: &AccumulatorArgs) -> Option<Box<dyn Accumulator>> {
    fn of<T: Exact>(result: &DataType) -> Option<Box<dyn Accumulator>> {
        Some(Box::new(Total::<T> {
            result: result.clone(),
            sum: T::Native::ZERO,
            count: 0,
        }))
    }
    match call.return_type() {
        // The analyzer has widened its argument.
        _ if call.is_distinct => None,
        result @ DataType::Int64 => of::<Int64Type>(result),
        result @ DataType::UInt64 => of::<UInt64Type>(result),
        result @ DataType::Decimal128(..) => of::<Decimal128Type>(result),
        result @ DataType::Decimal256(..) => of::<Decimal256Type>(result),
        _ => None,
    }
}

impl AggregateUDFImpl for Sum {
    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        total(&call).map_or_else(|| self.0.accumulator(call), Ok)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if *call.return_type() == DataType::Float64 && !call.is_distinct {
            return Ok(Box::new(MovingFloats::default()));
        }
        total(&call).map_or_else(|| self.0.create_sliding_accumulator(call), Ok)
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        fn of<T: Exact>(result: &DataType) -> Result<Box<dyn GroupsAccumulator>> {
            Ok(fold::<T, _>(result, T::Native::ZERO, T::overflowing_add))
        }
        match call.return_type() {
            result @ DataType::Int64 => of::<Int64Type>(result),
            result @ DataType::UInt64 => of::<UInt64Type>(result),
            result @ DataType::Decimal128(..) => of::<Decimal128Type>(result),
            result @ DataType::Decimal256(..) => of::<Decimal256Type>(result),
            _ => self.0.create_groups_accumulator(call),
        }
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(call)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        // The sum of truth values counts those that are true.
        static WITH_TRUTH: LazyLock<Signature> = LazyLock::new(|| {
            let [from, to] = [logical_boolean(), logical_int64()].map(TypeSignatureClass::Native);
            let truth = Coercion::new_implicit(to, vec![from], NativeType::Int64);
            let own = sum_udaf().signature().type_signature.clone();
            Signature::one_of(
                vec![own, TypeSignature::Coercible(vec![truth])],
                Volatility::Immutable,
            )
        });
        &WITH_TRUTH
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(call)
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

impl Exact for Int64Type {
    fn overflowing_add(left: i64, right: i64) -> (i64, bool) {
        left.overflowing_add(right)
    }
}

impl Exact for UInt64Type {
    fn overflowing_add(left: u64, right: u64) -> (u64, bool) {
        left.overflowing_add(right)
    }
}

impl Exact for Decimal128Type {
    fn overflowing_add(left: i128, right: i128) -> (i128, bool) {
        left.overflowing_add(right)
    }
}

impl Exact for Decimal256Type {
    fn overflowing_add(left: i256, right: i256) -> (i256, bool) {
        left.overflowing_add(right)
    }
}

impl<T: Exact> Total<T> {
    fn plus(&self, start: T::Native, values: &ArrayRef) -> Result<T::Native> {
        let add = |(sum, has_overflowed), value| {
            let (sum, overflowed) = T::overflowing_add(sum, value);
            (sum, has_overflowed | overflowed)
        };
        let values = values.as_primitive::<T>();
        let (sum, has_overflowed) = match values.null_count() {
            0 => values.values().iter().copied().fold((start, false), add),
            _ => values.iter().flatten().fold((start, false), add),
        };
        if has_overflowed {
            overflow(&self.result)
        } else {
            Ok(sum)
        }
    }

    fn value(&self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<T>((self.count > 0).then_some(self.sum), &self.result)
    }
}

impl<T: Exact> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum = self.plus(self.sum, &values[0])?;
        self.count += values[0].len() - values[0].null_count();
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let leaving = self.plus(T::Native::ZERO, &values[0])?;
        self.sum = self.sum.sub_checked(leaving)?;
        self.count -= values[0].len() - values[0].null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = self.value()?;
        if self.result.is_decimal() {
            within_precision(value.to_array()?)?;
        }
        Ok(value)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

impl Accumulator for MovingFloats {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_sum += value;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            if self.older_sums.is_empty() {
                let mut sum = 0.0;
                for value in self.newer.drain(..).rev() {
                    sum += value;
                    self.older_sums.push(sum);
                }
                self.newer_sum = 0.0;
            }
            self.older_sums.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let newer = (!self.newer.is_empty()).then_some(self.newer_sum);
        let both = self.older_sums.last().map(|older| older + self.newer_sum);
        Ok(ScalarValue::Float64(both.or(newer)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame has no partial state")
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.newer.capacity() + self.older_sums.capacity()) * size_of::<f64>()
    }
}
