//! The statements that change a session: `CREATE VIEW`, `DROP VIEW` and `SET`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::ViewTable;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{
    CreateView, DdlStatement, LogicalPlan, LogicalPlanBuilder, Statement,
};
use enclave_query_protocol::Kind;

use super::{Session, limits, parse, settings};
use crate::{Error, Result};

/// Carries out such a statement, and gives an empty plan in its place. Any other plan must only
/// read. Also returns whether it was such a statement.
pub(super) fn apply(session: &Session, plan: LogicalPlan) -> Result<(LogicalPlan, bool)> {
    match plan {
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) => create_view(session, view)?,
        LogicalPlan::Ddl(DdlStatement::DropView(view)) => {
            drop_view(session, &view.name, view.if_exists)?
        }
        LogicalPlan::Statement(Statement::SetVariable(set)) => {
            set_variable(session, set.variable, set.value)?
        }
        query => return require_read_only(&query).map(|()| (query, false)),
    }
    Ok((LogicalPlanBuilder::empty(false).build()?, true))
}

fn create_view(session: &Session, view: CreateView) -> Result<()> {
    require_read_only(&view.input)?;
    let name = &view.name;
    let views = &mut session.definitions().views;
    let refusal = match (name.schema(), views.contains_key(name.table())) {
        (Some(_), _) => format!("a view belongs to its session, so {name} must be a bare name"),
        (None, true) if !view.or_replace => format!("the view {name} exists already"),
        (None, false) if views.len() >= limits::MAX_VIEWS => {
            format!("a session may have {} views", views.len())
        }
        (None, _) => {
            let table = ViewTable::new(Arc::unwrap_or_clone(view.input), view.definition);
            views.insert(name.table().to_owned(), Arc::new(table));
            return Ok(());
        }
    };
    Err(Error::new(Kind::Sql, refusal))
}

fn drop_view(session: &Session, name: &TableReference, if_exists: bool) -> Result<()> {
    let is_dropped =
        name.schema().is_none() && session.definitions().views.remove(name.table()).is_some();
    if is_dropped || if_exists {
        return Ok(());
    }
    Err(Error::new(
        Kind::Sql,
        format_args!("there is no view named {name}"),
    ))
}

fn set_variable(session: &Session, variable: String, value: String) -> Result<()> {
    let setting = BTreeMap::from([(variable, value)]);
    settings::apply(&mut session.resources.state.clone(), &setting)?;
    session.definitions().settings.extend(setting);
    Ok(())
}

fn require_read_only(plan: &LogicalPlan) -> Result<()> {
    let options = SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false);
    options.verify_plan(plan).map_err(|error| {
        Error::new(
            Kind::Sql,
            format_args!("{}: {}", parse::READ_ONLY, Error::from(error).detail()),
        )
    })
}
