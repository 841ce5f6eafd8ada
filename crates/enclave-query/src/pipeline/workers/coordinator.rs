//! The enclave that plans a query for its workers, and gives the result.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use enclave_query_protocol::service::WorkerStatistics;
use enclave_query_protocol::worker::{Fault, Reply, Request};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::stages::{self, Stages};
use super::team::Team;
use super::{channel, recruit};
use crate::pipeline::Resources;
use crate::pipeline::output::with_first_batch;
use crate::pipeline::plan::Granted;
use crate::scan::Execution;
use crate::{Error, Result};

/// Runs a bound plan on the workers, up to its first batch. `None` means that this enclave should
/// run it alone.
///
/// A worker that is refused, or lost before the first batch, is left out of the next attempt.
pub(in crate::pipeline) async fn coordinate(
    resources: &Resources,
    plan: &LogicalPlan,
    granted: &Granted,
) -> Result<Option<SendableRecordBatchStream>> {
    let Granted {
        execution, state, ..
    } = granted;
    let addresses = resources.host.workers();
    if addresses.len() < 2 || !stages::may_split(plan, &execution.grant)? {
        return Ok(None);
    }
    let mut absent: BTreeMap<usize, Error> = recruit::backing_off();
    loop {
        let present: Vec<_> = (0..addresses.len())
            .filter(|worker| !absent.contains_key(worker))
            .collect();
        let left_out = |(&worker, error): (&usize, &Error)| {
            let mut statistics = WorkerStatistics::new(addresses[worker].clone());
            statistics.left_out = Some(error.detail().to_owned());
            statistics
        };
        *execution.meter.workers() = absent.iter().map(left_out).collect();
        execution.meter.replanning();

        let Some(stages) = Stages::plan(plan, state, present.len(), addresses.len()).await else {
            return Ok(None);
        };
        if let Some(explanation) = stages.explanation()? {
            return Ok(Some(explanation));
        }
        let team = match recruit::team(resources, granted, &present).await? {
            Ok(team) => team,
            Err(left_out) => {
                absent.extend(left_out);
                continue;
            }
        };
        let started = with_first_batch(execute(stages, &team, execution.clone())?).await;
        match (started, team.fault()) {
            (Err(_), Some((Fault::Worker(index), error))) if index < present.len() => {
                absent.insert(present[index], error);
            }
            (Err(_), Some((Fault::Plan, _))) => return Ok(None),
            (started, _) => return started.map(Some),
        }
    }
}

/// The plan's rows. They end in an error at the team's first fault, and the job ends when they are
/// dropped.
fn execute(
    stages: Stages,
    team: &Arc<Team>,
    execution: Arc<Execution>,
) -> Result<SendableRecordBatchStream> {
    let Stages {
        plan, mut state, ..
    } = stages;
    channel::install(state.config_mut(), &execution, team, None);
    let rows = execute_stream(plan, state.task_ctx())?;
    let schema = rows.schema();
    let rows = stream::try_unfold(
        (rows, team.clone(), execution),
        |(mut rows, team, execution)| async {
            let next = tokio::select! {
                biased;
                error = team.failed() => Err(error.into()),
                next = rows.try_next() => next,
            }?;
            if next.is_none() {
                let costs = join_all((0..team.size()).map(|index| cost(&team, index))).await;
                execution.meter.workers().extend(costs);
            }
            Ok(next.map(|batch| (batch, (rows, team, execution))))
        },
    );
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows.fuse())))
}

/// The result is whole by now, so a worker that does not answer only leaves a gap in the
/// statistics.
async fn cost(team: &Team, index: usize) -> WorkerStatistics {
    let mut statistics = WorkerStatistics::new(team.address(index).to_owned());
    let reply = async {
        team.reply(index, &mut team.ask(index, &Request::Cost, None).await?)
            .await
    };
    if let Ok(Reply::Cost { read, sent, memory }) = reply.await {
        (
            statistics.bytes_read,
            statistics.bytes_shuffled,
            statistics.peak_memory,
        ) = (read, sent, memory);
    }
    statistics
}
