//! What PostgreSQL or DuckDB takes and the parser does not, spelled in a way that it does.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::pivot;
use super::tokens::{Piece, after, parenthesized, sign, until, words};

/// As an `ASOF JOIN`'s `MATCH_CONDITION`, each says that the condition is in `ON` or `USING`, and
/// what kind of join it is.
pub(in crate::syntax) const INNER: &str = "$inner";
const LEFT: &str = "$left";

/// A comma before one of these ends nothing.
const CLAUSES: [Keyword; 9] = {
    use Keyword::*;
    [
        FROM, GROUP, HAVING, LIMIT, ORDER, QUALIFY, SELECT, UNION, WHERE,
    ]
};

pub(super) fn respell(pieces: Vec<Piece>) -> Vec<Piece> {
    let pieces: Vec<_> = pieces.into_iter().flat_map(respell_group).collect();
    let pieces = select_all(alias_after(pieces));
    let mut output = Vec::new();
    let mut rest = &pieces[..];
    while let [first, others @ ..] = rest {
        let (spelled, next) =
            respell_start(output.last(), rest).unwrap_or_else(|| (vec![first.clone()], others));
        output.extend(spelled);
        rest = next;
    }
    output
}

fn respell_group(piece: Piece) -> Vec<Piece> {
    let Piece::Group {
        open,
        inside,
        close,
    } = piece
    else {
        return vec![piece];
    };
    let list = (open == Token::LBracket).then(|| comprehension(&inside));
    list.flatten().map(respell).unwrap_or_else(|| {
        let inside = respell(inside);
        vec![Piece::Group {
            open,
            inside,
            close,
        }]
    })
}

/// Another spelling of how `pieces` starts, and what follows that.
fn respell_start<'a>(
    previous: Option<&Piece>,
    pieces: &'a [Piece],
) -> Option<(Vec<Piece>, &'a [Piece])> {
    use Keyword::{AS, ASOF, FILTER, MATERIALIZED, NOT, PIVOT, UNPIVOT, WHERE};
    let [first, rest @ ..] = pieces else {
        return None;
    };
    match first.keyword() {
        _ if first.is(&Token::Comma) => {
            let is_end =
                |next: &Piece| CLAUSES.contains(&next.keyword()) || next.is(&Token::SemiColon);
            let follows_item = previous.is_some_and(|it| !it.is(&Token::Comma));
            (follows_item && rest.first().is_none_or(is_end)).then_some((Vec::new(), rest))
        }
        AS => {
            let query = after(rest, &[MATERIALIZED]).or(after(rest, &[NOT, MATERIALIZED]))?;
            query.first()?.inside()?;
            Some((vec![first.clone()], query))
        }
        FILTER => {
            previous?.inside()?;
            let condition = rest.first()?.inside()?;
            let condition = after(condition, &[WHERE]).unwrap_or(condition);
            let clause = parenthesized([words("WHERE"), condition.to_vec()].concat());
            Some(([vec![first.clone()], clause].concat(), &rest[1..]))
        }
        Keyword::IN => match rest.first()? {
            Piece::Group { open, inside, .. } if *open == Token::LBracket => Some((
                [vec![first.clone()], parenthesized(inside.clone())].concat(),
                &rest[1..],
            )),
            list => Some((
                [vec![first.clone()], subquery_first(list.inside()?)?].concat(),
                &rest[1..],
            )),
        },
        // With no count after it, it is a column.
        Keyword::TOP if previous?.keyword() == Keyword::SELECT => {
            let next = rest.first()?;
            let is_column = next.is(&Token::Comma) || [AS, Keyword::FROM].contains(&next.keyword());
            is_column.then(|| (sign(Token::make_word("top", Some('"'))), rest))
        }
        ASOF => as_of(rest),
        PIVOT => pivot::clause(rest).or_else(|| pivot::statement(rest)),
        UNPIVOT => pivot::unpivot_statement(rest),
        _ => None,
    }
}

/// The parser takes a list that starts with a subquery for a subquery. `coalesce` of one value is
/// that value.
fn subquery_first(list: &[Piece]) -> Option<Vec<Piece>> {
    let start = list.first()?.inside()?.first()?.keyword();
    if ![Keyword::SELECT, Keyword::WITH].contains(&start) {
        return None;
    }
    let (first, others) = list.split_at(list.iter().position(|it| it.is(&Token::Comma))?);
    let is_query = |it: &Piece| [Keyword::SELECT, Keyword::ORDER].contains(&it.keyword());
    let first = parenthesized(first.to_vec());
    (!list.iter().any(is_query))
        .then(|| parenthesized([words("coalesce"), first, others.to_vec()].concat()))
}

/// `SELECT total: sum(x)` is `SELECT sum(x) AS total`.
fn alias_after(pieces: Vec<Piece>) -> Vec<Piece> {
    let mut output: Vec<Piece> = Vec::new();
    let mut is_in_list = false;
    let mut alias = Vec::new();
    for piece in pieces {
        let is_clause = CLAUSES.contains(&piece.keyword()) || piece.is(&Token::SemiColon);
        if is_clause || piece.is(&Token::Comma) {
            output.append(&mut alias);
        }
        is_in_list = piece.keyword() == Keyword::SELECT || is_in_list && !is_clause;
        match &output[..] {
            [.., before, name]
                if is_in_list
                    && piece.is(&Token::Colon)
                    && (before.is(&Token::Comma)
                        || [Keyword::SELECT, Keyword::DISTINCT].contains(&before.keyword())) =>
            {
                alias = [words("AS"), vec![name.clone()]].concat();
                output.pop();
            }
            _ => output.push(piece),
        }
    }
    [output, alias].concat()
}

/// Puts `SELECT *` before the `FROM` of a query that has none. The parser would take no clause after it.
fn select_all(pieces: Vec<Piece>) -> Vec<Piece> {
    use Keyword::{CREATE, EXCEPT, EXPLAIN, FROM, INTERSECT, SELECT, UNION, WITH};
    let is_query = pieces
        .first()
        .is_some_and(|it| [CREATE, EXPLAIN, FROM, SELECT, WITH].contains(&it.keyword()));
    if !is_query {
        return pieces;
    }
    let mut output = Vec::new();
    // After `*`, `EXCEPT` leaves columns out.
    let mut follows_star = false;
    let is_operator = |it: &Piece| {
        let is_operator = [UNION, EXCEPT, INTERSECT].contains(&it.keyword()) && !follows_star;
        follows_star = it.is(&Token::Mul);
        is_operator
    };
    for term in pieces.split_inclusive(is_operator) {
        let (before, from) = until(term, &[FROM]);
        output.extend_from_slice(before);
        if from.first().is_some_and(|it| it.keyword() == FROM)
            && term.iter().all(|it| it.keyword() != SELECT)
        {
            output.extend([words("SELECT"), sign(Token::Mul)].concat());
        }
        output.extend_from_slice(from);
    }
    output
}

fn as_of(pieces: &[Piece]) -> Option<(Vec<Piece>, &[Piece])> {
    use Keyword as Word;
    let kinds: [(&[Keyword], &str); 4] = [
        (&[Word::JOIN], INNER),
        (&[Word::INNER, Word::JOIN], INNER),
        (&[Word::LEFT, Word::JOIN], LEFT),
        (&[Word::LEFT, Word::OUTER, Word::JOIN], LEFT),
    ];
    let (rest, kind) = kinds
        .iter()
        .find_map(|(it, kind)| Some((after(pieces, it)?, kind)))?;
    let (table, rest) = until(rest, &[Word::ON, Word::USING, Word::MATCH_CONDITION]);
    if rest.first()?.keyword() == Word::MATCH_CONDITION {
        return None;
    }
    let kind = parenthesized(sign(Token::Placeholder((*kind).into())));
    let spelled = [
        words("ASOF JOIN"),
        table.to_vec(),
        words("MATCH_CONDITION"),
        kind,
    ];
    Some((spelled.concat(), rest))
}

/// `[x + 1 FOR x IN list IF x > 0]`.
fn comprehension(pieces: &[Piece]) -> Option<Vec<Piece>> {
    let (value, rest) = until(pieces, &[Keyword::FOR]);
    let (name @ Piece::Token(_), rest) = rest.get(1..)?.split_first()? else {
        return None;
    };
    let (list, condition) = until(after(rest, &[Keyword::IN])?, &[Keyword::IF]);
    let call = |function, list, body: &[Piece]| {
        let lambda = [vec![name.clone()], sign(Token::Arrow), body.to_vec()].concat();
        [
            words(function),
            parenthesized([list, sign(Token::Comma), lambda].concat()),
        ]
        .concat()
    };
    let list = match condition {
        [] => list.to_vec(),
        [_, condition @ ..] => call("list_filter", list.to_vec(), condition),
    };
    Some(call("list_transform", list, value))
}
