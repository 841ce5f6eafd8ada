//! A worker's part of one query: its tasks, and the answers to what is asked of them.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::record_batch::RecordBatch;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_distributed::{BroadcastExec, DistributedCodec, DistributedTaskContext};
use datafusion_proto::bytes::physical_plan_from_bytes_with_proto_converter;
use datafusion_proto::physical_plan::DeduplicatingProtoConverter;
use enclave_query_optimizer::{compact_views, worker_rules};
use enclave_query_pages::Footprint;
use enclave_query_protocol::worker::{Fault, MAX_FRAME, MAX_MESSAGE, Reply, Request, TaskId};
use enclave_query_protocol::{Kind, frame};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::SetOnce;

use super::link::{Incoming, Outgoing};
use super::rows::{self, Batches};
use super::team::Team;
use crate::error::caught;
use crate::host::Lease;
use crate::scan::Execution;
use crate::scan::ScanPushdown;
use crate::{Error, Result};

pub(super) struct Job {
    pub(super) team: Arc<Team>,
    pub(super) lease: Lease,
    execution: Arc<Execution>,
    state: SessionState,
    /// Rows may be asked of a task before its plan has come. `None` once the job has ended.
    tasks: Mutex<Option<HashMap<TaskId, Arc<SetOnce<Task>>>>>,
    sent: AtomicU64,
}

/// Who is at the other end of a link.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Coordinator,
    Peer,
}

struct Task {
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    /// If every consumer gets all the rows: each partition of them, read once and kept.
    broadcast: Vec<Shared<BoxFuture<'static, Result<Arc<Buffered>>>>>,
}

struct Buffered {
    batches: Vec<RecordBatch>,
    _reservation: MemoryReservation,
}

impl Job {
    pub(super) fn new(
        team: Arc<Team>,
        lease: Lease,
        execution: Arc<Execution>,
        state: SessionState,
    ) -> Self {
        Self {
            team,
            lease,
            execution,
            state,
            tasks: Mutex::new(Some(HashMap::new())),
            sent: AtomicU64::new(0),
        }
    }

    pub(super) async fn answer(
        self: Arc<Self>,
        role: Role,
        mut body: Incoming,
        mut to: Outgoing,
    ) -> io::Result<()> {
        let answer = async {
            io::Result::Ok(
                match (frame::receive(&mut body, MAX_MESSAGE).await?, role) {
                    (Request::Rows { task, partition }, _) => {
                        rows::send(self.rows(task, partition), &mut to, &self.sent)
                            .await?
                            .map(|rows| Reply::Done { rows })
                    }
                    (Request::Plan { task, tasks }, Role::Coordinator) => {
                        let planned =
                            self.plan(task, tasks, &frame::read(&mut body, MAX_FRAME).await?);
                        planned
                            .map(|()| Reply::Done { rows: 0 })
                            .map_err(|error| self.team.blame(Fault::Plan, error))
                    }
                    (Request::Cost, Role::Coordinator) => {
                        let cost = self.execution.meter.read();
                        Ok(Reply::Cost {
                            read: cost.bytes_read,
                            sent: self.sent.load(Relaxed),
                            memory: cost.peak_memory,
                        })
                    }
                    (_, Role::Peer) => Err(Error::new(
                        Kind::Refused,
                        "only the coordinator may ask that",
                    )),
                },
            )
        };
        let reply = caught(answer)
            .await
            .unwrap_or_else(|panic| Ok(Err(panic)))?
            .unwrap_or_else(|error| {
                let (fault, error) = self
                    .team
                    .fault()
                    .map_or((None, error), |(fault, cause)| (Some(fault), cause));
                Reply::Failed(error.into(), fault)
            });
        let mut message = Vec::new();
        frame::send(&mut message, &reply).await?;
        to.finish(message)
    }

    /// One partition of a task, which starts once the task has its plan.
    pub(super) fn rows(&self, task: TaskId, partition: usize) -> Batches {
        let task = self.task(task);
        let team = self.team.clone();
        let start = async move {
            let task = task?;
            let Task {
                plan,
                context,
                broadcast,
            } = task.wait().await;
            if partition >= plan.output_partitioning().partition_count() {
                return Err(team.blame(
                    Fault::Plan,
                    Error::new(Kind::Internal, "a task lacks a partition"),
                ));
            }
            if broadcast.is_empty() {
                return Ok(plan.execute(partition, context.clone())?.err_into().boxed());
            }
            let buffered = broadcast[partition % broadcast.len()].clone().await?;
            Ok(stream::iter(0..buffered.batches.len())
                .map(move |index| Ok(buffered.batches[index].clone()))
                .boxed())
        };
        start.try_flatten_stream().boxed()
    }

    /// Drops every task. They may be waiting for each other's rows, so they would not go by
    /// themselves.
    pub(super) fn end(&self) {
        self.lease.end();
        let tasks = self.tasks().take();
        drop(tasks);
    }

    fn plan(&self, id: TaskId, tasks: usize, encoded: &[u8]) -> Result<()> {
        let index = DistributedTaskContext {
            task_index: id.index,
            task_count: tasks,
        };
        let config = self.state.config().clone().with_extension(Arc::new(index));
        let codec = DistributedCodec::new_combined_with_user(&config);
        let context = Arc::new(TaskContext::from(&self.state).with_session_config(config));
        let converter = DeduplicatingProtoConverter::default();
        let plan =
            physical_plan_from_bytes_with_proto_converter(encoded, &context, &codec, &converter)?;
        let plan = worker_rules(&ScanPushdown)
            .iter()
            .try_fold(plan, |plan, rule| {
                rule.optimize(plan, self.state.config_options())
            })?;

        let broadcast = plan
            .downcast_ref::<BroadcastExec>()
            .map_or(Vec::new(), |head| {
                let buffer = |partition| {
                    buffer(head.input().clone(), partition, context.clone())
                        .boxed()
                        .shared()
                };
                (0..head.input_partition_count()).map(buffer).collect()
            });
        let set = self.task(id)?.set(Task {
            plan,
            context,
            broadcast,
        });
        set.map_err(|_| Error::new(Kind::Internal, "a task was given two plans"))
    }

    fn task(&self, id: TaskId) -> Result<Arc<SetOnce<Task>>> {
        let task = self
            .tasks()
            .as_mut()
            .map(|tasks| tasks.entry(id).or_default().clone());
        task.ok_or_else(|| Error::new(Kind::Unavailable, "a worker has lost its coordinator"))
    }

    fn tasks(&self) -> MutexGuard<'_, Option<HashMap<TaskId, Arc<SetOnce<Task>>>>> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn buffer(
    plan: Arc<dyn ExecutionPlan>,
    partition: usize,
    context: Arc<TaskContext>,
) -> Result<Arc<Buffered>> {
    let buffer = async {
        let reservation = MemoryConsumer::new("a broadcast").register(context.memory_pool());
        let mut rows = plan.execute(partition, context.clone())?;
        let mut footprint = Footprint::default();
        let mut batches = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            let batch = compact_views(&batch)?;
            reservation.try_grow(footprint.add_batch(&batch))?;
            batches.push(batch);
        }
        Ok(Arc::new(Buffered {
            batches,
            _reservation: reservation,
        }))
    };
    caught(buffer).await?
}
