//! Makes the fields of a null struct null. Arrow leaves any value there, and DataFusion reads it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;

use super::internal::{Internal, arrays};

pub(crate) static MASKED: Internal = Internal::new(
    "$masked",
    |types| masked_type(&types[0]),
    |call| {
        let [values] = arrays(&call)?;
        Ok(ColumnarValue::Array(masked(values)?))
    },
)
.strict();

fn masked_type(kind: &DataType) -> DataType {
    match kind {
        DataType::Struct(fields) => DataType::Struct(masked_fields(fields)),
        other => other.clone(),
    }
}

fn masked_fields(fields: &Fields) -> Fields {
    let masked = |field: &FieldRef| {
        let kind = masked_type(field.data_type());
        field
            .as_ref()
            .clone()
            .with_data_type(kind)
            .with_nullable(true)
    };
    fields.iter().map(masked).collect()
}

fn masked(values: ArrayRef) -> Result<ArrayRef> {
    let Some(parent) = values.as_struct_opt() else {
        return Ok(values);
    };
    let absent = is_null(parent)?;
    let children = parent
        .columns()
        .iter()
        .map(|child| masked(nullif(child, &absent)?));
    let children = children.collect::<Result<_>>()?;
    let fields = masked_fields(parent.fields());
    Ok(Arc::new(StructArray::try_new_with_length(
        fields,
        children,
        parent.nulls().cloned(),
        parent.len(),
    )?))
}
