//! The only way from storage to a query.
//!
//! Planning prunes partitions from the manifest, opens the remaining files, and prunes their row groups. Execution reads
//! column chunks well ahead of need, checks each block's digest, and only then lets the Parquet reader at them.

mod decode;
mod exec;
mod fetch;
mod file;
mod filtered;
mod prune;
mod select;
#[cfg(target_env = "sgx")]
pub(crate) mod share;
mod statistics;
mod stream;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::catalog::{Session as State, TableProvider};
use datafusion::datasource::{MemTable, TableType};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::{ExecutionPlan, project_schema};
use datafusion::prelude::SessionConfig;
use enclave_query_protocol::broker::Purpose;
use enclave_query_protocol::{Kind, PublicKey};

use self::exec::ScanExec;
pub(crate) use self::file::OpenFiles;
pub(crate) use self::filtered::FilteredScanExec;
pub(crate) use self::select::Test;
use crate::engine::Core;
use crate::execution::Execution;
use crate::meter::Meter;
use crate::owners::{GrantedTable, TableName};
use crate::session::Session;
use crate::settings::Frugal;
use crate::{Error, Result, views};

/// An owner's table, by name. It holds no files and no keys: each execution gets those from its own grant.
pub(crate) struct Table {
    core: Arc<Core>,
    analyst: Option<PublicKey>,
    name: TableName,
    /// The manifest's schema, and the same with strings as views, which is what queries see.
    stored: SchemaRef,
    schema: SchemaRef,
    loaded: Option<Loaded>,
}

/// One version's rows, in memory.
struct Loaded {
    rows: MemTable,
    version: u64,
    _reservation: MemoryReservation,
}

/// What all the parts of one scan share.
struct Scan {
    core: Arc<Core>,
    execution: Arc<Execution>,
    table: Arc<GrantedTable>,
    /// All the table's columns, and those that the scan returns.
    schema: SchemaRef,
    output: SchemaRef,
    batch_size: usize,
    /// Whether memory is so short that batches should share no buffers, with each other or with the cache.
    is_frugal: bool,
}

impl Scan {
    fn new(
        core: Arc<Core>,
        execution: Arc<Execution>,
        table: Arc<GrantedTable>,
        schema: SchemaRef,
        output: SchemaRef,
        config: &SessionConfig,
    ) -> Arc<Self> {
        let (batch_size, is_frugal) = (config.batch_size(), config.get_extension::<Frugal>().is_some());
        Arc::new(Self { core, execution, table, schema, output, batch_size, is_frugal })
    }
}

impl Table {
    pub(crate) fn new(session: &Session, name: TableName, stored: SchemaRef) -> Self {
        let schema = views::schema(&stored);
        Self { core: session.core().clone(), analyst: session.analyst(), name, stored, schema, loaded: None }
    }

    pub(crate) fn name(&self) -> &TableName {
        &self.name
    }

    /// The same table, answered from `batches` for as long as `version` is the one granted.
    pub(crate) fn loaded(
        &self,
        batches: Vec<RecordBatch>,
        version: u64,
        reservation: MemoryReservation,
    ) -> Result<Self> {
        let mut partitions = vec![Vec::new(); self.core.state.config().target_partitions()];
        for (index, batch) in (0..partitions.len()).cycle().zip(batches) {
            partitions[index].push(batch);
        }
        let loaded =
            Loaded { rows: MemTable::try_new(self.schema.clone(), partitions)?, version, _reservation: reservation };
        let Self { core, analyst, name, stored, schema, .. } = self;
        let (core, name, stored, schema) = (core.clone(), name.clone(), stored.clone(), schema.clone());
        Ok(Self { core, analyst: *analyst, name, stored, schema, loaded: Some(loaded) })
    }

    /// The execution that `state` belongs to. A data frame that DataFusion runs by itself has none, and gets its own.
    async fn execution(&self, state: &dyn State) -> Result<Arc<Execution>> {
        if let Some(execution) = state.config().get_extension() {
            return Ok(execution);
        }
        let (meter, tables) = (Meter::start(), [self.name.clone()].into());
        let sql = format!("TableScan: {}", self.name);
        let grant = self.core.owners.grant(self.analyst, &sql, &Purpose::default(), &tables).await?;
        Ok(Execution::new(grant, meter))
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn State,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let name = &self.name;
        let execution = self.execution(state).await?;
        let table = execution.grant.table(name).cloned();
        let table = table.ok_or_else(|| Error::new(Kind::Refused, format_args!("the grant does not cover {name}")))?;
        let stale = |what| Error::new(Kind::Sql, format_args!("{name} has {what}: make the view or data frame again"));
        if table.manifest.schema.fields() != self.stored.fields() {
            return Err(stale("other columns now").into());
        }
        match &self.loaded {
            Some(loaded) if loaded.version == table.manifest.version => {
                loaded.rows.scan(state, projection, &[], limit).await
            }
            Some(_) => Err(stale("a new version").into()),
            None => {
                let output = project_schema(&self.schema, projection)?;
                let scan = Scan::new(self.core.clone(), execution, table, self.schema.clone(), output, state.config());
                // EXPLAIN shows this error as a row.
                let plan = ScanExec::plan(scan.clone(), state, filters, limit).await;
                Ok(Arc::new(plan.map_err(|error| scan.execution.grant.without_files(error))?))
            }
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.name, f)
    }
}
