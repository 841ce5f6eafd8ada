//! What stands around each operator. To `EXPLAIN`, and to a downcast, it is that operator.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, resources_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
    PlanProperties, ReplaceChildrenOptions, StatisticsArgs,
};
use futures::{StreamExt, stream};

use crate::cancellation;
use crate::plan::Plan;
use crate::row_width::WidestRow;
use crate::spilling_join::{SpillingJoin, may_spill};

/// How long an operator may give batch after batch before other tasks get its thread.
const TIME_SLICE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct InterruptibleExec {
    node: Plan,
    run: Run,
}

#[derive(Debug)]
enum Run {
    AsPlanned,
    /// With whether it has.
    Once(AtomicBool),
    Spilling(SpillingJoin),
}

/// The operator inside, if `node` is a wrapper.
pub(crate) fn unwrapped(node: &Plan) -> Option<Plan> {
    let wrapper: &InterruptibleExec = (&**node as &dyn Any).downcast_ref()?;
    Some(wrapper.node.clone())
}

impl InterruptibleExec {
    pub(super) fn around(node: Plan) -> Plan {
        let run = match may_spill(&node) {
            true => Run::Spilling(SpillingJoin::default()),
            false => Run::AsPlanned,
        };
        Arc::new(Self { node, run })
    }

    /// For an operator with one partition. Running it again is a memory error.
    pub(super) fn once(node: Plan) -> Plan {
        Arc::new(Self {
            node,
            run: Run::Once(false.into()),
        })
    }

    fn with(&self, node: Plan) -> Plan {
        match self.run {
            Run::Once(_) => Self::once(node),
            _ => Self::around(node),
        }
    }
}

impl ExecutionPlan for InterruptibleExec {
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut widest = context.session_config().get_extension::<WidestRow>();
        let mut batches = match &self.run {
            Run::Once(has_run) if has_run.swap(true, Relaxed) => {
                return resources_err!(
                    "the smaller side of a join with no equality does not fit in memory"
                );
            }
            Run::Spilling(join) => join.execute(&self.node, partition, context)?,
            _ => self.node.execute(partition, context)?,
        };
        let schema = batches.schema();
        let mut running_since = None;
        let batches = stream::poll_fn(move |context| {
            cancellation::check()?;
            let now = Instant::now();
            let next = if now - *running_since.get_or_insert(now) > TIME_SLICE {
                context.waker().wake_by_ref();
                Poll::Pending
            } else {
                batches.poll_next_unpin(context)
            };
            match &next {
                Poll::Pending => running_since = None,
                Poll::Ready(Some(Ok(batch))) => drop(widest.take_if(|it| it.sample(batch))),
                Poll::Ready(_) => {}
            }
            next
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.node)
    }

    fn name(&self) -> &str {
        self.node.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.node.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.node.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        self.replace_children(children, options)
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Plan>,
        options: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        let node = self.node.clone().replace_children(children, options);
        node.map(|node| self.with(node))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        self.node.clone().reset_state().map(|node| self.with(node))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        self.node.with_new_state(state).map(|node| self.with(node))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.node.dynamic_expressions_produced()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    fn fetch(&self) -> Option<usize> {
        self.node.fetch()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.node.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.node.statistics_from_inputs(inputs, args)
    }
}

impl DisplayAs for InterruptibleExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}
