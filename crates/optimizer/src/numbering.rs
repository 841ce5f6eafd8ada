//! Numbers the distinct values of some keys, from 0, in the order in which they first come. Nulls
//! are equal.

mod integers;
mod rows;
mod slots;
mod texts;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use self::integers::Integers;
use self::rows::Rows;
pub(crate) use self::texts::Texts;
use crate::words;

/// The most values that can be numbered. Each number must fit in a slot.
pub(crate) const MOST_VALUES: usize = 1 << 30;

pub(crate) struct Numbering(Table);

enum Table {
    /// With no keys, all rows are alike.
    Constant,
    Integer(Integers, DataType),
    Text(Box<Texts>),
    Rows(Rows),
}

/// Whether values of its type can be numbered.
pub(crate) fn is_flat_key(key: &Arc<dyn PhysicalExpr>, input: &Schema) -> bool {
    let is_flat = |kind: DataType| kind.is_string() || !words::bits(&kind).is_empty();
    key.data_type(input).is_ok_and(is_flat)
}

/// Whether it also gives the same each time that it is evaluated for a row.
pub(crate) fn is_plain_key(key: &Arc<dyn PhysicalExpr>, input: &Schema) -> bool {
    !is_volatile(key) && is_flat_key(key, input)
}

impl Numbering {
    pub(crate) fn of(keys: &[Arc<dyn PhysicalExpr>], input: &Schema) -> Result<Self> {
        let kinds = keys.iter().map(|key| key.data_type(input));
        Ok(Self::new(&kinds.collect::<Result<Vec<_>>>()?))
    }

    /// The types must be those of [flat keys](is_flat_key).
    pub(crate) fn new(kinds: &[DataType]) -> Self {
        Self(match kinds {
            [] => Table::Constant,
            [kind @ (DataType::Int32 | DataType::Int64 | DataType::Date32)] => {
                Table::Integer(Integers::default(), kind.clone())
            }
            [kind] if kind.is_string() => Table::Text(Box::default()),
            _ => Table::Rows(Rows::new(kinds)),
        })
    }

    /// The number of each row's keys.
    pub(crate) fn number(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        if self.len() + rows > MOST_VALUES {
            return resources_err!("one thread cannot hold over {MOST_VALUES} groups");
        }
        Ok(match &mut self.0 {
            Table::Constant => vec![0; rows],
            Table::Integer(integers, _) => {
                integers.number(cast(&keys[0], &DataType::Int64)?.as_primitive())
            }
            Table::Text(texts) => texts.number(&keys[0])?,
            Table::Rows(table) => table.number(keys, rows)?,
        })
    }

    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Table::Constant => 1,
            Table::Integer(integers, _) => integers.len(),
            Table::Text(texts) => texts.len(),
            Table::Rows(rows) => rows.len(),
        }
    }

    pub(crate) fn size(&self) -> usize {
        match &self.0 {
            Table::Constant => 0,
            Table::Integer(integers, _) => integers.size(),
            Table::Text(texts) => texts.size(),
            Table::Rows(rows) => rows.size(),
        }
    }

    /// The keys that have each number. Text comes as views, whatever its type was.
    pub(crate) fn into_keys(self) -> Result<Vec<ArrayRef>> {
        Ok(match self.0 {
            Table::Constant => Vec::new(),
            Table::Integer(integers, kind) => vec![cast(&integers.into_keys(), &kind)?],
            Table::Text(texts) => vec![Arc::new(texts.into_values())],
            Table::Rows(rows) => rows.into_keys()?,
        })
    }
}
