//! An operator of ours in the place of one of DataFusion's, which has one input. Ours is quicker
//! while its rows fit in memory. When they do not, it hands them over to DataFusion's.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput, Time,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};

use crate::given::{Batches, GivenExec};
use crate::plan::{Plan, with_child};

/// The most rows and bytes that an operator works on in one step, which cannot be interrupted.
pub(crate) const MOST_ROWS: usize = 1 << 25;
pub(crate) const MOST_BYTES: usize = 1 << 30;

/// Gives the stand-in for a node, if it has one.
pub(crate) type Choice = fn(&Plan, &ConfigOptions) -> Option<StandIn>;

#[derive(Debug)]
pub(crate) struct StandIns(pub(crate) &'static [Choice]);

#[derive(Debug, Clone, Copy)]
pub(crate) struct StandIn {
    pub(crate) name: &'static str,
    pub(crate) run: fn(Task) -> Result<Batches>,
}

/// One partition's work.
pub(crate) struct Task {
    pub(crate) original: Plan,
    pub(crate) input: Fuse<Batches>,
    pub(crate) reservation: MemoryReservation,
    pub(crate) time: Time,
    pub(crate) fallback: Fallback,
}

/// Runs an operator of DataFusion's, whose spills then count as the stand-in's.
#[derive(Clone)]
pub(crate) struct Fallback {
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug)]
struct StandInExec {
    original: Plan,
    ours: StandIn,
    metrics: ExecutionPlanMetricsSet,
}

impl PhysicalOptimizerRule for StandIns {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            Ok(match self.0.iter().find_map(|it| it(&node, config)) {
                Some(ours) => Transformed::yes(ours.for_node(node)),
                None => Transformed::no(node),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "StandIns"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl StandIn {
    fn for_node(self, original: Plan) -> Plan {
        Arc::new(StandInExec {
            original,
            ours: self,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl Task {
    pub(crate) fn batch_size(&self) -> usize {
        self.fallback.context.session_config().batch_size()
    }

    /// What DataFusion's operator makes of `held`, and then of the rest of the input.
    pub(crate) fn hand_over(self, held: Batches) -> Result<Batches> {
        let rows = held.chain(self.input).boxed();
        let given = GivenExec::rest_of(self.original.children()[0], rows);
        let node = with_child(&self.original, 0, Arc::new(given))?;
        self.fallback.run(&*node)
    }
}

impl Fallback {
    pub(crate) fn run(self, node: &dyn ExecutionPlan) -> Result<Batches> {
        let batches = node.execute(0, self.context)?;
        for metric in node.metrics().unwrap_or_default().iter() {
            if metric.value().name().starts_with("spill") {
                self.metrics.register(metric.clone());
            }
        }
        Ok(batches.boxed())
    }
}

impl ExecutionPlan for StandInExec {
    fn name(&self) -> &str {
        self.ours.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.original.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.original.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let original = with_child(&self.original, 0, children[0].clone())?;
        Ok(self.ours.for_node(original))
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
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let input = self.children()[0].execute(partition, context.clone())?;
        let batches = (self.ours.run)(Task {
            original: self.original.clone(),
            input: input.boxed().fuse(),
            reservation: MemoryConsumer::new(self.name())
                .with_can_spill(true)
                .register(context.memory_pool()),
            fallback: Fallback {
                context,
                metrics: self.metrics.clone(),
            },
            time: metrics.elapsed_compute().clone(),
        })?;
        let batches = batches.map_ok(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.fuse(),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for StandInExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "{} for ", self.name())?;
        }
        self.original.fmt_as(format, f)
    }
}
