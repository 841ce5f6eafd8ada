//! Runs a granted plan.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use enclave_query_protocol::Kind;
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::Core;
use crate::error::caught;
use crate::memory::Footprint;
use crate::meter::Meter;
use crate::owners::Grant;
use crate::scan::OpenFiles;
use crate::session::Planned;
use crate::{Error, Result, Trailer, approved, parameters, workers};

/// What one execution's scans share. It travels in the session state.
pub(crate) struct Execution {
    pub(crate) grant: Grant,
    pub(crate) meter: Meter,
    pub(crate) files: OpenFiles,
}

/// A query that has produced its first batch, or has ended.
pub(crate) struct Running {
    stream: SendableRecordBatchStream,
    next: Option<RecordBatch>,
    is_over: bool,
    rows: u64,
    execution: Arc<Execution>,
    results: MemoryReservation,
    /// Whether the trailer may say what the query cost. That tells of all the rows and columns in its files.
    shows_cost: bool,
}

impl Execution {
    pub(crate) fn new(grant: Grant, meter: Meter) -> Arc<Self> {
        Arc::new(Self { grant, meter, files: OpenFiles::default() })
    }

    pub(crate) fn of(state: &SessionState) -> Result<Arc<Self>> {
        state.config().get_extension().ok_or_else(|| Error::new(Kind::Internal, "the query has no grant"))
    }
}

impl Running {
    /// A hash join cannot spill. So a query that runs out of memory before its first row gets one more try, with the
    /// cache emptied and with joins that sort.
    pub(crate) async fn start(
        core: &Arc<Core>,
        planned: Planned,
        parameters: BTreeMap<String, ScalarValue>,
        may_use_workers: bool,
    ) -> Result<Self> {
        let Planned { plan, mut state } = planned;
        let (plan, coordinator) = (parameters::bind(plan, parameters)?, may_use_workers.then_some(core));
        let pool = state.runtime_env().memory_pool.clone();
        let reserved = pool.reserved();
        match caught(Self::attempt(coordinator, &plan, &state)).await.flatten() {
            Err(error) if error.kind() == Kind::Memory => {
                // The failed attempt's tasks have been aborted, and free their memory when they are next scheduled.
                // Other queries may have taken some since, so the wait is bounded.
                for _ in (0..50).take_while(|&turn| turn == 0 || pool.reserved() > reserved) {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                // Only now have its scans stopped filling the cache, whose pieces would keep the heap fragmented.
                core.cache.shrink_to(0);
                crate::settings::be_frugal(state.config_mut());
                Self::attempt(coordinator, &plan, &state).await
            }
            outcome => outcome,
        }
    }

    async fn attempt(coordinator: Option<&Arc<Core>>, plan: &LogicalPlan, state: &SessionState) -> Result<Self> {
        let execution = Execution::of(state)?;
        execution.meter.replanning();
        let shared = match coordinator {
            Some(core) => {
                workers::run(core, plan, state).await.map_err(|error| execution.grant.without_files(error))?
            }
            None => None,
        };
        let mut stream = match shared {
            Some(stream) => stream,
            None => execute_stream(state.create_physical_plan(plan).await?, state.task_ctx())?,
        };
        let next = stream.try_next().await.map_err(|error| execution.grant.without_files(error.into()))?;
        let results = MemoryConsumer::new("the result").register(&state.runtime_env().memory_pool);
        let shows_cost = !execution.grant.is_partial();
        Ok(Self { stream, is_over: next.is_none(), next, rows: 0, execution, results, shows_cost })
    }

    /// The same result, as an approved query gives it.
    pub(crate) async fn rebuilt(self) -> Result<Self> {
        let (schema, rest) = (self.schema(), stream::iter((!self.is_over).then_some(self.stream)).flatten());
        let all = RecordBatchStreamAdapter::new(schema, stream::iter(self.next.map(Ok)).chain(rest));
        let stream = approved::rebuild(Box::pin(all), self.results.new_empty()).await?;
        Ok(Self { stream, next: None, is_over: false, shows_cost: false, ..self })
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }

    pub(crate) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let batch = match self.next.take() {
            None if !self.is_over => {
                self.stream.try_next().await.map_err(|error| self.execution.grant.without_files(error.into()))?
            }
            first => first,
        };
        self.is_over = batch.is_none();
        self.rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        Ok(batch)
    }

    /// Returns the batches, with the reservation that counts them against the budget.
    pub(crate) async fn collect(mut self) -> Result<(Vec<RecordBatch>, Trailer, MemoryReservation)> {
        let (mut batches, mut footprint) = (Vec::new(), Footprint::default());
        while let Some(batch) = self.next().await? {
            self.results.try_grow(batch.columns().iter().map(|column| footprint.add(column)).sum())?;
            batches.push(batch);
        }
        let reservation = self.results.take();
        Ok((batches, self.finish(), reservation))
    }

    pub(crate) fn finish(self) -> Trailer {
        let mut trailer = Trailer::default();
        trailer.rows = self.rows;
        trailer.inputs = self.execution.grant.inputs();
        if self.shows_cost {
            trailer.statistics = self.execution.meter.read();
        }
        trailer
    }
}
