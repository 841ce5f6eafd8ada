//! Any aggregate, as a window's function.
//!
//! A window may compute a median for each of a million rows without giving a batch, so each result
//! looks for a cancel. And DataFusion moves a frame by subtracting the rows that leave it. For a
//! variance and its kin, one NaN or one large value would then spoil all later rows, so those start
//! afresh for each frame.
//!
//! By groups, DataFusion computes `corr` inexactly and overlooks the `DISTINCT` of `bit_xor`. Those
//! are replaced here too.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::bit_and_or_xor::bit_xor_udaf;
use datafusion::functions_aggregate::correlation::corr_udaf;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, GroupsAccumulator, ReversedUDAF,
    SetMonotonicity, Signature,
};
use datafusion::physical_expr::PhysicalExpr;

use super::correlation::Correlations;
use crate::cancellation;

/// How the names of the functions that subtract inexactly start.
const INEXACT: [&str; 5] = ["corr", "covar_", "regr_", "stddev", "var"];

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Framed(Arc<AggregateUDF>);

#[derive(Debug)]
struct Cancellable(Box<dyn Accumulator>);

/// Keeps a moving frame's values.
#[derive(Debug)]
struct Afresh {
    function: Arc<AggregateUDF>,
    /// What its accumulators are made from.
    name: String,
    result: FieldRef,
    schema: Schema,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
    is_distinct: bool,
    frame: Vec<ArrayRef>,
}

impl Framed {
    pub(crate) fn of(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
        match function.inner().is::<Self>() {
            true => function,
            false => Arc::new(Self(function).into()),
        }
    }

    /// Whether its answers need this wrapper, so that workers must find it under its name.
    pub(crate) fn is_needed_by(function: &AggregateUDF) -> bool {
        subtracts_inexactly(function) || *function == *bit_xor_udaf()
    }
}

fn subtracts_inexactly(function: &AggregateUDF) -> bool {
    INEXACT.iter().any(|it| function.name().starts_with(it))
}

impl AggregateUDFImpl for Framed {
    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Cancellable(self.0.accumulator(call)?)))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if !subtracts_inexactly(&self.0) {
            let sliding = self.0.create_sliding_accumulator(call)?;
            return Ok(Box::new(Cancellable(sliding)));
        }
        Ok(Box::new(Cancellable(Box::new(Afresh {
            function: self.0.clone(),
            name: call.name.to_owned(),
            result: call.return_field,
            schema: call.schema.clone(),
            arguments: call.exprs.to_vec(),
            fields: call.expr_fields.to_vec(),
            is_distinct: call.is_distinct,
            frame: Vec::new(),
        }))))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.0.reverse_udf() {
            ReversedUDAF::Reversed(other) => ReversedUDAF::Reversed(Self::of(other)),
            same => same,
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn window_function_schema_name(&self, call: &WindowFunctionParams) -> Result<String> {
        self.0.window_function_schema_name(call)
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

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        self.0.default_value(kind)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(call)
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !(call.is_distinct && self.0 == bit_xor_udaf()) && self.0.groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        match self.0 == corr_udaf() {
            true => Ok(Box::new(Correlations::default())),
            false => self.0.create_groups_accumulator(call),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn set_monotonicity(&self, kind: &DataType) -> SetMonotonicity {
        self.0.inner().set_monotonicity(kind)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.0.supports_null_handling_clause()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}

impl Accumulator for Cancellable {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        cancellation::check()?;
        self.0.evaluate()
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

impl Accumulator for Afresh {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if self.frame.is_empty() {
            self.frame = values.to_vec();
            return Ok(());
        }
        for (kept, new) in self.frame.iter_mut().zip(values) {
            *kept = concat(&[kept, new])?;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (kept, leaving) in self.frame.iter_mut().zip(values) {
            let Some(staying) = kept.len().checked_sub(leaving.len()) else {
                return internal_err!("more rows leave a window's frame than it has");
            };
            *kept = kept.slice(leaving.len(), staying);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.function.accumulator(AccumulatorArgs {
            return_field: self.result.clone(),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: &self.name,
            is_distinct: self.is_distinct,
            exprs: &self.arguments,
            expr_fields: &self.fields,
        })?;
        if !self.frame.is_empty() {
            accumulator.update_batch(&self.frame)?;
        }
        accumulator.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame has no partial state")
    }

    fn size(&self) -> usize {
        let values = self.frame.iter().map(Array::get_array_memory_size);
        size_of_val(self) + values.sum::<usize>()
    }
}
