//! The limits that protect the parser, and so are checked before it runs.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use enclave_query_protocol::service::MAX_SQL;

use super::bounds::{
    MAX_COPYING, MAX_DOUBLING, MAX_NESTED_TYPES, MAX_NESTING, MAX_RELATIONS, MAX_RUN, require,
};
use crate::Result;

/// These chain across commas, or have the parser look ahead to the end.
const CHAINING: [Keyword; 8] = [
    Keyword::ASOF,
    Keyword::PIVOT,
    Keyword::UNPIVOT,
    Keyword::UNION,
    Keyword::EXCEPT,
    Keyword::INTERSECT,
    Keyword::MINUS,
    Keyword::EXPLAIN,
];

/// Where one of these does not parse, the parser tries it again as a function's name.
const RETRIED: [Keyword; 18] = {
    use Keyword::*;
    [
        ARRAY, CAST, CEIL, CONVERT, EXISTS, EXTRACT, FLOOR, INTERVAL, MAP, NOT, OVERLAY, POSITION,
        SAFE_CAST, STRUCT, SUBSTR, SUBSTRING, TRIM, TRY_CAST,
    ]
};

pub(crate) fn check(sql: &str) -> Result<()> {
    require([(sql.len(), MAX_SQL, "bytes")])?;
    check_shape(sql)
}

pub(super) fn check_shape(sql: &str) -> Result<()> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize();
    let tokens = tokens.map_err(|error| DataFusionError::from(ParserError::from(error)))?;
    // The current run's length, and for each open parenthesis, what that was and whether the parser
    // may retry it.
    let mut run = 0;
    let mut open = Vec::<(usize, bool)>::new();
    let mut chained = 0;
    let mut unguarded = 0;
    let mut copying = 0;
    let mut previous = &Token::EOF;
    for token in tokens
        .iter()
        .filter(|token| !matches!(token, Token::Whitespace(_)))
    {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                open.push((run, RETRIED.contains(&keyword(previous))))
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                run = open.pop().map_or(run, |(run, _)| run)
            }
            Token::Comma => run = open.last().map_or(0, |(run, _)| *run),
            _ => {}
        }
        run += 1;
        chained += usize::from(CHAINING.contains(&keyword(token)));
        unguarded += usize::from(matches!(
            (keyword(previous), keyword(token), previous, token),
            (Keyword::INTERVAL, Keyword::INTERVAL, ..)
                | (
                    Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP,
                    _,
                    _,
                    Token::Lt
                )
                | (.., Token::RBracket, Token::LBracket)
        ));
        copying += usize::from(copies_its_operand(previous, token));
        previous = token;
        require([
            (open.len(), MAX_NESTING, "levels of nesting"),
            (
                open.iter().filter(|(_, is_retried)| *is_retried).count(),
                MAX_DOUBLING,
                "casts and the like, one inside another",
            ),
            (run, MAX_RUN, "tokens in one expression"),
            (chained, MAX_RELATIONS, "SELECTs and tables"),
            (unguarded, MAX_NESTED_TYPES, "nested types and subscripts"),
            (copying, MAX_COPYING, "uses of **, ISNULL and NOTNULL"),
        ])?;
    }
    Ok(())
}

fn copies_its_operand(previous: &Token, token: &Token) -> bool {
    match token {
        Token::Word(word) => ["isnull", "notnull"]
            .iter()
            .any(|it| word.value.eq_ignore_ascii_case(it)),
        _ => *previous == Token::Mul && *token == Token::Mul,
    }
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token {
        word.keyword
    } else {
        Keyword::NoKeyword
    }
}
