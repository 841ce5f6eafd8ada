//! Runs a hash join whose build side may not fit in memory. DataFusion's own would fail.
//!
//! The build side is read first. If it fits, the join runs as it was planned. If not, it runs
//! [in parts](in_parts), each of which is again DataFusion's join.

mod allowance;
mod buckets;
mod in_parts;
mod join;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt};

use self::allowance::Allowance;
use self::join::Join;
use crate::as_written::is_as_written;
use crate::given::{Batches, replay};
use crate::plan::Plan;

/// What the partitions of one join have in common, if they share a table.
#[derive(Debug, Default)]
pub(crate) struct SpillingJoin(OnceLock<Build>);

/// Gives the output of each partition that probes one table. Any that waits for it also drives it.
type Build = Shared<BoxFuture<'static, Result<Arc<Outputs>, Arc<DataFusionError>>>>;

type Outputs = Mutex<Vec<Option<Batches>>>;

/// Whether it is a hash join that gives the same when it runs in parts. Those change the order of
/// the rows, which a step above may rely on even where the sort key has been dropped.
pub(crate) fn may_spill(node: &Plan) -> bool {
    let Some(join) = node.downcast_ref::<HashJoinExec>() else {
        return false;
    };
    let mut keys = join.on.iter().flat_map(|(left, right)| [left, right]);
    let is_ordered = |below: &Plan| Ok(below.output_ordering().is_some());
    !join.null_aware
        && join.fetch().is_none()
        && !keys.any(is_volatile)
        && matches!(join.right.exists(is_ordered), Ok(false))
}

impl SpillingJoin {
    /// Stands for the `execute` of a node that [`may_spill`].
    pub(crate) fn execute(
        &self,
        node: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let join = node.downcast_ref::<HashJoinExec>();
        let Some(join) = join.filter(|_| !is_as_written(context.session_config().options())) else {
            return node.execute(partition, context);
        };
        let (build, index) = match join.mode {
            PartitionMode::CollectLeft => {
                let partitions = join.right.output_partitioning().partition_count();
                let start = || start(join, 0, 0..partitions, context);
                (self.0.get_or_init(start).clone(), partition)
            }
            _ => (start(join, partition, partition..partition + 1, context), 0),
        };
        let own = async move {
            let outputs = build.await.map_err(DataFusionError::Shared)?;
            let own = outputs.lock().unwrap_or_else(PoisonError::into_inner)[index].take();
            own.ok_or_else(|| internal_datafusion_err!("a join was run twice"))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            node.schema(),
            own.try_flatten_stream(),
        )))
    }
}

/// Opens the inputs at once, as DataFusion does, so that the joins below start on their own tables.
fn start(
    planned: &HashJoinExec,
    build: usize,
    probes: impl Iterator<Item = usize>,
    context: Arc<TaskContext>,
) -> Build {
    let open = |side: &Plan, partition| Ok(side.execute(partition, context.clone())?.boxed());
    let build = open(&planned.left, build);
    let probes: Result<_> = probes.map(|it| open(&planned.right, it)).collect();
    let join = Join::new(planned, context);
    let probe_side = planned.right.clone();
    let outputs = async move {
        let outputs = outputs(join?, build?, probes?, probe_side).await?;
        let outputs = outputs.into_iter().map(Some).collect();
        Ok::<_, DataFusionError>(Arc::new(Outputs::new(outputs)))
    };
    outputs.map_err(Arc::new).boxed().shared()
}

async fn outputs(
    join: Join,
    build: Batches,
    probes: Vec<Batches>,
    probe_side: Plan,
) -> Result<Vec<Batches>> {
    let mut build = build.fuse();
    let first = Allowance::new(probes.len(), &join.context)
        .fill(&mut build)
        .await?;
    if build.is_done() {
        return join.whole(first, probes, &probe_side);
    }
    let build = replay(first.batches).chain(build).boxed();
    in_parts::outputs(join, build, probes).await
}
