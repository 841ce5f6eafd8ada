//! Values set into a template.

use std::sync::LazyLock;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use regex::{Captures, Regex};

use super::form::Form;
use super::row::Row;

/// A template can repeat a value without end.
const MAX_OUTPUT: usize = 1 << 20;

pub(super) const FORMS: &[Form] = &[
    Form::new(
        "printf(template TEXT, value ANY...) TEXT",
        "Fills `%s`, `%d`, `%x`, `%f` and `%e`, with flags, a width and a precision.",
        |row| fill_unless_null(row, &PERCENT),
    ),
    Form::new(
        "format(template TEXT, value ANY...) TEXT",
        "Fills `{}`, `{0}` and `{:>8,.2f}`, as in DuckDB. With no brace it fills `%s`, as in PostgreSQL.",
        |row| match (row.text(0).contains('{'), row.text(0).contains("%s")) {
            (true, true) => exec_err!("a template of format may have braces or %s, but not both"),
            (true, false) => fill_unless_null(row, &BRACES),
            (false, _) => fill(row, &PERCENT),
        },
    ),
];

/// Each matches an escape, a field, or a sign that starts neither. Their digits bound a field's size.
static PERCENT: LazyLock<Regex> = LazyLock::new(|| {
    let field =
        r"%(?<flags>[-+0,]*)(?<width>[0-9]{1,3})?(?:\.(?<places>[0-9]{1,2}))?(?<kind>[sdixXfe])";
    Regex::new(&format!("(?<escape>%%)|{field}|(?<stray>%)")).expect("a valid pattern")
});
static BRACES: LazyLock<Regex> = LazyLock::new(|| {
    let field = concat!(
        r"\{(?<index>[0-9]{1,3})?(?::(?:(?<fill>[^{}])?(?<align>[<>^]))?(?<flags>\+?0?)",
        r"(?<width>[0-9]{1,3})?(?<comma>,)?(?:\.(?<places>[0-9]{1,2}))?(?<kind>[sdxXfe])?)?\}"
    );
    Regex::new(&format!(
        r"(?<escape>\{{\{{|\}}\}})|{field}|(?<stray>[{{}}])"
    ))
    .expect("a valid pattern")
});

fn fill_unless_null(row: &Row, syntax: &Regex) -> Result<ScalarValue> {
    match (1..row.count()).any(|at| row.is_null(at)) {
        true => Ok(ScalarValue::Null),
        false => fill(row, syntax),
    }
}

fn fill(row: &Row, syntax: &Regex) -> Result<ScalarValue> {
    let template = row.text(0);
    let mut output = String::new();
    let mut copied = 0;
    let mut next = 0;
    for found in syntax.captures_iter(template) {
        let whole = found.get_match();
        output += &template[copied..whole.start()];
        copied = whole.end();
        if found.name("stray").is_some() {
            return exec_err!(
                "the template has no known field at {}",
                &template[whole.start()..]
            );
        }
        if found.name("escape").is_some() {
            output += &whole.as_str()[1..];
            continue;
        }
        if output.len() > MAX_OUTPUT {
            return exec_err!("a template may be filled to {} MiB", MAX_OUTPUT >> 20);
        }
        let field = Field(found);
        let position = 1 + field.number("index").unwrap_or(next);
        next += 1;
        if position >= row.count() {
            return exec_err!("the template has more fields than there are values");
        }
        output += &field.padded(field.shown(row, position)?, row.data_type(position));
    }
    Ok((output + &template[copied..]).into())
}

struct Field<'a>(Captures<'a>);

impl Field<'_> {
    fn part(&self, name: &str) -> &str {
        self.0.name(name).map_or("", |it| it.as_str())
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.part(name).parse().ok()
    }

    fn has(&self, flag: char) -> bool {
        self.part("flags").contains(flag)
    }

    fn shown(&self, row: &Row, position: usize) -> Result<String> {
        let kind = row.data_type(position);
        let places = self.number("places");
        let double = || f64::try_from(row.value(position)?.cast_to(&DataType::Float64)?);
        let whole = || i64::try_from(row.value(position)?.cast_to(&DataType::Int64)?);
        let mut digits = match (self.part("kind"), places) {
            _ if row.is_null(position) => return Ok(String::new()),
            ("s", _) | ("", _) if self.part("kind") == "s" || !kind.is_numeric() => {
                let text = row.shown(position)?;
                return Ok(text.chars().take(places.unwrap_or(usize::MAX)).collect());
            }
            ("", None) if kind.is_integer() => row.shown(position)?,
            ("", None) => format!("{:?}", double()?),
            ("d" | "i", None) if kind.is_integer() => row.shown(position)?,
            ("x", None) if kind.is_integer() && whole()? >= 0 => format!("{:x}", whole()?),
            ("X", None) if kind.is_integer() && whole()? >= 0 => format!("{:X}", whole()?),
            ("f", _) if kind.is_numeric() => format!("{:.*}", places.unwrap_or(6), double()?),
            ("e", _) if kind.is_numeric() => scientific(double()?, places.unwrap_or(6)),
            _ => return exec_err!("the field {} cannot show a value of {kind}", &self.0[0]),
        }
        .replace("NaN", "nan");
        if self.has(',') || self.part("comma") == "," {
            digits = with_thousands(digits);
        }
        if self.has('+') && !digits.starts_with('-') {
            digits.insert(0, '+');
        }
        Ok(digits)
    }

    fn padded(&self, mut text: String, kind: &DataType) -> String {
        let width = self.number("width").unwrap_or(0);
        let missing = width.saturating_sub(text.chars().count());
        let before = match self.part("align") {
            "" if self.has('-') => 0,
            "" if self.has('0') => {
                let sign = usize::from(text.starts_with(['+', '-']));
                text.insert_str(sign, &"0".repeat(missing));
                return text;
            }
            "" if kind.is_numeric() || self.0[0].starts_with('%') => missing,
            ">" => missing,
            "^" => missing / 2,
            _ => 0,
        };
        let fill = Some(self.part("fill")).filter(|it| !it.is_empty());
        let fill = fill.unwrap_or(" ");
        fill.repeat(before) + &text + &fill.repeat(missing - before)
    }
}

fn scientific(number: f64, places: usize) -> String {
    let text = format!("{number:.places$e}");
    match text
        .split_once('e')
        .map(|(digits, it)| (digits, it.parse::<i32>()))
    {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

fn with_thousands(mut number: String) -> String {
    let start = usize::from(number.starts_with('-'));
    let whole = number[start..]
        .bytes()
        .take_while(u8::is_ascii_digit)
        .count();
    for index in (1..whole).rev().filter(|index| (whole - index) % 3 == 0) {
        number.insert(start + index, ',');
    }
    number
}
