//! Does the first stage of an aggregate by one integer key, with a table that stays in the
//! processor's cache.
//!
//! That stage may give a group more than once, since the last one merges them. So where keys come
//! in runs, or never come twice, it sends its groups on and starts afresh. DataFusion's would keep
//! them all, and miss the cache for each.

mod groups;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};

use self::groups::Groups;
use crate::plan::{Plan, with_child};

#[derive(Debug)]
pub(crate) struct Grouping;

#[derive(Debug)]
struct GroupExec {
    original: AggregateExec,
    metrics: ExecutionPlanMetricsSet,
}

struct Partition {
    aggregate: AggregateExec,
    input: stream::Fuse<SendableRecordBatchStream>,
    reservation: MemoryReservation,
    metrics: BaselineMetrics,
}

impl PhysicalOptimizerRule for Grouping {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            Ok(replacement(&node).map_or(Transformed::no(node), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "Grouping"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn replacement(node: &Plan) -> Option<Plan> {
    let aggregate = node.downcast_ref::<AggregateExec>()?;
    let keys = aggregate.group_expr();
    let schema = aggregate.schema();
    let fits = *aggregate.mode() == AggregateMode::Partial
        && *aggregate.input_order_mode() == InputOrderMode::Linear
        && aggregate.limit_options().is_none()
        && (keys.is_single() && keys.expr().len() == 1)
        && matches!(
            schema.field(0).data_type(),
            DataType::Int32 | DataType::Int64 | DataType::Date32
        )
        && aggregate
            .aggr_expr()
            .iter()
            .all(|it| it.groups_accumulator_supported() && it.order_bys().is_empty());
    fits.then(|| {
        Arc::new(GroupExec {
            original: aggregate.clone(),
            metrics: ExecutionPlanMetricsSet::new(),
        }) as _
    })
}

impl Partition {
    /// Reads until the input ends, memory is refused, or the groups are no longer worth keeping.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let functions = self.aggregate.aggr_expr().iter();
        let mut states = functions
            .map(|function| function.create_groups_accumulator())
            .collect::<Result<Vec<_>>>()?;
        let mut groups = Groups::default();
        self.reservation.free();
        while let Some(batch) = self.input.try_next().await? {
            let _timer = self.metrics.elapsed_compute().timer();
            self.add(&batch, &mut groups, &mut states)?;
            let bytes = groups.size() + states.iter().map(|state| state.size()).sum::<usize>();
            if groups.len() > 0
                && (groups.are_stale() || self.reservation.try_resize(bytes).is_err())
            {
                break;
            }
        }
        if groups.len() == 0 {
            return Ok(None);
        }
        self.metrics.record_output(groups.len());
        let schema = self.aggregate.schema();
        let mut columns = vec![cast(&groups.into_keys(), schema.field(0).data_type())?];
        for state in &mut states {
            columns.extend(state.state(EmitTo::All)?);
        }
        Ok(Some(RecordBatch::try_new(schema, columns)?))
    }

    fn add(
        &self,
        batch: &RecordBatch,
        groups: &mut Groups,
        states: &mut [Box<dyn GroupsAccumulator>],
    ) -> Result<()> {
        let evaluate = |expression: &Arc<dyn PhysicalExpr>| {
            expression.evaluate(batch)?.into_array(batch.num_rows())
        };
        let keys = cast(
            &evaluate(&self.aggregate.group_expr().expr()[0].0)?,
            &DataType::Int64,
        )?;
        let numbers = groups.number(keys.as_primitive());
        let functions = self
            .aggregate
            .aggr_expr()
            .iter()
            .zip(self.aggregate.filter_expr());
        for ((function, filter), state) in functions.zip(states) {
            let arguments = function
                .expressions()
                .iter()
                .map(evaluate)
                .collect::<Result<Vec<_>>>()?;
            let filter = filter.as_ref().map(evaluate).transpose()?;
            let filter = filter.as_deref().map(as_boolean_array).transpose()?;
            state.update_batch(&arguments, &numbers, filter, groups.len())?;
        }
        Ok(())
    }
}

impl ExecutionPlan for GroupExec {
    fn name(&self) -> &str {
        "GroupExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.original.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.original.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let node = with_child(
            &(Arc::new(self.original.clone()) as _),
            0,
            children[0].clone(),
        )?;
        Ok(replacement(&node).unwrap_or(node))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.original.apply_expressions(visit)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let most = context.session_config().batch_size();
        let start = Partition {
            aggregate: self.original.clone(),
            reservation: MemoryConsumer::new(self.name())
                .with_can_spill(true)
                .register(context.memory_pool()),
            input: self.original.input().execute(partition, context)?.fuse(),
            metrics: BaselineMetrics::new(&self.metrics, partition),
        };
        let slices = move |all: RecordBatch| {
            let starts = (0..all.num_rows()).step_by(most);
            stream::iter(
                starts.map(move |start| Ok(all.slice(start, most.min(all.num_rows() - start)))),
            )
        };
        let batches = stream::try_unfold(Box::new(start), move |mut partition| async move {
            Result::<_>::Ok(partition.next().await?.map(|all| (slices(all), partition)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.try_flatten(),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for GroupExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            f.write_str("GroupExec for ")?;
        }
        self.original.fmt_as(format, f)
    }
}
