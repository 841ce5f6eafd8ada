//! The range join as a node of a plan.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties,
    ReplaceChildrenOptions,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use super::index::Bound;
use super::stream::{Build, Partition};
use crate::plan::Plan;

type Building = Shared<BoxFuture<'static, Result<Arc<Build>, Arc<DataFusionError>>>>;

#[derive(Debug)]
pub(super) struct RangeJoinExec {
    /// The nested-loop join whose rows it gives. That is never run.
    replaced: Plan,
    bounds: [Bound; 2],
    /// The first partition starts it, and all share it.
    build: OnceLock<Building>,
}

impl RangeJoinExec {
    pub(super) fn new(replaced: Plan, bounds: [Bound; 2]) -> Self {
        Self {
            replaced,
            bounds,
            build: OnceLock::new(),
        }
    }
}

fn nested_loop(node: &Plan) -> Result<&NestedLoopJoinExec> {
    node.downcast_ref()
        .ok_or_else(|| internal_datafusion_err!("a range join has lost its nested loop"))
}

impl ExecutionPlan for RangeJoinExec {
    fn name(&self) -> &str {
        "RangeJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.replaced.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.replaced.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        let replaced = self.replaced.clone().replace_children(children, options)?;
        Ok(Arc::new(Self::new(replaced, self.bounds.clone())))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.replaced.apply_expressions(visit)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let build = self.build.get_or_init(|| {
            let replaced = self.replaced.clone();
            let bounds = self.bounds.clone();
            let context = context.clone();
            let build = async move { Build::new(nested_loop(&replaced)?, bounds, context).await };
            build.map_ok(Arc::new).map_err(Arc::new).boxed().shared()
        });
        let right = nested_loop(&self.replaced)?.right();
        let input = right.execute(partition, context)?;
        let batches = build
            .clone()
            .map_err(DataFusionError::Shared)
            .map_ok(|build| {
                stream::try_unfold(Partition::new(build, input), async |mut partition| {
                    Ok(partition.next().await?.map(|batch| (batch, partition)))
                })
            })
            .try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.fuse(),
        )))
    }
}

impl DisplayAs for RangeJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = nested_loop(&self.replaced).map_err(|_| fmt::Error)?;
        let kind = join.join_type();
        let filter = join.filter().ok_or(fmt::Error)?.expression();
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "join_type={kind}"),
            _ => write!(f, "{}: join_type={kind}, filter={filter}", self.name()),
        }
    }
}
