//! Aggregates by groups, with [tables of our own](crate::numbering).
//!
//! Each thread's first stage gives its groups' states, and a last stage merges them. Where the rows
//! are partitioned by their keys already, one stage does both.

mod first_stage;
mod last_stage;
mod payoff;
mod sets;
mod table;

use datafusion::common::internal_datafusion_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlanProperties, InputOrderMode};

use crate::given::Batches;
use crate::numbering::is_flat_key;
use crate::plan::{Plan, is_low_memory};
use crate::stand_in::{StandIn, Task};

pub(crate) fn choose(node: &Plan, config: &ConfigOptions) -> Option<StandIn> {
    let aggregate = node.downcast_ref::<AggregateExec>()?;
    let keys = aggregate.group_expr();
    let input = aggregate.input().schema();
    let mut functions = aggregate.aggr_expr().iter();
    // DataFusion also takes its input to be in order by a key that is constant.
    let keeps_no_order = *aggregate.input_order_mode() == InputOrderMode::Linear
        || aggregate.input().output_ordering().is_none() && node.output_ordering().is_none();
    let fits = keeps_no_order
        && aggregate.limit_options().is_none()
        && !keys.expr().is_empty()
        && keys.expr().iter().all(|key| is_flat_key(&key.0, &input))
        && functions.all(|it| it.groups_accumulator_supported() && it.order_bys().is_empty());
    let has_stage = match aggregate.mode() {
        AggregateMode::Partial => true,
        AggregateMode::PartialReduce => false,
        _ => keys.is_single() && !is_low_memory(config),
    };
    (fits && has_stage).then_some(StandIn {
        name: "GroupExec",
        run,
    })
}

fn run(task: Task) -> Result<Batches> {
    let aggregate = task.original.downcast_ref::<AggregateExec>().cloned();
    let aggregate = aggregate.ok_or_else(|| internal_datafusion_err!("it is no aggregate"))?;
    match aggregate.mode() {
        AggregateMode::Partial => first_stage::states(aggregate, task),
        _ => Ok(last_stage::results(aggregate, task)),
    }
}
