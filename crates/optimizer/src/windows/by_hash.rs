//! Aggregates over whole partitions, such as `sum(x) OVER (PARTITION BY y)`. It groups the rows as
//! `GROUP BY` does, and gives each its group's result.
//!
//! Like DataFusion's operator, which sorts first, it holds all its input in memory.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, Expr, Window, WindowFunctionDefinition};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::PlainAggregateWindowExpr;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, StatisticsArgs, WindowExpr,
    apply_expression_roots,
};
use futures::{Stream, TryFutureExt, TryStreamExt, stream};

use crate::numbering::{Numbering, is_plain_key};
use crate::plan::Plan;

#[derive(Debug, Clone)]
pub(crate) struct HashWindowExec {
    input: Plan,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    functions: Vec<AggregateFunctionExpr>,
    properties: Arc<PlanProperties>,
}

/// Whether each call aggregates all of a partition. A physical plan hides a call's `FILTER`, so
/// this is asked of the logical one.
pub(crate) fn may_hash(window: &Window) -> bool {
    window.window_expr.iter().all(|call| {
        let Expr::WindowFunction(call) = call.clone().unalias_nested().data else {
            return false;
        };
        let frame = &call.params.window_frame;
        matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_))
            && call.params.filter.is_none()
            && call.params.order_by.is_empty()
            && !call.params.partition_by.is_empty()
            && frame.start_bound.is_unbounded()
            && frame.end_bound.is_unbounded()
    })
}

impl HashWindowExec {
    /// What can stand for the plan of a window that [`may_hash`].
    pub(crate) fn replacing(node: &Plan) -> Option<Plan> {
        let window = node.downcast_ref::<WindowAggExec>()?;
        let keys = window.window_expr().first()?.partition_by();
        let function = |call: &Arc<dyn WindowExpr>| {
            let plain = call.as_any().downcast_ref::<PlainAggregateWindowExpr>()?;
            let function = plain.get_aggregate_expr();
            let fits = call.partition_by() == keys && function.groups_accumulator_supported();
            fits.then(|| function.clone())
        };
        let functions = window.window_expr().iter().map(function);
        let functions = functions.collect::<Option<_>>()?;
        let input = window.input();
        let are_plain = keys.iter().all(|key| is_plain_key(key, &input.schema()));
        are_plain.then(|| {
            Arc::new(Self {
                input: input.clone(),
                keys: keys.to_vec(),
                functions,
                properties: properties(input, node.schema()),
            }) as _
        })
    }

    async fn batches(
        self,
        mut input: SendableRecordBatchStream,
        reservation: MemoryReservation,
    ) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        let mut partitions = Numbering::of(&self.keys, &input.schema())?;
        let states = self.functions.iter();
        let states = states.map(AggregateFunctionExpr::create_groups_accumulator);
        let mut states = states.collect::<Result<Vec<_>>>()?;
        let mut held = Vec::new();
        let mut size = RecordBatchMemoryCounter::new();
        let mut rows = 0;
        while let Some(batch) = input.try_next().await? {
            let keys = evaluate_expressions_to_arrays(&self.keys, &batch)?;
            let numbers = partitions.number(&keys, batch.num_rows())?;
            for (function, state) in self.functions.iter().zip(&mut states) {
                let arguments = evaluate_expressions_to_arrays(&function.expressions(), &batch)?;
                state.update_batch(&arguments, &numbers, None, partitions.len())?;
            }
            size.count_batch(&batch);
            rows += numbers.len();
            let groups = partitions.size() + states.iter().map(|it| it.size()).sum::<usize>();
            reservation.try_resize(size.memory_usage() + rows * size_of::<u64>() + groups)?;
            let numbers = numbers.into_iter().map(|number| number as u64);
            held.push((batch, UInt64Array::from_iter_values(numbers)));
        }
        // Some functions cannot give the results of no groups.
        if rows == 0 {
            states.clear();
            held.clear();
        }
        let results = states.iter_mut().map(|state| state.evaluate(EmitTo::All));
        let results = results.collect::<Result<Vec<_>>>()?;
        let schema = self.schema();
        Ok(stream::iter(held.into_iter().map(
            move |(batch, numbers)| {
                let _counted = &reservation;
                let columns = [batch.columns(), &take_arrays(&results, &numbers, None)?].concat();
                Ok(RecordBatch::try_new(schema.clone(), columns)?)
            },
        )))
    }
}

/// The input's columns come first, so its partitioning holds.
fn properties(input: &Plan, schema: SchemaRef) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        input.output_partitioning().clone(),
        EmissionType::Final,
        input.boundedness(),
    ))
}

impl ExecutionPlan for HashWindowExec {
    fn name(&self) -> &str {
        "HashWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::KeyPartitioned(self.keys.clone())])
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: children[0].clone(),
            properties: properties(&children[0], self.schema()),
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let arguments = self.functions.iter().flat_map(|it| it.expressions());
        apply_expression_roots(arguments.chain(self.keys.clone()), visit)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let reservation = MemoryConsumer::new(self.name()).register(context.memory_pool());
        let input = self.input.execute(partition, context)?;
        let batches = self.clone().batches(input, reservation);
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.try_flatten_stream(),
        )))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::clone(&inputs[0]);
        statistics.total_byte_size = statistics.total_byte_size.to_inexact();
        let width = self.schema().fields().len();
        let columns = &mut statistics.column_statistics;
        columns.resize(width, ColumnStatistics::new_unknown());
        Ok(Arc::new(statistics))
    }
}

impl DisplayAs for HashWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.functions.iter().map(|it| it.name()).collect();
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "select_list={}", names.join(", ")),
            _ => write!(f, "{}: [{}]", self.name(), names.join(", ")),
        }
    }
}
