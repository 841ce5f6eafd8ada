//! A UUID is 16 bytes, and is written as text.

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::library::{call, is_uuid};
use crate::logical::replace;

/// Beside a UUID, text is read as one.
pub(crate) fn unify(operands: &mut [&mut Expr], schema: &DFSchema) -> Result<()> {
    let types = operands.iter().map(|operand| operand.get_type(schema));
    let types = types.collect::<Result<Vec<_>>>()?;
    if types.iter().any(is_uuid) {
        for (operand, _) in operands
            .iter_mut()
            .zip(types)
            .filter(|(_, it)| it.is_string())
        {
            replace(operand, |text| call("$uuid", [text]));
        }
    }
    Ok(())
}

/// For what is cast to text.
pub(super) fn spell(operand: &mut Expr, schema: &DFSchema) -> Result<()> {
    if is_uuid(&operand.get_type(schema)?) {
        replace(operand, |id| call("$uuid_text", [id]));
    }
    Ok(())
}
