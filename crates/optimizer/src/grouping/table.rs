//! Groups, and the state of each function in each.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::aggregates::AggregateExec;
use futures::{StreamExt, stream};

use crate::given::{Batches, replay};
use crate::numbering::Numbering;
use crate::views::detach;

pub(super) struct Table {
    groups: Numbering,
    functions: Vec<Box<dyn GroupsAccumulator>>,
}

/// Some rows or groups. Text among the keys may be in views, whatever its type.
#[derive(Clone)]
pub(super) struct Columns {
    pub(super) rows: usize,
    pub(super) keys: Vec<ArrayRef>,
    /// For each function its arguments, its state or its result.
    pub(super) values: Vec<Vec<ArrayRef>>,
}

/// An input's rows, and which of them each function takes.
pub(super) struct Arguments {
    pub(super) columns: Columns,
    filters: Vec<Option<BooleanArray>>,
}

impl Table {
    pub(super) fn new(aggregate: &AggregateExec) -> Result<Self> {
        let input = aggregate.input().schema();
        let groups = Numbering::of(&aggregate.group_expr().input_exprs(), &input)?;
        Self::with_groups(aggregate, groups)
    }

    pub(super) fn with_groups(aggregate: &AggregateExec, groups: Numbering) -> Result<Self> {
        let functions = aggregate.aggr_expr().iter();
        let functions = functions.map(|function| function.create_groups_accumulator());
        Ok(Self {
            groups,
            functions: functions.collect::<Result<_>>()?,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.groups.len()
    }

    pub(super) fn size(&self) -> usize {
        self.groups.size() + self.functions.iter().map(|it| it.size()).sum::<usize>()
    }

    /// Returns the group of each row.
    pub(super) fn update(&mut self, input: &Arguments) -> Result<Vec<usize>> {
        let Columns { rows, keys, values } = &input.columns;
        let groups = self.groups.number(keys, *rows)?;
        let functions = self.functions.iter_mut().zip(values).zip(&input.filters);
        for ((function, arguments), filter) in functions {
            function.update_batch(arguments, &groups, filter.as_ref(), self.groups.len())?;
        }
        Ok(groups)
    }

    pub(super) fn merge(&mut self, states: &Columns) -> Result<()> {
        let groups = self.groups.number(&states.keys, states.rows)?;
        for (function, state) in self.functions.iter_mut().zip(&states.values) {
            function.merge_batch(state, &groups, self.groups.len())?;
        }
        Ok(())
    }

    /// The states that the rows would have if each were a group of its own.
    pub(super) fn states_of_each(&self, input: Arguments) -> Result<Columns> {
        let mut states = input.columns;
        let functions = self.functions.iter().zip(&input.filters);
        for ((function, filter), values) in functions.zip(&mut states.values) {
            *values = function.convert_to_state(values, filter.as_ref())?;
        }
        Ok(states)
    }

    pub(super) fn into_states(self) -> Result<Columns> {
        self.finish(|function| function.state(EmitTo::All))
    }

    pub(super) fn into_results(self) -> Result<Columns> {
        self.finish(|function| Ok(vec![function.evaluate(EmitTo::All)?]))
    }

    fn finish(
        self,
        values: fn(&mut dyn GroupsAccumulator) -> Result<Vec<ArrayRef>>,
    ) -> Result<Columns> {
        let rows = self.len();
        // Some functions cannot give the values of no groups.
        let functions = self.functions.into_iter().filter(|_| rows > 0);
        Ok(Columns {
            rows,
            keys: self.groups.into_keys()?,
            values: functions
                .map(|mut it| values(&mut *it))
                .collect::<Result<_>>()?,
        })
    }
}

impl Arguments {
    pub(super) fn of(aggregate: &AggregateExec, batch: &RecordBatch) -> Result<Self> {
        let rows = batch.num_rows();
        let evaluate = |expressions: Vec<_>| evaluate_expressions_to_arrays(&expressions, batch);
        let filter = |filter: &Arc<dyn PhysicalExpr>| {
            Ok(as_boolean_array(&filter.evaluate(batch)?.into_array(rows)?)?.clone())
        };
        let filters = aggregate.filter_expr().iter();
        let filters = filters.map(|it| it.as_ref().map(filter).transpose());
        let functions = aggregate.aggr_expr().iter();
        Ok(Self {
            columns: Columns {
                rows,
                keys: evaluate(aggregate.group_expr().input_exprs())?,
                values: functions
                    .map(|it| evaluate(it.expressions()))
                    .collect::<Result<_>>()?,
            },
            filters: filters.collect::<Result<_>>()?,
        })
    }
}

impl Columns {
    /// From a first stage's output.
    pub(super) fn states(aggregate: &AggregateExec, batch: &RecordBatch) -> Result<Self> {
        let keys = aggregate.group_expr().input_exprs();
        let mut columns = batch.columns()[keys.len()..].iter().cloned();
        let functions = aggregate.aggr_expr().iter();
        let values =
            functions.map(|it| Ok(columns.by_ref().take(it.state_fields()?.len()).collect()));
        Ok(Self {
            rows: batch.num_rows(),
            keys: evaluate_expressions_to_arrays(&keys, batch)?,
            values: values.collect::<Result<_>>()?,
        })
    }

    pub(super) fn slices(self, size: usize) -> impl Iterator<Item = Self> {
        (0..self.rows).step_by(size).map(move |start| {
            let rows = size.min(self.rows - start);
            let slice = |all: &Vec<ArrayRef>| all.iter().map(|it| it.slice(start, rows)).collect();
            Self {
                rows,
                keys: slice(&self.keys),
                values: self.values.iter().map(slice).collect(),
            }
        })
    }

    pub(super) fn batches(self, schema: SchemaRef, size: usize) -> Batches {
        stream::iter(self.slices(size).map(move |it| it.batch(&schema))).boxed()
    }

    /// Batches that share no memory, so that each is freed once it has been read.
    pub(super) fn separate_batches(self, schema: &SchemaRef, size: usize) -> Result<Batches> {
        let copy = |slice: Self| {
            let columns = slice.batch(schema)?.columns().iter().map(detach).collect();
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        };
        self.slices(size)
            .map(copy)
            .collect::<Result<_>>()
            .map(replay)
    }

    fn batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let keys = self.keys.iter().zip(schema.fields());
        let keys = keys.map(|(key, field)| cast(key, field.data_type()));
        let mut columns = keys.collect::<Result<Vec<_>, _>>()?;
        columns.extend(self.values.into_iter().flatten());
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    }
}

/// The columns of a first stage of this aggregate.
pub(super) fn state_schema(aggregate: &AggregateExec) -> Result<SchemaRef> {
    let keys = aggregate
        .group_expr()
        .group_schema(&aggregate.input().schema())?;
    let mut fields = keys.fields().to_vec();
    for function in aggregate.aggr_expr() {
        fields.extend(function.state_fields()?);
    }
    Ok(Arc::new(Schema::new(fields)))
}
