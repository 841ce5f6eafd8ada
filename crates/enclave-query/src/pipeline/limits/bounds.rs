//! The limits themselves.

use enclave_query_protocol::Kind;

use crate::{Error, Result};

/// Parentheses, subqueries and the like, one inside another.
pub(crate) const MAX_NESTING: usize = 64;
/// Operators, one applied to the result of another. A chain of `OR`s is as deep as it is long.
pub(super) const MAX_EXPRESSION_DEPTH: usize = 1000;
/// `SELECT`s and tables in one statement.
pub(super) const MAX_RELATIONS: usize = 500;
/// The same, with each `WITH` query counted wherever it is named.
pub(super) const MAX_EXPANDED: usize = 5000;
/// Nodes of a plan with its views and `WITH` queries expanded, and the longest path through them.
pub(super) const MAX_PLAN_NODES: usize = 20_000;
pub(super) const MAX_PLAN_DEPTH: usize = 300;
/// Tokens in a row with no comma, those of the enclosing parentheses included. It bounds the
/// parser's own tree.
pub(super) const MAX_RUN: usize = 10_000;
/// Forms that double the work of reading whatever is inside them: casts and their like, and `WITH`.
pub(super) const MAX_DOUBLING: usize = 12;
/// `ANY` and `ALL` of lists, one inside another. The planner copies their operands several times.
pub(super) const MAX_QUANTIFIERS: usize = 3;
/// Calls with lambdas, one inside another. The planner reads their arguments several times.
pub(super) const MAX_LAMBDAS: usize = 6;
/// Steps of types and subscripts, over which the parser recurses with no limit of its own.
pub(super) const MAX_NESTED_TYPES: usize = 200;
/// Operators whose left operand the parser copies.
pub(super) const MAX_COPYING: usize = 100;
/// The type that `arrow_cast` is given as text, in bytes.
pub(super) const MAX_TYPE_TEXT: usize = 1000;
/// Views and temporary tables in one session.
pub(crate) const MAX_VIEWS: usize = 256;

/// Takes each count with its limit and its name.
pub(super) fn require<const N: usize>(counts: [(usize, usize, &str); N]) -> Result<()> {
    counts
        .into_iter()
        .find(|(count, limit, _)| count > limit)
        .map_or(Ok(()), |(_, limit, what)| Err(over(what, limit)))
}

pub(super) fn over(what: &str, limit: usize) -> Error {
    Error::new(
        Kind::Sql,
        format_args!("the statement is over the limit of {limit} {what}"),
    )
}
