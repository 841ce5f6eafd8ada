//! Finds what each name in a statement stands for, and writes out all that needs a table's columns.
//!
//! ```text
//! SELECT region, amount * 2 AS twice, twice + 1, region FROM t ORDER BY ALL
//!   =>   SELECT "Region", amount * 2 AS twice, amount * 2 + 1, "Region" AS "Region:1"
//!        FROM t ORDER BY 1, 2, 3, 4
//! ```
//!
//! It goes by names alone. A name that it cannot place is left for DataFusion to refuse.

mod columns;
mod expressions;
mod from;
mod outputs;
mod pivot;
mod queries;
mod resolver;
mod select;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::Statement;

use self::expressions::Clause;
pub(super) use self::pivot::MAX_COLUMNS as MAX_PIVOT_COLUMNS;
use self::resolver::Resolver;
use super::templates::Copier;

/// Takes a statement whose select lists have a name for each expression.
pub(super) fn resolve(statement: &mut Statement, copier: &Copier) -> Result<()> {
    let mut resolver = Resolver {
        copier,
        withs: Vec::new(),
        scopes: Vec::new(),
    };
    resolver.expressions(statement, Clause::Rows, &[])
}
