//! One analyst's, or one program's, views and settings, and the way from a statement to a granted plan.

mod statements;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::{ViewTable, provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder, Statement};
use enclave_query_protocol::broker::{Purpose, TableSummary};
use enclave_query_protocol::{Kind, Name, PublicKey};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::approved::{self, Call};
use crate::catalog::{Names, Views, tables_in};
use crate::engine::Core;
use crate::execution::{Execution, Running};
use crate::meter::Meter;
use crate::owners::{TableName, any_of};
use crate::platform::Task;
use crate::query::{Request, Source};
use crate::scan::Table;
use crate::{Error, Query, Result, limits, settings};

/// Whom the engine works for, with their views and settings. Clones are the same session.
#[derive(Clone)]
pub struct Session {
    core: Arc<Core>,
    analyst: Option<PublicKey>,
    own: Arc<Mutex<Own>>,
    /// What its grants are asked for.
    purpose: Arc<Purpose>,
    /// Whose tables the bare names of an approved query are.
    sole_approver: Option<Name>,
}

#[derive(Default)]
struct Own {
    views: Views,
    settings: BTreeMap<String, String>,
}

/// A plan, and the state that holds its grant.
pub(crate) struct Planned {
    pub(crate) plan: LogicalPlan,
    pub(crate) state: SessionState,
}

impl Session {
    pub(crate) fn new(core: Arc<Core>, analyst: Option<PublicKey>) -> Self {
        Self { core, analyst, own: Arc::default(), purpose: Arc::default(), sole_approver: None }
    }

    pub(crate) fn with_purpose(self, purpose: Purpose, sole_approver: Option<Name>) -> Self {
        Self { purpose: Arc::new(purpose), sole_approver, ..self }
    }

    /// A new session on the same engine. Brokers let only an approved service act for an analyst.
    pub fn for_analyst(&self, analyst: PublicKey) -> Self {
        Self::new(self.core.clone(), Some(analyst))
    }

    /// See [`Engine::query`](crate::Engine::query).
    pub fn query(&self, sql: &str) -> Query {
        Query::new(self.clone(), Source::Sql(sql.to_owned()))
    }

    /// Prepares an approved query, which sees none of this session's views and settings.
    pub fn approved(&self, query: Name, values: BTreeMap<String, String>) -> Query {
        Query::new(self.clone(), Source::Approved(Call { query, values }))
    }

    /// The tables that the owners would grant.
    pub async fn tables(&self) -> Result<Vec<TableSummary>> {
        Ok(any_of(self.core.owners.listings(self.analyst).await?)?.concat())
    }

    /// Succeeds if any owner knows the analyst. It reads nothing that the analyst sent.
    pub async fn require_known(&self) -> Result<()> {
        self.core.owners.require_known(self.analyst).await
    }

    /// The columns of a statement's result, and its parameters, without running it.
    pub fn describe(&self, sql: &str) -> BoxFuture<'static, Result<(SchemaRef, SchemaRef)>> {
        let (session, source) = (self.clone(), Source::Sql(sql.to_owned()));
        let describe = async move {
            let Planned { plan, state } = session.plan(&source).await?;
            let mut parameters: Vec<_> = crate::parameters::types(&plan)?.into_iter().collect();
            parameters.sort_by_key(|(name, _)| (name[1..].parse::<u64>().ok(), name.clone()));
            let field =
                |(name, kind): (String, Option<_>)| Field::new(&name[1..], kind.unwrap_or(DataType::Null), true);
            let parameters = Schema::new(parameters.into_iter().map(field).collect::<Vec<_>>());
            let result = match plan {
                LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => Arc::new(Schema::empty()),
                // Coercion settles the result's types, but may need the parameters' values.
                _ => {
                    let coerced = state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| ());
                    coerced.unwrap_or(plan).schema().inner().clone()
                }
            };
            Ok((result, Arc::new(parameters)))
        };
        self.core.host.spawn(describe).boxed()
    }

    /// The bytes that queries may use together, and the threads that they run on.
    pub fn capacity(&self) -> (usize, usize) {
        (self.core.memory, self.core.state.config().target_partitions())
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.core
    }

    pub(crate) fn analyst(&self) -> Option<PublicKey> {
        self.analyst
    }

    pub(crate) fn purpose(&self) -> &Purpose {
        &self.purpose
    }

    pub(crate) fn sole_approver(&self) -> Option<&Name> {
        self.sole_approver.as_ref()
    }

    pub(crate) fn views(&self) -> Views {
        self.own().views.clone()
    }

    pub(crate) fn table(&self, name: &str) -> Task<DataFrame> {
        let (session, reference) = (self.clone(), TableReference::from(name));
        self.core.host.spawn(async move {
            let names = Names::resolve(&session, std::slice::from_ref(&reference)).await?;
            let mut state =
                session.granted(&format!("DESCRIBE {}", reference.to_quoted_string()), &names.tables).await?;
            state.register_catalog_list(names.catalog(&session, &Execution::of(&state)?.grant)?);
            let table = state.schema_for_ref(reference.clone())?.table(reference.table()).await?;
            let table =
                table.ok_or_else(|| Error::new(Kind::Sql, format_args!("there is no table named {reference}")))?;
            let plan = LogicalPlanBuilder::scan(reference, provider_as_source(table), None)?.build()?;
            // The frame's state holds no grant, so each run of it must ask for one.
            Ok(DataFrame::new(session.state()?, plan))
        })
    }

    pub(crate) fn load(&self, name: &str) -> Task<DataFrame> {
        let (session, frame) = (self.clone(), self.table(name));
        self.core.host.spawn(async move {
            let (state, plan) = frame.await?.into_parts();
            let not_a_table = || Error::new(Kind::Sql, "only a table can be loaded, not a view");
            let LogicalPlan::TableScan(scan) = &plan else { return Err(not_a_table()) };
            let provider = source_as_provider(&scan.source)?;
            let table = provider.downcast_ref::<Table>().ok_or_else(not_a_table)?;
            let request = Request { source: Source::Plan(Box::new(plan.clone())), parameters: BTreeMap::new() };
            let (batches, trailer, reservation) = session.start(request).await?.collect().await?;
            let loaded = provider_as_source(Arc::new(table.loaded(batches, trailer.inputs[0].version, reservation)?));
            Ok(DataFrame::new(state, LogicalPlanBuilder::scan(scan.table_name.clone(), loaded, None)?.build()?))
        })
    }

    /// Plans the request, and runs it up to its first batch. An approved query runs to its end.
    pub(crate) async fn start(&self, request: Request) -> Result<Running> {
        if let Source::Approved(call) = request.source {
            return approved::start(self.clone(), call).await;
        }
        let Planned { plan, state } = self.plan(&request.source).await?;
        let plan = match plan {
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => {
                require_read_only(&view.input)?;
                let table = ViewTable::new(Arc::unwrap_or_clone(view.input), view.definition);
                self.create_view(&view.name, table, view.or_replace)?
            }
            LogicalPlan::Ddl(DdlStatement::DropView(view)) => self.drop_view(&view.name, view.if_exists)?,
            LogicalPlan::Statement(Statement::SetVariable(set)) => self.set(&set.variable, &set.value)?,
            plan => plan,
        };
        require_read_only(&plan)?;
        // Workers lack a program's own functions. The sizes of shuffles would tell what an approved query keeps back.
        let may_use_workers = !self.core.has_own_functions && self.purpose.run.is_none();
        let running = Running::start(&self.core, Planned { plan, state }, request.parameters, may_use_workers).await?;
        if self.purpose.run.is_some() { running.rebuilt().await } else { Ok(running) }
    }

    async fn plan(&self, source: &Source) -> Result<Planned> {
        match source {
            Source::Plan(plan) => {
                let state = self.granted(&source.text(), &tables_in(plan)?).await?;
                Ok(Planned { plan: (**plan).clone(), state })
            }
            Source::Sql(sql) => {
                let statement = limits::parse(&self.core.state, sql)?;
                let names = Names::resolve(self, &limits::references(&self.core.state, &statement)?).await?;
                let mut state = self.granted(sql, &names.tables).await?;
                state.register_catalog_list(names.catalog(self, &Execution::of(&state)?.grant)?);
                let plan = state.statement_to_plan(statement).await?;
                limits::check_plan(&plan)?;
                Ok(Planned { plan, state })
            }
            Source::Approved(_) => Err(Error::new(Kind::Internal, "an approved query has no plan to show")),
        }
    }

    /// Asks for a grant, and returns a state that holds it and whose `now()` is its time.
    async fn granted(&self, sql: &str, tables: &BTreeSet<TableName>) -> Result<SessionState> {
        let meter = Meter::start();
        let grant = self.core.owners.grant(self.analyst, sql, &self.purpose, tables).await?;
        let mut state = self.state()?;
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time =
            Some(chrono::DateTime::from_timestamp_nanos(grant.time));
        state.config_mut().set_extension(Execution::new(grant, meter));
        Ok(state)
    }

    fn state(&self) -> Result<SessionState> {
        let mut state = self.core.state.clone();
        settings::apply(&mut state, &self.own().settings)?;
        Ok(state)
    }

    fn own(&self) -> MutexGuard<'_, Own> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn require_read_only(plan: &LogicalPlan) -> Result<()> {
    let options = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    options
        .verify_plan(plan)
        .map_err(|error| Error::new(Kind::Sql, format_args!("{}: {}", limits::READ_ONLY, Error::from(error).detail())))
}
