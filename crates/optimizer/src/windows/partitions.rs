//! Numbers a window's partitions, by a hash table.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

type Expression = Arc<dyn PhysicalExpr>;

pub(super) struct Partitions {
    keys: Vec<Expression>,
    /// Absent if there are no keys, and so one partition.
    values: Option<Box<dyn GroupValues>>,
}

/// Whether a hash table and the row format tell its values apart as a sort does, each time.
pub(super) fn is_plain_key(key: &Expression, input: &Schema) -> bool {
    let is_flat = |kind: DataType| {
        kind.is_primitive() || kind.is_string() || kind.is_binary() || kind == DataType::Boolean
    };
    !is_volatile(key) && key.data_type(input).is_ok_and(is_flat)
}

impl Partitions {
    pub(super) fn new(keys: &[Expression], input: &Schema) -> Result<Self> {
        let field = |key: &Expression| Ok(Field::new("", key.data_type(input)?, true));
        let fields = keys.iter().map(field).collect::<Result<Vec<_>>>()?;
        let values = (!keys.is_empty())
            .then(|| new_group_values(Schema::new(fields).into(), &GroupOrdering::None));
        Ok(Self {
            keys: keys.to_vec(),
            values: values.transpose()?,
        })
    }

    /// The partition of each row.
    pub(super) fn number(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let Some(values) = &mut self.values else {
            return Ok(vec![0; batch.num_rows()]);
        };
        let mut numbers = Vec::with_capacity(batch.num_rows());
        let keys = evaluate_expressions_to_arrays(&self.keys, batch)?;
        values.intern(&keys, &mut numbers)?;
        Ok(numbers)
    }

    pub(super) fn count(&self) -> usize {
        self.values.as_ref().map_or(1, |values| values.len())
    }

    pub(super) fn size(&self) -> usize {
        self.values.as_ref().map_or(0, |values| values.size())
    }
}
