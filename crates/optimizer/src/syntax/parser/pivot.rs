//! DuckDB's ways to write `PIVOT` and `UNPIVOT`, in the standard's.
//!
//! ```text
//! PIVOT t ON k USING sum(x) GROUP BY g
//!   =>   SELECT * FROM t PIVOT (sum(x), "$groups"(g) FOR k IN (ANY))
//! ```

use datafusion::sql::sqlparser::keywords::Keyword::{
    self, BY, FOR, GROUP, IN, INTO, LIMIT, NAME, OFFSET, ON, ORDER, USING, VALUE,
};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::{Piece, after, parenthesized, sign, until, words};

/// Among a pivot's aggregates, it has the columns to group by.
pub(in crate::syntax) const GROUPS: &str = "$groups";
/// As a pivot's key, it has several. Each combination of their values is a column.
pub(in crate::syntax) const EACH_OF: &str = "$each_of";

const AFTER_QUERY: [Keyword; 3] = [ORDER, LIMIT, OFFSET];

/// Each takes what follows the keyword. It gives the new spelling, and what is left.
type Spelled<'a> = Option<(Vec<Piece>, &'a [Piece])>;

pub(super) fn statement(pieces: &[Piece]) -> Spelled<'_> {
    let (own, rest) = until(pieces, &AFTER_QUERY);
    let (table, own) = source(own)?;
    let (keys, own) = until(own, &[USING, GROUP]);
    let (aggregates, groups) = until(own, &[GROUP]);
    let aggregates = match after(aggregates, &[USING]) {
        Some(aggregates) => aggregates.to_vec(),
        None => [words("count"), parenthesized(sign(Token::Mul))].concat(),
    };
    let any = [words("IN"), parenthesized(words("ANY"))].concat();
    let key = match until(keys, &[IN]) {
        _ if keys.iter().any(|it| it.is(&Token::Comma)) => [marked(EACH_OF, keys), any].concat(),
        (key, []) => [marked(EACH_OF, key), any].concat(),
        (key, values) => [parenthesized(key.to_vec()), values.to_vec()].concat(),
    };
    let clause = [aggregates, as_aggregate(groups)?, words("FOR"), key].concat();
    Some((select_all(table, "PIVOT", clause), rest))
}

/// `PIVOT (sum(x) FOR k IN (1, 2) GROUP BY g)`.
pub(super) fn clause(pieces: &[Piece]) -> Spelled<'_> {
    let (aggregates, rest) = until(pieces.first()?.inside()?, &[FOR]);
    let (key, groups) = until(rest, &[GROUP]);
    if groups.is_empty() {
        return None;
    }
    let clause = [aggregates.to_vec(), as_aggregate(groups)?, key.to_vec()].concat();
    Some((
        [words("PIVOT"), parenthesized(clause)].concat(),
        &pieces[1..],
    ))
}

/// `UNPIVOT t ON a, b INTO NAME k VALUE x`.
pub(super) fn unpivot_statement(pieces: &[Piece]) -> Spelled<'_> {
    let (own, rest) = until(pieces, &AFTER_QUERY);
    let (table, own) = source(own)?;
    let (columns, into) = until(own, &[INTO]);
    let (name, value) = match after(into, &[INTO, NAME]) {
        Some([name, word, value]) if word.keyword() == VALUE => {
            (vec![name.clone()], vec![value.clone()])
        }
        None if into.is_empty() => (words("name"), words("value")),
        _ => return None,
    };
    let clause = [
        value,
        words("FOR"),
        name,
        words("IN"),
        parenthesized(columns.to_vec()),
    ];
    Some((select_all(table, "UNPIVOT", clause.concat()), rest))
}

/// The table before `ON`, and what follows that.
fn source(pieces: &[Piece]) -> Option<(&[Piece], &[Piece])> {
    let (table, rest) = until(pieces, &[ON]);
    let is_name = table
        .iter()
        .skip(1)
        .step_by(2)
        .all(|it| it.is(&Token::Period));
    (is_name && table.len() % 2 == 1).then_some((table, after(rest, &[ON])?))
}

fn select_all(table: &[Piece], keyword: &str, clause: Vec<Piece>) -> Vec<Piece> {
    let start = [words("SELECT"), sign(Token::Mul), words("FROM")].concat();
    [start, table.to_vec(), words(keyword), parenthesized(clause)].concat()
}

fn as_aggregate(groups: &[Piece]) -> Option<Vec<Piece>> {
    match groups {
        [] => Some(Vec::new()),
        _ => Some(
            [
                sign(Token::Comma),
                marked(GROUPS, after(groups, &[GROUP, BY])?),
            ]
            .concat(),
        ),
    }
}

fn marked(name: &str, arguments: &[Piece]) -> Vec<Piece> {
    [words(name), parenthesized(arguments.to_vec())].concat()
}
