//! Turns one thread's rows into states of groups. It needs no more memory than it is given, since
//! it can send its groups on at any time.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::payoff::Payoff;
use super::sets;
use super::table::{Arguments, Columns, Table, state_schema};
use crate::given::{Batches, replay};
use crate::numbering::MOST_VALUES;
use crate::stand_in::Task;

struct FirstStage {
    aggregate: AggregateExec,
    schema: SchemaRef,
    task: Task,
    payoff: Payoff,
}

pub(super) fn states(aggregate: AggregateExec, task: Task) -> Result<Batches> {
    let stage = FirstStage {
        schema: state_schema(&aggregate)?,
        aggregate,
        task,
        payoff: Payoff::default(),
    };
    let steps = stream::try_unfold(Some(Box::new(stage)), |stage| async {
        let Some(mut stage) = stage else {
            return Result::<_>::Ok(None);
        };
        Ok(match stage.next().await? {
            Some(states) => Some((stage.output(states)?, Some(stage))),
            // An empty grouping set has a group even so.
            None if !stage.payoff.has_had_rows() && !stage.aggregate.group_expr().is_single() => {
                Some((stage.task.hand_over(replay(Vec::new()))?, None))
            }
            None => None,
        })
    });
    Ok(steps.try_flatten().boxed())
}

impl FirstStage {
    /// Reads until the input ends, memory is refused, or the groups are no longer worth keeping.
    async fn next(&mut self) -> Result<Option<Columns>> {
        let mut table = Table::new(&self.aggregate)?;
        self.task.reservation.free();
        self.payoff.start_afresh();
        while let Some(batch) = self.task.input.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let _timer = self.task.time.timer();
            let arguments = Arguments::of(&self.aggregate, &batch)?;
            if self.payoff.skips(batch.num_rows()) {
                return table.states_of_each(arguments).map(Some);
            }
            let groups = table.update(&arguments)?;
            if self.payoff.is_stale(&groups, table.len())
                || table.len() > MOST_VALUES / 2
                || self.task.reservation.try_resize(table.size()).is_err()
            {
                break;
            }
        }
        let _timer = self.task.time.timer();
        Ok(Some(table.into_states()?).filter(|states| states.rows > 0))
    }

    fn output(&self, states: Columns) -> Result<Batches> {
        let size = self.task.batch_size();
        if self.aggregate.group_expr().is_single() {
            return Ok(states.batches(self.schema.clone(), size));
        }
        let schema = self.aggregate.schema();
        let sets = sets::of(self.aggregate.clone(), states, size)?;
        let sets = stream::iter(sets).map_ok(move |set| set.batches(schema.clone(), size));
        Ok(sets.try_flatten().boxed())
    }
}
