//! DataFusion's errors, in an analyst's words, and where in the statement each one is.
//!
//! Only the wording depends on DataFusion's text. What no rule here matches is passed on as it is.

use std::sync::LazyLock;

use datafusion::arrow::error::ArrowError;
use datafusion::common::utils::datafusion_strsim::levenshtein;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use regex::{Captures, Regex};

use crate::types::SQL_NAMES;

/// How much of a name is compared with others.
const MAX_COMPARED: usize = 64;

/// Where in a statement an error is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// Both count from 1.
    At {
        /// The line.
        line: usize,
        /// The character in it.
        column: usize,
    },
    /// Wherever this name first stands.
    Name(String),
    /// Where this function is called, if it is called just once.
    Call(String),
    /// After its last word.
    End,
}

/// Each pattern, and what takes its place, in order.
const RULES: &[(&str, &str)] = &[
    (
        r"(?s)\.?\s*This issue was likely caused by a bug in DataFusion.*",
        "",
    ),
    (r" at Line: \d+, Column: \d+$", ""),
    (
        r"^Expected: (.*), found: EOF$",
        "expected $1, but the statement ends",
    ),
    (
        r"(?s)^Expected: (.*), found: (.*)",
        "expected $1, but found $2",
    ),
    (
        r"(?s).*No function matches the given name and argument types '([^(]*)\((.*?)\)'\. You might.*",
        "$1 does not take ($2)",
    ),
    (
        r"(?s).*?Function '(\w+)' (?:user-defined coercion failed|failed to match any).*",
        "$1 does not take these types",
    ),
    (
        r#"(?s)^Column in (\w+(?: BY)?) must be in GROUP BY.*?olumn "(.*?)" must appear.*"#,
        "$2 is in $1, so it must be in GROUP BY, or inside an aggregate",
    ),
    (
        r"^Cannot (?:infer common argument type|coerce arithmetic expression|get result type) (?:for [a-z ]+ operation )?(.*?)(?: to valid types|: .*)?$",
        "there is no operator for $1",
    ),
    (r"^External error: ", ""),
    (
        r"(?s)^Failed to coerce arguments to satisfy a call to '(\w+)' function: coercion from (.*?) to the signature.*",
        "$1 does not take ($2)",
    ),
    (
        r"(?s)^not supported: Physical plan does not support logical expression Window.*",
        "a window function cannot stand there: filter by it with QUALIFY",
    ),
    (
        r"(?s)Unsupported ast node.*",
        "this kind of expression or table",
    ),
    (
        r"(?s):? [A-Z][A-Za-z]*(?:\([A-Z][A-Za-z]*)* \{ [a-z_]+: .*",
        "",
    ),
    (r#"\bUtf8(?:View)?\("(.*?)"\)"#, "'$1'"),
    (r"\b(?:U?Int|Float)\d+\((-?[0-9.]+)\)", "$1"),
    (r"^not supported: Unsupported ", "not supported: "),
    (r"\$in_full", ""),
    (r"\$divided|\$times", "arithmetic with an interval"),
    (r"\$(?:try_)?(json|uuid)\b", "a cast to $1"),
    (r"\bTimestamp\([a-zµ]+, [^)]*\)", "TIMESTAMPTZ"),
    (r"\bDecimal\d+\(", "DECIMAL("),
    (r"\bList\((?:non-null )?(\w+)(?:, field: '\w+')?\)", "$1[]"),
];

static COMPILED: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rule = |&(pattern, new)| (Regex::new(pattern).expect("a valid pattern"), new);
    RULES.iter().map(rule).collect()
});

/// The cause of an error, and its place if that is known.
pub fn explain(error: &DataFusionError) -> (String, Option<Place>) {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| {
        let places = [
            r" at Line: (?<line>\d+), Column: (?<column>\d+)$",
            r"(?<end>found: EOF)$",
            r"(?:argument types|Function|call to) '(?<call>\w+)",
        ];
        Regex::new(&places.join("|")).expect("a valid pattern")
    });
    let (text, mut place) = match error.find_root() {
        DataFusionError::SchemaError(cause, _) => return of_columns(cause, marked(error)),
        DataFusionError::SQL(cause, _) => match &**cause {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
                (text.clone(), None)
            }
            other => (other.to_string(), None),
        },
        DataFusionError::NotImplemented(what) => (format!("not supported: {what}"), marked(error)),
        DataFusionError::ArrowError(cause, _) => (of_arrow(cause), None),
        DataFusionError::Plan(text)
        | DataFusionError::Execution(text)
        | DataFusionError::Internal(text) => (text.clone(), marked(error)),
        other => (other.strip_backtrace(), None),
    };
    if let (None, Some(found)) = (&place, PLACE.captures(&text)) {
        let number = |name| found.name(name)?.as_str().parse().ok();
        place = Some(
            match (number("line").zip(number("column")), found.name("call")) {
                (Some((line, column)), _) => Place::At { line, column },
                (_, Some(function)) => Place::Call(function.as_str().to_owned()),
                _ => Place::End,
            },
        );
    }
    (reworded(text), place)
}

fn marked(error: &DataFusionError) -> Option<Place> {
    let start = error.iter().next()?.diagnostic()?.span?.start;
    let (line, column) = (start.line as usize, start.column as usize);
    (line > 0).then_some(Place::At { line, column })
}

fn of_arrow(error: &ArrowError) -> String {
    match error {
        ArrowError::CastError(text)
        | ArrowError::ComputeError(text)
        | ArrowError::InvalidArgumentError(text)
        | ArrowError::ParseError(text) => text.clone(),
        other => other.to_string(),
    }
}

fn of_columns(error: &SchemaError, place: Option<Place>) -> (String, Option<Place>) {
    let at = |column: &Column| place.clone().or(Some(Place::Name(column.name.clone())));
    match error {
        SchemaError::FieldNotFound {
            field,
            valid_fields,
        } => {
            let name = field.quoted_flat_name();
            let others = valid_fields
                .iter()
                .filter(|it| !it.name.contains(['$', '(']));
            let spelled = |it: &Column| match field.relation {
                Some(_) => it.quoted_flat_name(),
                None => Column::from_name(&it.name).quoted_flat_name(),
            };
            let hint = match valid_fields[..] {
                [] => ", where no table is read".to_owned(),
                _ => nearest(&name, others.map(spelled)),
            };
            (
                reworded(format!("there is no column named {name}")) + &hint,
                at(field),
            )
        }
        SchemaError::AmbiguousReference { field } => {
            let name = &field.name;
            (
                format!("{name} is ambiguous: write its table's name before it"),
                at(field),
            )
        }
        SchemaError::DuplicateQualifiedField { qualifier, .. } => (
            format!("two tables are named {qualifier}: give one an alias"),
            place,
        ),
        SchemaError::DuplicateUnqualifiedField { name } => (
            reworded(format!("two columns are named {name}: give one an alias")),
            place,
        ),
    }
}

fn reworded(mut text: String) -> String {
    static TYPE: LazyLock<Regex> = LazyLock::new(|| {
        let arrow =
            r"'[^']*'|\b(?:Timestamp|Time64|Interval|Duration)\([A-Za-zµ]+\)|\b[A-Z][A-Za-z0-9]+\b";
        Regex::new(arrow).expect("a valid pattern")
    });
    for (pattern, new) in COMPILED.iter() {
        text = pattern.replace_all(&text, *new).into_owned();
    }
    let in_sql = |found: &Captures| {
        let name = found[0].split('(').next().unwrap_or_default();
        let known = SQL_NAMES.iter().find(|(arrow, _)| *arrow == name);
        known.map_or(&found[0], |(_, sql)| sql).to_owned()
    };
    TYPE.replace_all(&text, in_sql).into_owned()
}

/// A sentence to follow an error, with the three of `known` that are nearest to `name`. It is empty
/// if none is near.
pub fn nearest(name: &str, known: impl Iterator<Item = String>) -> String {
    let plain = |name: &str| -> String {
        let letters = name.chars().filter(|&it| it != '"');
        letters
            .flat_map(char::to_lowercase)
            .take(MAX_COMPARED)
            .collect()
    };
    let wanted = plain(name);
    let near = |other: String| {
        let plain = plain(&other);
        let distance = levenshtein(&wanted, &plain);
        let is_part = wanted.len().min(plain.len()) > 2
            && (plain.contains(&wanted) || wanted.contains(&plain));
        (other != name && (is_part || 2 * distance <= wanted.len().max(plain.len())))
            .then_some((distance, other))
    };
    let mut near: Vec<_> = known.filter_map(near).collect();
    near.sort();
    near.dedup();
    let names: Vec<_> = near.into_iter().take(3).map(|(_, name)| name).collect();
    match names[..] {
        [] => String::new(),
        _ => format!(". Did you mean {}?", names.join(" or ")),
    }
}
