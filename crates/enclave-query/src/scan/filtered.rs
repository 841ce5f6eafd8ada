//! A filter that its scan applies itself, so that the rows that it drops are never unpacked.
//!
//! The scan reads the same bytes as it would without it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::BatchCoalescer;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::coop::{CooperativeExec, make_cooperative};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, apply_expression_roots,
};
use enclave_query_optimizer::{Conjunct, Pushdown};
use futures::{StreamExt, TryStreamExt, stream};

use super::exec::ScanExec;
use super::select::{Condition, Selectable, Selection};

type Plan = Arc<dyn ExecutionPlan>;

/// The rows that pass wait for no more batches than these, where a filter learns from them.
const FEW_BATCHES: usize = 4;

/// Lets the optimizer hand filters to our scans.
#[derive(Debug)]
pub(crate) struct ScanPushdown;

#[derive(Debug, Clone)]
struct FilteredScanExec {
    scan: Plan,
    selection: Arc<Selection>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl Pushdown for ScanPushdown {
    fn accepts(&self, input: &Plan) -> bool {
        source(input).is_some()
    }

    /// The host can time what is skipped. That must not tell it of one owner's keys through
    /// another's table, so every leaf must be a scan of the same owner's.
    fn may_skip_by_keys(&self, plan: &Plan) -> bool {
        let mut owner = None;
        let has_another_source = plan.exists(|node| {
            Ok(match node.downcast_ref::<ScanExec>() {
                Some(scan) => {
                    let own = &scan.scan.table.name.owner;
                    owner.get_or_insert_with(|| own.clone()) != own
                }
                None => node.children().is_empty(),
            })
        });
        matches!(has_another_source, Ok(false))
    }

    fn push(&self, filter: &FilterExec, conjuncts: Vec<Conjunct>) -> Plan {
        let scan = filter.input().clone();
        let schema = filter.schema();
        let tests = conjuncts
            .into_iter()
            .map(|conjunct| Condition::new(conjunct, &scan.schema()))
            .collect();
        let columns = match filter.projection().as_deref() {
            Some(columns) => columns.to_vec(),
            None => (0..schema.fields().len()).collect(),
        };
        Arc::new(FilteredScanExec {
            scan,
            selection: Arc::new(Selection {
                tests,
                columns,
                schema,
            }),
            properties: filter.properties().clone(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl FilteredScanExec {
    fn predicates(&self) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.selection.tests.iter().map(|test| &test.predicate)
    }
}

fn source(node: &Plan) -> Option<&dyn Selectable> {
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
        Ok(Arc::new(Self {
            scan: children[0].clone(),
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.predicates(), visit)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let scan = source(&self.scan)
            .ok_or_else(|| internal_datafusion_err!("a filter has lost its scan"))?;
        let input = make_cooperative(scan.select(partition, self.selection.clone())?).fuse();
        let size = context.session_config().batch_size();
        let output = BatchCoalescer::new(self.schema(), size)
            .with_biggest_coalesce_batch_size(Some(size / 2));
        let most_gathered = if self.selection.learns_from_its_rows() {
            FEW_BATCHES
        } else {
            usize::MAX
        };
        let batches =
            stream::try_unfold((input, output), move |(mut input, mut output)| async move {
                let mut gathered = 0;
                while !output.has_completed_batch() && !input.is_done() {
                    let next = input.try_next().await?;
                    gathered += 1;
                    next.map(|batch| output.push_batch(batch)).transpose()?;
                    if input.is_done() || gathered >= most_gathered {
                        output.finish_buffered_batch()?;
                    }
                }
                Ok(output
                    .next_completed_batch()
                    .map(|batch| (batch, (input, output))))
            });
        let metrics = BaselineMetrics::new(&self.metrics, partition);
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

impl DisplayAs for FilteredScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let predicate = conjunction(self.predicates().cloned());
        if format == DisplayFormatType::TreeRender {
            return writeln!(f, "predicate={predicate}");
        }
        write!(
            f,
            "{}: {predicate}, projection={:?}",
            self.name(),
            self.selection.columns
        )
    }
}
