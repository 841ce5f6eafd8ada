//! Refuses SQL that is too large or too deep, before anything recurses over it: a stack overflow
//! ends the enclave.

mod bounds;
mod plan;
mod syntax;
mod tokens;

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Statement;

pub(super) use self::bounds::{MAX_NESTING, MAX_VIEWS};
pub(super) use self::syntax::check as check_syntax;
pub(super) use self::tokens::check as check_text;

/// The same limits, for a statement that the optimizer has translated, and for its plan.
pub(super) struct Limits {
    pub(super) is_for_analyst: bool,
}

impl enclave_query_optimizer::Limits for Limits {
    fn check_statement(&self, statement: &Statement) -> Result<()> {
        check_syntax(statement)?;
        Ok(tokens::check_shape(&statement.to_string())?)
    }

    /// The result of an approved query, or of a delivery, would not be all that the grant lets out.
    fn may_name_columns_after_data(&self) -> bool {
        self.is_for_analyst
    }

    fn check_plan(&self, plan: &LogicalPlan) -> Result<()> {
        Ok(plan::check(plan)?)
    }
}
