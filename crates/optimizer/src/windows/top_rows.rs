//! Where a filter keeps only the first ranks of each partition, drops most other rows before they
//! are sorted.
//!
//! ```text
//! Filter: rank <= 2       Filter: rank <= 2
//!   Window: rank            Window: rank
//!     Sort            =>      Sort
//!                               TopRowsExec: 2
//! ```
//!
//! A row goes once that many of its partition have come that sort strictly before it. The rows that
//! the filter keeps all stay, and so have the same ranks.

use std::collections::BinaryHeap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_window::rank::rank_udwf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Literal};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, split_conjunction};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, WindowExpr, apply_expression_roots,
};
use futures::StreamExt;

use crate::cardinality::number;
use crate::numbering::{Numbering, is_plain_key};
use crate::plan::{Plan, column_index, is_low_memory, with_child};

/// After this many rows it stands aside, if it has kept over half of them.
const TRIAL_ROWS: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct TopRows;

#[derive(Debug, Clone)]
struct TopRowsExec {
    input: Plan,
    /// One of the window's calls, which all have the same partitions and order.
    call: Arc<dyn WindowExpr>,
    ranks: usize,
}

/// The first rows so far, of one thread's input.
struct Leaders {
    ranks: usize,
    partition_keys: Vec<Arc<dyn PhysicalExpr>>,
    partitions: Numbering,
    order: Vec<Arc<dyn PhysicalExpr>>,
    converter: RowConverter,
    /// For each partition, the sort keys of its first rows, in the row format.
    heaps: Vec<BinaryHeap<Vec<u8>>>,
    /// At least the bytes of those keys.
    key_bytes: usize,
    seen: usize,
    kept: usize,
    reservation: MemoryReservation,
}

impl PhysicalOptimizerRule for TopRows {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if is_low_memory(config) {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let Some(filter) = node.downcast_ref::<FilterExec>() else {
                return Ok(Transformed::no(node));
            };
            for test in split_conjunction(filter.predicate()) {
                if let Some((column, ranks)) = upper_bound(test)
                    && let Some(input) = under_window(filter.input(), column, ranks)?
                {
                    return with_child(&node, 0, input).map(Transformed::yes);
                }
            }
            Ok(Transformed::no(node))
        })
        .data()
    }

    fn name(&self) -> &str {
        "TopRows"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A column, and a number that it does not exceed where the test passes.
fn upper_bound(test: &Arc<dyn PhysicalExpr>) -> Option<(usize, usize)> {
    let test = test.downcast_ref::<BinaryExpr>()?;
    let bound = test.right().downcast_ref::<Literal>()?.value();
    let is_bound = matches!(test.op(), Operator::Eq | Operator::Lt | Operator::LtEq)
        && bound.data_type().is_integer();
    let ranks = number(bound).filter(|_| is_bound)?.max(1.0) as usize;
    Some((column_index(test.left())?, ranks))
}

/// The same plan with a [`TopRowsExec`] in it, if the column is a rank.
fn under_window(node: &Plan, column: usize, ranks: usize) -> Result<Option<Plan>> {
    let below = if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        match column_index(&projection.expr()[column].expr) {
            Some(column) => under_window(projection.input(), column, ranks)?,
            None => None,
        }
    } else if let Some(repartition) = node.downcast_ref::<RepartitionExec>() {
        under_window(repartition.input(), column, ranks)?
    } else if let Some(window) = node.downcast_ref::<BoundedWindowAggExec>()
        && column >= window.input().schema().fields().len()
        && let Some(call) = ranking(window)
    {
        Some(under_sort(window.input(), call, ranks)?)
    } else {
        None
    };
    below.map(|below| with_child(node, 0, below)).transpose()
}

/// One of the window's calls, if they all rank in the same way. Any other would miss the rows.
fn ranking(window: &BoundedWindowAggExec) -> Option<&Arc<dyn WindowExpr>> {
    let first = window.window_expr().first()?;
    let is_alike = |call: &Arc<dyn WindowExpr>| {
        let standard = call.as_any().downcast_ref::<StandardWindowExpr>();
        let function = standard.map(|it| it.get_standard_func_expr().as_any());
        let function = function.and_then(|it| it.downcast_ref::<WindowUDFExpr>());
        function.is_some_and(|it| [row_number_udwf(), rank_udwf()].contains(it.fun()))
            && call.partition_by() == first.partition_by()
            && call.order_by() == first.order_by()
    };
    let schema = window.input().schema();
    let fits = window.window_expr().iter().all(is_alike)
        && !first.order_by().is_empty()
        && keys(first).all(|key| is_plain_key(key, &schema));
    fits.then_some(first)
}

fn keys(call: &Arc<dyn WindowExpr>) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
    let order = call.order_by().iter().map(|key| &key.expr);
    call.partition_by().iter().chain(order)
}

/// What holds of all the rows holds of any thread's, so it goes below the steps that only move them.
fn under_sort(node: &Plan, call: &Arc<dyn WindowExpr>, ranks: usize) -> Result<Plan> {
    let only_moves = node.is::<SortExec>()
        || node.is::<SortPreservingMergeExec>()
        || node.is::<RepartitionExec>();
    if only_moves && node.fetch().is_none() {
        return with_child(node, 0, under_sort(node.children()[0], call, ranks)?);
    }
    Ok(Arc::new(TopRowsExec {
        input: node.clone(),
        call: call.clone(),
        ranks,
    }))
}

impl Leaders {
    fn keep(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let keys = evaluate_expressions_to_arrays(&self.partition_keys, batch)?;
        let numbers = self.partitions.number(&keys, batch.num_rows())?;
        let keys = evaluate_expressions_to_arrays(&self.order, batch)?;
        let keys = self.converter.convert_columns(&keys)?;
        self.heaps.resize(self.partitions.len(), BinaryHeap::new());
        let rows = numbers.into_iter().zip(&keys);
        let passes: Vec<_> = rows.map(|(it, key)| self.admit(it, key.data())).collect();
        let kept = filter_record_batch(batch, &BooleanArray::from(passes))?;
        self.seen += batch.num_rows();
        self.kept += kept.num_rows();
        Ok(kept)
    }

    fn admit(&mut self, partition: usize, key: &[u8]) -> bool {
        let heap = &mut self.heaps[partition];
        if heap.len() < self.ranks {
            self.key_bytes += size_of::<Vec<u8>>() + key.len();
            heap.push(key.to_vec());
        } else if let Some(mut last) = heap.peek_mut() {
            if key > &last[..] {
                return false;
            }
            self.key_bytes += key.len().saturating_sub(last.len());
            key.clone_into(&mut last);
        }
        true
    }

    fn is_worthwhile(&self) -> bool {
        let bytes = self.partitions.size() + size_of_val(&self.heaps[..]) + self.key_bytes;
        (self.seen < TRIAL_ROWS || 2 * self.kept < self.seen)
            && self.reservation.try_resize(bytes).is_ok()
    }
}

impl ExecutionPlan for TopRowsExec {
    fn name(&self) -> &str {
        "TopRowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: children[0].clone(),
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(keys(&self.call), visit)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let order = self.call.order_by();
        let field = |key: &PhysicalSortExpr| {
            let kind = key.expr.data_type(&schema)?;
            Ok(SortField::new_with_options(kind, key.options))
        };
        let mut leaders = Some(Leaders {
            ranks: self.ranks,
            partition_keys: self.call.partition_by().to_vec(),
            partitions: Numbering::of(self.call.partition_by(), &schema)?,
            order: order.iter().map(|key| key.expr.clone()).collect(),
            converter: RowConverter::new(order.iter().map(field).collect::<Result<_>>()?)?,
            heaps: Vec::new(),
            key_bytes: 0,
            seen: 0,
            kept: 0,
            reservation: MemoryConsumer::new(self.name())
                .with_can_spill(true)
                .register(context.memory_pool()),
        });
        let batches = self.input.execute(partition, context)?.map(move |batch| {
            leaders.take_if(|leaders| !leaders.is_worthwhile());
            match &mut leaders {
                Some(leaders) => leaders.keep(&batch?),
                None => batch,
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

impl DisplayAs for TopRowsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "ranks={}", self.ranks),
            _ => write!(f, "{}: ranks={}", self.name(), self.ranks),
        }
    }
}
