//! Text, and how alike two texts are.

use std::collections::BTreeSet;

use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err};
use datafusion::error::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::form::Form;
use super::row::{Row, bytes, count, texts};
use crate::types::sql_name;

/// The time that a comparison takes grows with the square of this.
const MAX_COMPARED: usize = 1000;
const MAX_BAR: f64 = 1000.0;

const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub(super) const FORMS: &[Form] = &[
    Form::new("len(text TEXT) BIGINT", "Its characters.", |row| {
        Ok(count(row.text(0).chars().count()))
    }),
    Form::new(
        "string_split|str_split|split(text TEXT, separator TEXT) TEXT[]",
        "The parts between separators. An empty separator gives the characters.",
        |row| {
            Ok(match (row.text(0), row.text(1)) {
                (text, "") if !text.is_empty() => {
                    texts(text.chars().map(|it| Some(it.to_string())))
                }
                ("", _) => texts([Some("")].into_iter()),
                (text, separator) => texts(text.split(separator).map(Some)),
            })
        },
    ),
    Form::new(
        "array_slice(text TEXT, first BIGINT, last BIGINT) TEXT",
        "Also `text[first:last]`. A negative position counts from the end.",
        |row| Ok(slice(row.text(0), row.integer(1), row.integer(2))),
    ),
    Form::new(
        "$character(text TEXT, position BIGINT) TEXT",
        "`text[position]`.",
        |row| Ok(slice(row.text(0), row.integer(1), row.integer(1))),
    ),
    Form::new(
        "unicode|ord(text TEXT) BIGINT",
        "The first character's code point, or -1.",
        |row| {
            let first = row.text(0).chars().next();
            Ok(first.map_or(-1, |it| i64::from(u32::from(it))).into())
        },
    ),
    Form::new(
        "hamming|mismatches(one TEXT, other TEXT) BIGINT",
        "How many characters differ, in texts of one length.",
        |row| {
            let differing = strsim::hamming(row.text(0), row.text(1));
            let unequal = |_| exec_datafusion_err!("hamming takes texts of one length");
            Ok(count(differing.map_err(unequal)?))
        },
    ),
    Form::new(
        "damerau_levenshtein(one TEXT, other TEXT) BIGINT",
        "The fewest edits between them, where a swap is one.",
        |row| Ok(count(compared(row, strsim::damerau_levenshtein)?)),
    ),
    Form::new(
        "jaro_similarity(one TEXT, other TEXT) DOUBLE",
        "From 0 to 1.",
        |row| similarity(row, strsim::jaro),
    ),
    Form::new(
        "jaro_winkler_similarity(one TEXT, other TEXT) DOUBLE",
        "The same, with more weight on a common start.",
        |row| similarity(row, strsim::jaro_winkler),
    ),
    Form::new(
        "jaccard(one TEXT, other TEXT) DOUBLE",
        "The share of their distinct characters that both have.",
        |row| {
            let [one, other] = [0, 1].map(|at| row.text(at).chars().collect::<BTreeSet<_>>());
            let all = one.union(&other).count();
            let shared = one.intersection(&other).count();
            Ok((all > 0).then(|| shared as f64 / all as f64).into())
        },
    ),
    Form::new("url_encode(text TEXT) TEXT", "With `%` escapes.", |row| {
        Ok(utf8_percent_encode(row.text(0), URL_RESERVED)
            .to_string()
            .into())
    }),
    Form::new(
        "url_decode(text TEXT) TEXT",
        "Without them.",
        |row| match percent_decode_str(row.text(0)).decode_utf8() {
            Ok(text) => Ok(text.into_owned().into()),
            Err(_) => exec_err!("url_decode gives bytes that are not UTF-8"),
        },
    ),
    Form::new(
        "convert_to(text TEXT, encoding TEXT) BYTEA",
        "Its bytes. The encoding must be `UTF8`.",
        |row| require_utf8(row.text(1)).map(|()| bytes(row.text(0))),
    ),
    Form::new(
        "convert_from(bytes BYTEA, encoding TEXT) TEXT",
        "The reverse.",
        |row| {
            require_utf8(row.text(1))?;
            let invalid = |_| exec_datafusion_err!("convert_from takes bytes that are UTF-8");
            Ok(str::from_utf8(row.bytes(0)).map_err(invalid)?.into())
        },
    ),
    Form::new(
        "bar(value DOUBLE, low DOUBLE, high DOUBLE, width DOUBLE?) TEXT",
        "A bar for a chart, 80 characters wide unless given.",
        bar,
    ),
    Form::new(
        "typeof|pg_typeof(value ANY) TEXT",
        "The name of its type.",
        |row| Ok(sql_name(row.data_type(0)).into()),
    ),
];

fn slice(text: &str, first: i64, last: i64) -> ScalarValue {
    let length = text.chars().count() as i64;
    let position = |at: i64| if at < 0 { length + at + 1 } else { at };
    let kept = text.chars().take(position(last).max(0) as usize);
    let skipped = position(first).max(1) - 1;
    kept.skip(skipped as usize).collect::<String>().into()
}

fn compared<T>(row: &Row, compare: fn(&str, &str) -> T) -> Result<T> {
    if (0..2).any(|at| row.text(at).chars().nth(MAX_COMPARED).is_some()) {
        return exec_err!("texts that are compared may have {MAX_COMPARED} characters");
    }
    Ok(compare(row.text(0), row.text(1)))
}

fn similarity(row: &Row, compare: fn(&str, &str) -> f64) -> Result<ScalarValue> {
    match row.text(0) {
        "" => Ok(0.0_f64.into()),
        _ => Ok(compared(row, compare)?.into()),
    }
}

fn require_utf8(encoding: &str) -> Result<()> {
    match encoding.to_lowercase().as_str() {
        "utf8" | "utf-8" => Ok(()),
        _ => exec_err!("the only encoding is UTF8, and not {encoding}"),
    }
}

fn bar(row: &Row) -> Result<ScalarValue> {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let [value, low, high] = [0, 1, 2].map(|at| row.double(at));
    let width = row.given(3, Row::double).unwrap_or(80.0);
    if !(1.0..=MAX_BAR).contains(&width) {
        return exec_err!("a bar's width must be from 1 to {MAX_BAR}");
    }
    let length = match value {
        _ if value <= low => 0.0,
        _ if value >= high => width,
        _ => width * (value - low) / (high - low),
    };
    let eighths = (8.0 * length.clamp(0.0, width)) as usize;
    let bar = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
    Ok(format!("{bar:<0$}", width as usize).into())
}
