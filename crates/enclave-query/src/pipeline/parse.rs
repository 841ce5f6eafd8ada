//! Turns SQL into a statement that is within the limits, and of a kind that is allowed.

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ObjectType};
use enclave_query_protocol::Kind;

use super::limits;
use crate::{Error, Result};

pub(super) const READ_ONLY: &str = "SQL is read-only, but for CREATE VIEW, DROP VIEW and SET";

pub(super) fn statement(state: &SessionState, sql: &str) -> Result<Statement> {
    limits::check_text(sql)?;
    let statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?;
    limits::check_syntax(innermost(&statement)?)?;
    Ok(statement)
}

/// The tables and views that a statement reads.
pub(super) fn references(
    state: &SessionState,
    statement: &Statement,
) -> Result<Vec<TableReference>> {
    let mut references = match innermost(statement)? {
        // The new view's own name is not among what it reads.
        ast::Statement::CreateView(view) => state.resolve_table_references(
            &Statement::Statement(Box::new(ast::Statement::Query(view.query.clone()))),
        )?,
        ast::Statement::Drop { .. } => Vec::new(),
        _ => state.resolve_table_references(statement)?,
    };
    references.retain(|name| {
        name.schema().is_some() || !state.table_functions().contains_key(name.table())
    });
    Ok(references)
}

/// The statement under any `EXPLAIN`, if it is of a kind that is allowed.
fn innermost(statement: &Statement) -> Result<&ast::Statement> {
    use ast::Statement as Sql;
    match statement {
        Statement::Explain(explain) => innermost(&explain.statement),
        Statement::Statement(statement) => match &**statement {
            Sql::Query(_)
            | Sql::CreateView(_)
            | Sql::Drop {
                object_type: ObjectType::View,
                ..
            }
            | Sql::Set(_)
            | Sql::Explain { .. }
            | Sql::ExplainTable { .. }
            | Sql::ShowColumns { .. }
            | Sql::ShowFunctions { .. }
            | Sql::ShowTables { .. }
            | Sql::ShowVariable { .. } => Ok(statement),
            _ => Err(Error::new(Kind::Sql, READ_ONLY)),
        },
        _ => Err(Error::new(Kind::Sql, READ_ONLY)),
    }
}
