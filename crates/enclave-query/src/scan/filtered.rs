//! A filter that its scan applies itself, so that the rows that it drops are never unpacked.
//!
//! The scan reads the same bytes as it would without it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::BatchCoalescer;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::coop::{CooperativeExec, make_cooperative};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, apply_expression_roots};
use futures::{StreamExt, TryStreamExt, stream};

use super::exec::ScanExec;
use super::select::{Selection, Test};

type Plan = Arc<dyn ExecutionPlan>;

/// A scan, as a node of a plan.
pub(super) trait Source {
    fn select(&self, partition: usize, selection: Arc<Selection>) -> Result<SendableRecordBatchStream>;
}

#[derive(Debug, Clone)]
pub(crate) struct FilteredScanExec {
    scan: Plan,
    selection: Arc<Selection>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FilteredScanExec {
    /// Whether it can stand for a filter of this input.
    pub(crate) fn takes(input: &Plan) -> bool {
        source(input).is_some()
    }

    /// `tests` together must say what the filter's predicate does, and the filter must have no limit.
    pub(crate) fn new(filter: &FilterExec, tests: Vec<Test>) -> Self {
        let (scan, schema) = (filter.input().clone(), filter.schema());
        let columns =
            filter.projection().as_deref().map_or_else(|| (0..schema.fields().len()).collect(), <[_]>::to_vec);
        let selection = Arc::new(Selection { tests, columns, schema });
        Self { scan, selection, properties: filter.properties().clone(), metrics: ExecutionPlanMetricsSet::new() }
    }

    fn predicates(&self) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.selection.tests.iter().map(|test| &test.predicate)
    }
}

fn source(node: &Plan) -> Option<&dyn Source> {
    #[cfg(target_env = "sgx")]
    if let Some(share) = node.downcast_ref::<super::share::ShareExec>() {
        return Some(share);
    }
    match node.downcast_ref::<CooperativeExec>() {
        Some(wrapper) => source(wrapper.input()),
        None => Some(node.downcast_ref::<ScanExec>()?),
    }
}

impl ExecutionPlan for FilteredScanExec {
    fn name(&self) -> &str {
        "FilteredScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.scan]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { scan: children[0].clone(), ..Arc::unwrap_or_clone(self) }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.predicates(), visit)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let scan = source(&self.scan).ok_or_else(|| internal_datafusion_err!("a filter has lost its scan"))?;
        let input = make_cooperative(scan.select(partition, self.selection.clone())?).fuse();
        let size = context.session_config().batch_size();
        let output = BatchCoalescer::new(self.schema(), size).with_biggest_coalesce_batch_size(Some(size / 2));
        let batches = stream::try_unfold((input, output), |(mut input, mut output)| async {
            while !output.has_completed_batch() && !input.is_done() {
                match input.try_next().await? {
                    Some(batch) => output.push_batch(batch)?,
                    None => output.finish_buffered_batch()?,
                }
            }
            Ok(output.next_completed_batch().map(|batch| (batch, (input, output))))
        });
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = batches.map_ok(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.fuse())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for FilteredScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let predicate = conjunction(self.predicates().cloned());
        if format == DisplayFormatType::TreeRender {
            return writeln!(f, "predicate={predicate}");
        }
        write!(f, "{}: {predicate}, projection={:?}", self.name(), self.selection.columns)
    }
}
