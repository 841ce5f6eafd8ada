//! Gives the results of one partition's groups. If they do not fit in memory, DataFusion's last
//! stage, which can spill, gets their states.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, AggregateMode};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::first_stage;
use super::table::{Arguments, Columns, Table, state_schema};
use crate::given::{Batches, GivenExec};
use crate::numbering::MOST_VALUES;
use crate::stand_in::Task;

pub(super) fn results(aggregate: AggregateExec, task: Task) -> Batches {
    read(aggregate, task).try_flatten_stream().boxed()
}

async fn read(aggregate: AggregateExec, mut task: Task) -> Result<Batches> {
    let mut table = Table::new(&aggregate)?;
    let time = task.time.clone();
    while let Some(batch) = task.input.try_next().await? {
        let _timer = time.timer();
        match aggregate.mode().input_mode() {
            AggregateInputMode::Raw => drop(table.update(&Arguments::of(&aggregate, &batch)?)?),
            AggregateInputMode::Partial => table.merge(&Columns::states(&aggregate, &batch)?)?,
        }
        // Growing, and handing over, both copy a part of the table.
        let bytes = table.size() / 2 * 3;
        if table.len() > MOST_VALUES / 2 || task.reservation.try_resize(bytes).is_err() {
            return hand_over(aggregate, table.into_states()?, task);
        }
    }
    let _timer = time.timer();
    let results = table.into_results()?;
    let batches = results.batches(aggregate.schema(), task.batch_size());
    let reservation = task.reservation;
    let batches = batches.inspect(move |_| {
        let _counted = &reservation;
    });
    Ok(batches.boxed())
}

fn hand_over(aggregate: AggregateExec, states: Columns, task: Task) -> Result<Batches> {
    let size = task.batch_size();
    if aggregate.mode().input_mode() == AggregateInputMode::Partial {
        return task.hand_over(states.separate_batches(&aggregate.input().schema(), size)?);
    }
    let (schema, fallback) = (state_schema(&aggregate)?, task.fallback.clone());
    task.reservation.free();
    let rest = first_stage::states(aggregate.clone(), task)?;
    let states = states.separate_batches(&schema, size)?.chain(rest).boxed();
    let last = AggregateExec::try_new(
        AggregateMode::Final,
        aggregate.group_expr().as_final(),
        aggregate.aggr_expr().to_vec(),
        aggregate.filter_expr().to_vec(),
        Arc::new(GivenExec::new(schema, vec![states])),
        aggregate.input_schema(),
    )?;
    fallback.run(&last)
}
