//! Regular expressions.

use std::rc::Rc;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use regex::{Captures, Regex};

use super::form::Form;
use super::row::{Row, text, texts};

pub(super) const FORMS: &[Form] = &[
    Form::new(
        "regexp_extract(text TEXT, pattern TEXT, group BIGINT?, flags TEXT?) TEXT",
        "The first match, or a group of it. Empty if there is none.",
        |row| {
            let found = pattern(row, 3)?.captures(row.text(0));
            let found = found.map(|it| group(row, &it)).transpose()?;
            Ok(found.flatten().unwrap_or_default().into())
        },
    ),
    Form::new(
        "regexp_extract_all(text TEXT, pattern TEXT, group BIGINT?, flags TEXT?) TEXT[]",
        "The same of every match.",
        |row| {
            let pattern = pattern(row, 3)?;
            let found = pattern.captures_iter(row.text(0)).map(|it| group(row, &it));
            Ok(texts(found.collect::<Result<Vec<_>>>()?.into_iter()))
        },
    ),
    Form::new(
        "regexp_substr(text TEXT, pattern TEXT) TEXT",
        "The first match, or null.",
        |row| {
            Ok(text(
                pattern(row, 2)?.find(row.text(0)).map(|it| it.as_str()),
            ))
        },
    ),
    Form::new(
        "substr(text TEXT, pattern TEXT) TEXT",
        "Also `substring(text FROM pattern)`. The first match, or its first group if it has one.",
        |row| {
            let found = pattern(row, 2)?.captures(row.text(0));
            let found = found.and_then(|it| it.get(usize::from(it.len() > 1)));
            Ok(text(found.map(|it| it.as_str())))
        },
    ),
    Form::new(
        "regexp_matches(text TEXT, pattern TEXT, flags TEXT?) BOOLEAN",
        "Whether any part matches, as in DuckDB. `regexp_match` gives the groups.",
        |row| Ok(pattern(row, 2)?.is_match(row.text(0)).into()),
    ),
    Form::new(
        "regexp_full_match(text TEXT, pattern TEXT, flags TEXT?) BOOLEAN",
        "Whether all of it matches.",
        |row| {
            let whole = format!(r"\A(?:{})\z", with_flags(row, 2)?);
            Ok(row.compiled(&whole, compile)?.is_match(row.text(0)).into())
        },
    ),
    Form::new(
        "regexp_split_to_array|string_split_regex|str_split_regex(text TEXT, pattern TEXT, flags TEXT?) TEXT[]",
        "The parts between matches.",
        |row| {
            let text = row.text(0);
            let mut parts = Vec::new();
            let mut start = 0;
            for found in pattern(row, 2)?.find_iter(text) {
                // An empty match only separates two characters.
                if !found.is_empty() || start < found.start() && found.end() < text.len() {
                    parts.push(&text[start..found.start()]);
                    start = found.end();
                }
            }
            parts.push(&text[start..]);
            Ok(texts(parts.into_iter().map(Some)))
        },
    ),
    Form::new(
        "regexp_escape(text TEXT) TEXT",
        "A pattern that matches just this text.",
        |row| Ok(regex::escape(row.text(0)).into()),
    ),
];

/// The second argument, under the flags at the position `flags`.
fn pattern(row: &Row, flags: usize) -> Result<Rc<Regex>> {
    match row.count() > flags {
        true => row.compiled(&with_flags(row, flags)?, compile),
        false => row.compiled(row.text(1), compile),
    }
}

fn with_flags(row: &Row, position: usize) -> Result<String> {
    let flag = |letter| match letter {
        'i' => Ok("(?i)"),
        'c' => Ok("(?-i)"),
        's' => Ok("(?s)"),
        _ => exec_err!("the flags here are i, c and s, and not {letter}"),
    };
    let flags = row.given(position, Row::text).unwrap_or_default();
    Ok(flags.chars().map(flag).collect::<Result<String>>()? + row.text(1))
}

fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| exec_datafusion_err!("{error}"))
}

fn group<'a>(row: &Row, found: &Captures<'a>) -> Result<Option<&'a str>> {
    match usize::try_from(row.given(2, Row::integer).unwrap_or(0)) {
        Ok(index) => Ok(found.get(index).map(|it| it.as_str())),
        Err(_) => exec_err!("a group's number cannot be negative"),
    }
}
