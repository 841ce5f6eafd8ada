//! Computes windows over sorted rows, some whole partitions at a time. DataFusion makes a scalar of
//! each row's result.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::{concat_batches, partition};
use datafusion::common::internal_datafusion_err;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, InputOrderMode, WindowExpr};
use futures::{StreamExt, TryStreamExt, stream};

use super::calls::Call;
use super::frames::Partitions;
use crate::given::{Batches, replay};
use crate::numbering::is_plain_key;
use crate::plan::{Plan, is_low_memory};
use crate::stand_in::{MOST_BYTES, MOST_ROWS, StandIn, Task};
use crate::views::detach;

/// What finding a row's frame takes, and each of its results.
const BYTES_FOR_FRAME: usize = 48;
const BYTES_FOR_CALL: usize = 16;

struct Windows {
    /// They all have the same partitions and order.
    calls: Vec<Call>,
    task: Task,
    /// Rows from the start of a partition on, and what they take.
    held: Vec<RecordBatch>,
    rows: usize,
    size: RecordBatchMemoryCounter,
}

pub(crate) fn choose(node: &Plan, config: &ConfigOptions) -> Option<StandIn> {
    let fits = !is_low_memory(config) && calls(node).is_some();
    fits.then_some(StandIn {
        name: "SortedWindowExec",
        run,
    })
}

fn calls(node: &Plan) -> Option<Vec<Call>> {
    let all: &[Arc<dyn WindowExpr>] = match node.downcast_ref::<BoundedWindowAggExec>() {
        Some(window) if window.input_order_mode == InputOrderMode::Sorted => window.window_expr(),
        Some(_) => return None,
        None => node.downcast_ref::<WindowAggExec>()?.window_expr(),
    };
    // If nothing below has waited for all the rows, a limit above may be met by the first few.
    let input = node.children()[0];
    if input.pipeline_behavior() != EmissionType::Final {
        return None;
    }
    let (first, schema) = (all.first()?, input.schema());
    let order = first.order_by().iter().map(|key| &key.expr);
    let mut keys = first.partition_by().iter().chain(order);
    let is_alike = |call: &Arc<dyn WindowExpr>| {
        call.partition_by() == first.partition_by() && call.order_by() == first.order_by()
    };
    if !keys.all(|key| is_plain_key(key, &schema)) || !all.iter().all(is_alike) {
        return None;
    }
    all.iter().map(|call| Call::of(call, &schema)).collect()
}

fn run(task: Task) -> Result<Batches> {
    let windows = Windows {
        calls: calls(&task.original).ok_or_else(|| internal_datafusion_err!("it is no window"))?,
        task,
        held: Vec::new(),
        rows: 0,
        size: RecordBatchMemoryCounter::new(),
    };
    let steps = stream::try_unfold(Some(Box::new(windows)), |windows| async {
        let Some(mut windows) = windows else {
            return Result::<_>::Ok(None);
        };
        let Some(batch) = windows.task.input.try_next().await? else {
            let output = windows.output()?;
            let counted = output.inspect(move |_| {
                let _counted = &windows;
            });
            return Ok(Some((counted.boxed(), None)));
        };
        Ok(Some(match windows.push(batch)? {
            Some(output) => (output, Some(windows)),
            None => (windows.task.hand_over(replay(windows.held))?, None),
        }))
    });
    Ok(steps.try_flatten().boxed())
}

impl Windows {
    /// Gives the partitions that end within this batch, or `None` if the rows do not fit.
    fn push(&mut self, batch: RecordBatch) -> Result<Option<Batches>> {
        let keys = self.calls[0].expression.partition_by();
        let last = match keys {
            [] => None,
            _ => partition(&evaluate_expressions_to_arrays(keys, &batch)?)?
                .ranges()
                .pop(),
        };
        let cut = last.map_or(0, |last| last.start);
        let rows = self.rows + batch.num_rows();
        self.size.count_batch(&batch);
        let for_each_row = BYTES_FOR_FRAME + BYTES_FOR_CALL * self.calls.len();
        let bytes = 2 * self.size.memory_usage() + rows * for_each_row;
        if rows > MOST_ROWS
            || self.size.memory_usage() > MOST_BYTES
            || self.task.reservation.try_resize(bytes).is_err()
        {
            self.held.push(batch);
            return Ok(None);
        }

        let mut output = replay(Vec::new());
        if cut > 0 {
            self.held.push(batch.slice(0, cut));
            output = self.output()?;
            self.size.count_batch(&batch);
        }
        if cut < batch.num_rows() {
            self.rows += batch.num_rows() - cut;
            self.held.push(batch.slice(cut, batch.num_rows() - cut));
        }
        Ok(Some(output))
    }

    /// Takes the rows that are held, which must end with a partition.
    fn output(&mut self) -> Result<Batches> {
        let _timer = self.task.time.timer();
        let held = std::mem::take(&mut self.held);
        (self.rows, self.size) = (0, RecordBatchMemoryCounter::new());
        let Some(first) = held.first() else {
            return Ok(replay(held));
        };
        let rows = concat_batches(&first.schema(), &held)?;
        let partitions = Partitions::new(&*self.calls[0].expression, &rows)?;
        let results = self.calls.iter().map(|it| it.evaluate(&rows, &partitions));
        let results = results.collect::<Result<Vec<_>>>()?;

        let schema = self.task.original.schema();
        let mut start = 0;
        let batches = held.into_iter().map(move |batch| {
            // An operator above would count the whole of a result again for each slice of it.
            let own = results
                .iter()
                .map(|it| detach(&it.slice(start, batch.num_rows())));
            let columns = batch.columns().iter().cloned().chain(own).collect();
            start += batch.num_rows();
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        });
        Ok(stream::iter(batches).boxed())
    }
}
