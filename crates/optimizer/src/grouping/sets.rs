//! `ROLLUP`, `CUBE` and `GROUPING SETS`. The rows are grouped once, by all the keys. Each set then
//! merges those groups, or a finer set's, where DataFusion would group every row again.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatchOptions;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy, evaluate_group_by};

use super::table::{Columns, Table};
use crate::cancellation;
use crate::numbering::Numbering;

struct Set {
    /// For each key, whether the set leaves it out.
    absent: Vec<bool>,
    id: ScalarValue,
}

/// The states of each set's groups, with its id as a last key. `finest` has rows.
pub(super) fn of(
    aggregate: AggregateExec,
    finest: Columns,
    batch_size: usize,
) -> Result<impl Iterator<Item = Result<Columns>>> {
    let mut last = (vec![false; finest.keys.len()], finest.clone());
    Ok(finest_first(&aggregate)?.into_iter().map(move |set| {
        if set.absent != last.0 {
            let mut keys = last.0.iter().zip(&set.absent);
            let is_coarser = keys.all(|(before, now)| !before | now);
            let source = if is_coarser { &last.1 } else { &finest };
            let merged = merge(&aggregate, source, &set.absent, batch_size)?;
            last = (set.absent, merged);
        }
        let mut states = last.1.clone();
        states.keys.push(set.id.to_array_of_size(states.rows)?);
        Ok(states)
    }))
}

/// DataFusion tells the sets' ids only as it evaluates keys, so it is given constants.
fn finest_first(aggregate: &AggregateExec) -> Result<Vec<Set>> {
    let keys = aggregate.group_expr();
    let constants = vec![(lit(true), String::new()); keys.expr().len()];
    let constants =
        PhysicalGroupBy::new(constants.clone(), constants, keys.groups().to_vec(), true);
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    let set = |(absent, evaluated): (&Vec<bool>, Vec<ArrayRef>)| {
        Ok(Set {
            absent: absent.clone(),
            id: ScalarValue::try_from_array(&evaluated[absent.len()], 0)?,
        })
    };
    let sets = keys
        .groups()
        .iter()
        .zip(evaluate_group_by(&constants, &row)?);
    let mut sets = sets.map(set).collect::<Result<Vec<_>>>()?;
    sets.sort_by_key(|set| set.absent.iter().filter(|&&absent| absent).count());
    Ok(sets)
}

fn merge(
    aggregate: &AggregateExec,
    source: &Columns,
    absent: &[bool],
    batch_size: usize,
) -> Result<Columns> {
    let keys = source.keys.iter().zip(absent);
    let present = keys.clone().filter(|(_, absent)| !**absent);
    let states = Columns {
        keys: present.map(|(key, _)| key.clone()).collect(),
        ..source.clone()
    };
    let kinds: Vec<_> = states
        .keys
        .iter()
        .map(|it| it.data_type().clone())
        .collect();
    let mut table = Table::with_groups(aggregate, Numbering::new(&kinds))?;
    for slice in states.slices(batch_size) {
        cancellation::check()?;
        table.merge(&slice)?;
    }
    let mut merged = table.into_states()?;
    for (index, (key, _)) in keys.enumerate().filter(|(_, (_, absent))| **absent) {
        let nulls = new_null_array(key.data_type(), merged.rows);
        merged.keys.insert(index, nulls);
    }
    Ok(merged)
}
