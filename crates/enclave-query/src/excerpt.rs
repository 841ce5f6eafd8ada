//! The line of a statement that an error is in, with a mark under the place.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use enclave_query_optimizer::Place;

/// The most characters that are shown on each side of the mark.
const CONTEXT: usize = 50;

/// Two lines, or none if the place cannot be found.
pub(crate) fn of(sql: &str, place: &Place) -> Option<String> {
    let (line, column) = locate(sql, place)?;
    let text = sql.split('\n').nth(line.checked_sub(1)?)?.trim_end();
    let skipped = column.saturating_sub(1 + CONTEXT);
    let shown = text.chars().skip(skipped).take(2 * CONTEXT);
    let shown: String = shown
        .map(|it| if it.is_control() { ' ' } else { it })
        .collect();

    let start = format!("line {line}: {}", if skipped > 0 { "..." } else { "" });
    let end = if text.chars().count() > skipped + 2 * CONTEXT {
        "..."
    } else {
        ""
    };
    let width = start.len() + column - skipped;
    Some(format!("{start}{shown}{end}\n{:>width$}", "^"))
}

fn locate(sql: &str, place: &Place) -> Option<(usize, usize)> {
    let tokens = || {
        let mut tokens = Tokenizer::new(&GenericDialect, sql)
            .tokenize_with_location()
            .ok()?;
        tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
        Some(tokens)
    };
    let is = |token: &TokenWithSpan, name: &str| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name));
    let Location { line, column } = match place {
        Place::At { line, column } => return Some((*line, *column)),
        Place::End => tokens()?.last()?.span.end,
        Place::Name(name) => tokens()?.iter().find(|it| is(it, name))?.span.start,
        Place::Call(name) => {
            let tokens = tokens()?;
            let mut calls = tokens
                .windows(2)
                .filter(|it| is(&it[0], name) && it[1] == Token::LParen);
            calls.next().filter(|_| calls.next().is_none())?[0]
                .span
                .start
        }
    };
    Some((line as usize, column as usize))
}
