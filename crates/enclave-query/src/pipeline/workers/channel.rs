//! A team, as `datafusion-distributed` wants its transport.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, DistributedExt, ExecuteTaskRequest,
    GetWorkerInfoRequest, GetWorkerInfoResponse, SetPlanRequest, TaskKey, WorkerChannel,
    WorkerToCoordinatorMsg,
};
use enclave_query_protocol::worker::{Fault, Request, TaskId};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use url::Url;

use super::job::Job;
use super::rows;
use super::team::Team;
use crate::scan::Execution;
use crate::scan::share::Codec;

/// This enclave's own index and job, if it is one of the team's workers.
type OwnJob = Option<(usize, Weak<Job>)>;

struct Channels {
    team: Arc<Team>,
    own: OwnJob,
}

struct Channel {
    team: Arc<Team>,
    index: usize,
    /// Present if the worker is this enclave.
    local: Option<Weak<Job>>,
}

/// Lets plans that run under `config` reach the team, and be sent to it.
pub(super) fn install(
    config: &mut SessionConfig,
    execution: &Arc<Execution>,
    team: &Arc<Team>,
    own: OwnJob,
) {
    config.set_distributed_channel_resolver(Channels {
        team: team.clone(),
        own,
    });
    config.set_distributed_user_codec(Codec(execution.clone()));
}

/// Plans name a worker by its index in the job, so that they can name no one else.
pub(super) fn url(index: usize) -> Result<Url> {
    Url::parse(&format!("worker:{index}")).map_err(|error| internal_datafusion_err!("{error}"))
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let index = url
            .path()
            .parse()
            .ok()
            .filter(|index| *index < self.team.size());
        let index = index.ok_or_else(|| internal_datafusion_err!("the job has no {url}"))?;
        let local = self
            .own
            .clone()
            .filter(|(own, _)| *own == index)
            .map(|(_, job)| job);
        Ok(Box::new(Channel {
            team: self.team.clone(),
            index,
            local,
        }))
    }
}

#[async_trait]
impl WorkerChannel for Channel {
    /// The feed of work units stays unused, since a worker would take a broken feed for a finished
    /// one. Each plan lists all its row groups instead.
    async fn coordinator_channel(
        &mut self,
        _: HeaderMap,
        request: SetPlanRequest,
        _: BoxStream<'static, CoordinatorToWorkerMsg>,
        _: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let Self { team, index, .. } = self;
        let plan = request
            .plan
            .encode(context)
            .map_err(|error| team.blame(Fault::Plan, error.into()))?;
        let request = Request::Plan {
            task: task(request.task_key),
            tasks: request.task_count,
        };
        team.reply(*index, &mut team.ask(*index, &request, Some(&plan)).await?)
            .await?;
        Ok(futures::stream::empty().boxed())
    }

    /// The request's head is left out, since the planner has put it on the task's plan already.
    async fn execute_task(
        &mut self,
        _: HeaderMap,
        request: ExecuteTaskRequest,
        _: ExecutionPlanMetricsSet,
        _: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let Self { team, index, local } = &*self;
        let task = task(request.task_key);
        let partitions = request.target_partition_start..request.target_partition_end;
        let streams = match local {
            Some(job) => {
                let job = job
                    .upgrade()
                    .ok_or_else(|| internal_datafusion_err!("the job has ended"))?;
                partitions
                    .map(|partition| job.rows(task, partition))
                    .collect()
            }
            None => {
                try_join_all(partitions.map(|partition| rows::fetch(team, *index, task, partition)))
                    .await?
            }
        };
        Ok(streams
            .into_iter()
            .map(|stream: rows::Batches| stream.err_into().boxed())
            .collect())
    }

    async fn get_worker_info(&mut self, _: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        not_impl_err!("versions are compared when a job starts")
    }
}

fn task(key: TaskKey) -> TaskId {
    TaskId {
        stage: key.stage_id,
        index: key.task_number,
    }
}
