//! Times to and from text, by patterns with `%`. The letters mean what they do in DuckDB.

use chrono::format::{Item, ParseResult, Parsed, StrftimeItems};
use chrono::{DateTime, FixedOffset, NaiveDateTime};
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::form::Form;
use super::row::{Row, timestamp};

pub(super) const FORMS: &[Form] = &[
    Form::new(
        "strftime(time TIMESTAMP, pattern TEXT) TEXT",
        "Writes it by a pattern such as `%Y-%m-%d`.",
        |row| write(row, row.instant(0)?, row.text(1)),
    ),
    Form::new(
        "strftime(pattern TEXT, time TIMESTAMP) TEXT",
        "The same.",
        |row| write(row, row.instant(1)?, row.text(0)),
    ),
    Form::new(
        "strptime(text TEXT, pattern TEXT) TIMESTAMP",
        "Reads it. What is left out is as on 1900-01-01. With an offset, it gives the time in UTC.",
        |row| {
            read(row)?
                .map(timestamp)
                .map_err(|cause| mismatch(row, cause))
        },
    ),
    Form::new(
        "try_strptime(text TEXT, pattern TEXT) TIMESTAMP",
        "The same, or null.",
        |row| Ok(read(row)?.map_or(ScalarValue::Null, timestamp)),
    ),
];

pub(super) type Pattern = Vec<Item<'static>>;

pub(super) fn mismatch(row: &Row, cause: chrono::ParseError) -> datafusion::error::DataFusionError {
    let (text, pattern) = (row.text(0), row.text(1));
    exec_datafusion_err!("'{text}' is not a time of the pattern '{pattern}': {cause}")
}

fn write(row: &Row, time: DateTime<FixedOffset>, pattern: &str) -> Result<ScalarValue> {
    let items = row.compiled(pattern, |it| compile(&in_chrono(it, false)?))?;
    let mut text = String::new();
    match time.format_with_items(items.iter()).write_to(&mut text) {
        Ok(()) => Ok(text.into()),
        Err(_) => exec_err!("'{pattern}' cannot show this time"),
    }
}

fn read(row: &Row) -> Result<ParseResult<NaiveDateTime>> {
    let items = row.compiled(row.text(1), |it| compile(&in_chrono(it, true)?))?;
    Ok(parse(row.text(0), &items, 1900, 69))
}

/// Takes a pattern in chrono's letters.
pub(super) fn compile(pattern: &str) -> Result<Pattern> {
    let items = StrftimeItems::new(pattern).parse_to_owned();
    items.map_err(|_| exec_datafusion_err!("a pattern of time is not valid"))
}

fn in_chrono(pattern: &str, is_read: bool) -> Result<String> {
    let mut output = String::new();
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('%') {
        output += before;
        let length = 1 + usize::from(after.starts_with('-'));
        let field = after.get(..length).unwrap_or(after);
        let letters = match field {
            "f" | "g" | "n" if is_read && output.ends_with('.') => {
                output.pop();
                ".f"
            }
            "g" => "3f",
            "f" => "6f",
            "n" => "9f",
            "c" => "F %T",
            "x" => "F",
            "X" => "T",
            "z" if is_read => "#z",
            "I" if is_read && !pattern.contains("%p") => "H",
            "-d" | "-H" | "-I" | "-j" | "-m" | "-M" | "-S" | "-y" => field,
            _ if field.len() == 1 && "aAbBdeFGhHIjmMpSTuUVwWyY%".contains(field) => field,
            _ => return exec_err!("%{field} is not a field of a pattern of time"),
        };
        output = output + "%" + letters;
        rest = &after[field.len()..];
    }
    Ok(output + rest)
}

/// A text with no year is in `first_year`. Two digits from `pivot` on are a year in the 1900s.
pub(super) fn parse(
    text: &str,
    pattern: &Pattern,
    first_year: i64,
    pivot: i32,
) -> ParseResult<NaiveDateTime> {
    let mut parts = Parsed::new();
    chrono::format::parse(&mut parts, text.trim(), pattern.iter())?;
    match (parts.year().or(parts.isoyear()), parts.year_mod_100()) {
        (None, None) => parts.set_year(first_year)?,
        (None, Some(year)) => parts.set_year_div_100(if year < pivot { 20 } else { 19 })?,
        _ => {}
    }
    let week = parts
        .isoweek()
        .or(parts.week_from_mon())
        .or(parts.week_from_sun());
    if week.or(parts.ordinal()).is_none() {
        parts.set_month(parts.month().unwrap_or(1).into())?;
        parts.set_day(parts.day().unwrap_or(1).into())?;
    }
    if parts.hour_mod_12().is_none() {
        parts.set_hour12(12)?;
    }
    parts.set_ampm(parts.hour_div_12() == Some(1))?;
    parts.set_minute(parts.minute().unwrap_or(0).into())?;
    parts.set_second(parts.second().unwrap_or(0).into())?;
    parts.set_offset(parts.offset().unwrap_or(0).into())?;
    Ok(parts.to_datetime()?.naive_utc())
}
