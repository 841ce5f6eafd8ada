//! Sorts rows that fit in memory. Each row's keys become a few bits, the bits are sorted with the
//! row's number beside them, and the rows are then gathered once.
//!
//! DataFusion sorts each batch, and merges the batches by comparing their rows.

mod keys;
mod order;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{BatchCoalescer, interleave_record_batch};
use datafusion::common::internal_datafusion_err;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use self::keys::Keys;
use self::order::Order;
use crate::given::{Batches, replay};
use crate::numbering::is_plain_key;
use crate::plan::{Plan, is_low_memory};
use crate::stand_in::{MOST_ROWS, StandIn, Task};
use crate::views;

pub(crate) fn choose(node: &Plan, config: &ConfigOptions) -> Option<StandIn> {
    let sort = node.downcast_ref::<SortExec>()?;
    let input = sort.input();
    let fits = sort.fetch().is_none()
        && !is_low_memory(config)
        && input.output_partitioning().partition_count()
            == node.output_partitioning().partition_count()
        && sort
            .expr()
            .iter()
            .all(|key| is_plain_key(&key.expr, &input.schema()));
    fits.then_some(StandIn {
        name: "RadixSortExec",
        run: |task| Ok(sorted(task).try_flatten_stream().boxed()),
    })
}

async fn sorted(mut task: Task) -> Result<Batches> {
    let sort = task.original.downcast_ref::<SortExec>();
    let sort = sort.ok_or_else(|| internal_datafusion_err!("it is no sort"))?;
    let schema = task.original.schema();
    let mut keys = Keys::new(sort.expr(), &schema)?;
    // With batches of one size, a row's number tells where it is.
    let shift = task.batch_size().ilog2();
    let mut even = BatchCoalescer::new(schema, 1 << shift);
    let mut held = Vec::new();
    let mut size = RecordBatchMemoryCounter::new();
    while !task.input.is_done() {
        let next = task.input.try_next().await?;
        let timer = task.time.timer();
        match next {
            Some(batch) => even.push_batch(batch)?,
            None => even.finish_buffered_batch()?,
        }
        while let Some(batch) = even.next_completed_batch() {
            keys.push(&batch)?;
            size.count_batch(&batch);
            held.push(batch);
        }
        drop(timer);
        let bytes = size.memory_usage() + even.size() + keys.size();
        if keys.rows() > MOST_ROWS
            || keys.has_many_texts()
            || task.reservation.try_resize(bytes).is_err()
        {
            even.finish_buffered_batch()?;
            held.extend(even.next_completed_batch());
            return task.hand_over(replay(held));
        }
    }

    let timer = task.time.timer();
    let mut order = Order::new(keys.rows(), keys.into_digits());
    drop(timer);
    let batches = std::iter::from_fn(move || {
        let _timer = task.time.timer();
        let _counted = &task.reservation;
        let rows = order.next(1 << shift);
        let place = |row: usize| (row >> shift, row & ((1 << shift) - 1));
        let places: Vec<_> = rows.map(place).collect();
        (!places.is_empty()).then(|| gather(&held, &places))
    });
    Ok(stream::iter(batches).boxed())
}

fn gather(held: &[RecordBatch], places: &[(usize, usize)]) -> Result<RecordBatch> {
    let batch = match held[0].num_columns() {
        0 => held[0].slice(0, places.len()),
        _ => interleave_record_batch(&held.iter().collect::<Vec<_>>(), places)?,
    };
    // An operator above would count all the text behind the views again for each batch.
    Ok(views::compact(&batch)?)
}
