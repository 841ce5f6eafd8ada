//! Functions that carry a word from the statement's syntax to a pass over its plan. Each gives its
//! argument back, and that pass takes it out.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

/// Around the condition of an `ASOF JOIN`.
pub(crate) const AS_OF: &str = "$as_of";

/// Around an expression that must be named in full. DataFusion tells columns apart by their names,
/// and leaves casts and parentheses out of those.
pub(crate) const IN_FULL: &str = "$in_full";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Marker {
    name: &'static str,
    signature: Signature,
}

impl Marker {
    pub(super) fn new(name: &'static str) -> Self {
        let signature = Signature::any(1, Volatility::Immutable);
        Self { name, signature }
    }

    /// What is inside the marker `name`, if that is what an expression is.
    pub(crate) fn inside<'a>(expression: &'a mut Expr, name: &str) -> Option<&'a mut Expr> {
        match expression {
            Expr::ScalarFunction(call) if call.name() == name => call.args.first_mut(),
            _ => None,
        }
    }
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        self.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(arguments.iter().map(Expr::to_string).collect())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(call.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
