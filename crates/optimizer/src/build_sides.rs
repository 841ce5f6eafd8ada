//! Compacts the text that goes into a large hash table.
//!
//! A table lists the buffers of all its batches' views, and each batch of the join's output copies
//! that list. So the cost would grow with the product of the two sides, and again with each join
//! above.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use crate::plan::{Plan, with_child};
use crate::views;

/// Batches pass as they are until they have listed this many buffers.
const FEW_BUFFERS: usize = 64;

/// From then on they are gathered, up to this many rows or bytes of text.
const MOST_ROWS: usize = 256 << 10;
const MOST_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(crate) struct BuildSides;

#[derive(Debug)]
struct CompactExec(Plan);

impl PhysicalOptimizerRule for BuildSides {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let is_view = |field: &FieldRef| {
            matches!(field.data_type(), DataType::Utf8View | DataType::BinaryView)
        };
        plan.transform_up(|node| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if join.left.schema().fields().iter().any(is_view) => {
                with_child(&node, 0, Arc::new(CompactExec(join.left.clone()))).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })
        .data()
    }

    fn name(&self) -> &str {
        "BuildSides"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `listed` counts the buffers of all the batches so far.
async fn next(
    input: &mut stream::Fuse<SendableRecordBatchStream>,
    listed: &mut usize,
) -> Result<Option<RecordBatch>> {
    let mut gathered = Vec::new();
    let mut rows = 0;
    let mut bytes = 0;
    while rows < MOST_ROWS
        && bytes < MOST_BYTES
        && let Some(batch) = input.try_next().await?
    {
        let (buffers, used) = views::extent(&batch);
        (*listed, rows, bytes) = (*listed + buffers, rows + batch.num_rows(), bytes + used);
        if *listed <= FEW_BUFFERS {
            return Ok(Some(batch));
        }
        gathered.push(batch);
    }
    let Some(first) = gathered.first() else {
        return Ok(None);
    };
    Ok(Some(views::compact(&concat_batches(
        &first.schema(),
        &gathered,
    )?)?))
}

impl ExecutionPlan for CompactExec {
    fn name(&self) -> &str {
        "CompactExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children[0].clone())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let start = (self.0.execute(partition, context)?.fuse(), 0);
        let batches = stream::try_unfold(start, |(mut input, mut listed)| async move {
            Ok(next(&mut input, &mut listed)
                .await?
                .map(|batch| (batch, (input, listed))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}

impl DisplayAs for CompactExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            Ok(())
        } else {
            f.write_str(self.name())
        }
    }
}
