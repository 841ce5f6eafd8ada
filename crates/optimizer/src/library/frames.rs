//! A statistic of a list, as a window's function. Made of `array_agg`, it would keep each row's frame.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{ScalarValue, internal_err, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::ArrayAggAccumulator;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, ColumnarValue, ScalarFunctionArgs, ScalarUDF, Signature,
    Volatility,
};

/// Its first argument gives the list. The others are constants, and follow the list.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct OfFrame {
    name: String,
    statistic: ScalarUDF,
}

/// No statistic reads them.
static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

#[derive(Debug)]
struct Frame {
    statistic: ScalarUDF,
    result: DataType,
    items: ArrayAggAccumulator,
    constants: Vec<ScalarValue>,
}

impl OfFrame {
    /// That of `list_mode` is `$list_mode`.
    pub(super) fn new(statistic: ScalarUDF) -> Self {
        let name = format!("${}", statistic.name());
        Self { name, statistic }
    }
}

impl AggregateUDFImpl for OfFrame {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let mut types = types.to_vec();
        types[0] = DataType::new_list(types[0].clone(), true);
        self.statistic.return_type(&types)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct {
            return not_impl_err!("DISTINCT in this window function");
        }
        Ok(Box::new(Frame {
            statistic: self.statistic.clone(),
            result: call.return_type().clone(),
            items: ArrayAggAccumulator::try_new(call.expr_fields[0].data_type(), false)?,
            constants: Vec::new(),
        }))
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if !values[0].is_empty() {
            let first = |column| ScalarValue::try_from_array(column, 0);
            self.constants = values[1..]
                .iter()
                .map(|it| first(it))
                .collect::<Result<_>>()?;
        }
        self.items.update_batch(&values[..1])
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.items.retract_batch(&values[..1])
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let list = self.items.evaluate()?;
        if list.is_null() {
            return ScalarValue::try_from(&self.result);
        }
        let arguments = [list].into_iter().chain(self.constants.iter().cloned());
        let args: Vec<_> = arguments.map(ColumnarValue::Scalar).collect();
        let field = |kind| Arc::new(Field::new("", kind, true));
        let result = self.statistic.invoke_with_args(ScalarFunctionArgs {
            arg_fields: args.iter().map(|it| field(it.data_type())).collect(),
            args,
            number_rows: 1,
            return_field: field(self.result.clone()),
            config_options: OPTIONS.clone(),
        })?;
        ScalarValue::try_from_array(&result.into_array(1)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame has no partial state")
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.items.size()
    }
}
