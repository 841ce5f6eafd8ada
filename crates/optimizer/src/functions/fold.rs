//! An aggregate by groups whose state is one value of its argument's type.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::NullState;

use super::arithmetic::within_precision;

struct Fold<T: ArrowPrimitiveType, F> {
    result: DataType,
    start: T::Native,
    step: F,
    states: Vec<T::Native>,
    nulls: NullState,
}

/// Each group begins as `start`. `step` gives its next state, and whether that overflowed.
pub(super) fn fold<T, F>(result: &DataType, start: T::Native, step: F) -> Box<dyn GroupsAccumulator>
where
    T: ArrowPrimitiveType + Send,
    F: Fn(T::Native, T::Native) -> (T::Native, bool) + Send + Sync + 'static,
{
    Box::new(Fold::<T, F> {
        result: result.clone(),
        start,
        step,
        states: Vec::new(),
        nulls: NullState::new(),
    })
}

impl<T: ArrowPrimitiveType, F> Fold<T, F> {
    fn take(&mut self, groups: EmitTo) -> ArrayRef {
        let states = PrimitiveArray::<T>::new(
            groups.take_needed(&mut self.states).into(),
            self.nulls.build(groups),
        );
        Arc::new(states.with_data_type(self.result.clone()))
    }
}

impl<T, F> GroupsAccumulator for Fold<T, F>
where
    T: ArrowPrimitiveType + Send,
    F: Fn(T::Native, T::Native) -> (T::Native, bool) + Send + Sync + 'static,
{
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.states.resize(group_count, self.start);
        let states = &mut self.states[..];
        let step = &self.step;
        let mut has_overflowed = false;
        self.nulls.accumulate(
            groups,
            values[0].as_primitive::<T>(),
            filter,
            group_count,
            |group, value| {
                let (next, overflowed) = step(states[group], value);
                states[group] = next;
                if overflowed {
                    has_overflowed = true;
                }
            },
        );
        if has_overflowed {
            overflow(&self.result)
        } else {
            Ok(())
        }
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        within_precision(self.take(groups))
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.take(groups)])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (_, values, nulls) = values[0].as_primitive::<T>().clone().into_parts();
        let passed = filter.map(|filter| {
            filter
                .iter()
                .map(|passes| passes == Some(true))
                .collect::<NullBuffer>()
        });
        let states =
            PrimitiveArray::<T>::new(values, NullBuffer::union(nulls.as_ref(), passed.as_ref()));
        Ok(vec![Arc::new(states.with_data_type(self.result.clone()))])
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<T::Native>() + self.nulls.size()
    }
}

pub(crate) fn overflow<T>(kind: &DataType) -> Result<T> {
    exec_err!(
        "Arithmetic overflow: a sum does not fit {kind}; cast its argument to DECIMAL(38) or DOUBLE"
    )
}
