//! Plans a statement without running it.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;

use super::{Session, Source, parameters, plan};
use crate::Result;

/// The columns of a statement's result, and its parameters.
pub(crate) async fn describe(session: Session, sql: String) -> Result<(SchemaRef, SchemaRef)> {
    let (plan, granted) = plan::logical_plan(&session, &Source::Sql(sql)).await?;
    let mut parameters: Vec<_> = parameters::types(&plan)?.into_iter().collect();
    parameters.sort_by_key(|(name, _)| (name[1..].parse::<u64>().ok(), name.clone()));
    let field = |(name, kind): (String, Option<_>)| {
        Field::new(&name[1..], kind.unwrap_or(DataType::Null), true)
    };
    let parameters = Schema::new(parameters.into_iter().map(field).collect::<Fields>());
    let result = match plan {
        LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => Arc::new(Schema::empty()),
        // Coercion settles the result's types, but may need the parameters' values.
        _ => {
            let state = granted.state;
            let coerced =
                state
                    .analyzer()
                    .execute_and_check(plan.clone(), state.config_options(), |_, _| ());
            coerced.unwrap_or(plan).schema().inner().clone()
        }
    };
    Ok((result, Arc::new(parameters)))
}
