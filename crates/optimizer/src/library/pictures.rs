//! Times and numbers to and from text, by PostgreSQL's patterns, such as `YYYY-MM` and `FM990.00`.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use datafusion::arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::form::Form;
use super::row::{Row, date, timestamp};
use super::strftime;

pub(super) const FORMS: &[Form] = &[
    Form::new(
        "to_char(time TIMESTAMP, pattern TEXT) TEXT",
        "By PostgreSQL's patterns, such as `YYYY-MM-DD HH24:MI`. One with a `%` is chrono's.",
        |row| write_time(row, row.timestamp(0)?),
    )
    .with_picture(),
    Form::new(
        "to_char(time TIME, pattern TEXT) TEXT",
        "The same.",
        |row| write_time(row, NaiveDate::default().and_time(row.time(0)?)),
    )
    .with_picture(),
    Form::new(
        "to_char(x NUMBER, pattern TEXT) TEXT",
        "By `9`, `0`, a point and commas, with `FM` for no padding.",
        write_number,
    ),
    Form::new(
        "to_date(text TEXT, pattern TEXT) DATE",
        "Reads by the patterns of `to_char`.",
        |row| read_time(row).map(|time| date(time.date())),
    )
    .with_picture(),
    Form::new(
        "to_timestamp(text TEXT, pattern TEXT) TIMESTAMP",
        "The same.",
        |row| read_time(row).map(timestamp),
    )
    .with_picture(),
];

/// How a field shows a time.
#[derive(Clone, Copy)]
enum Shown {
    /// With zeros up to so many digits.
    Number(usize, fn(NaiveDateTime) -> u32),
    /// Chrono's letters for it, with spaces up to so many characters.
    Word(usize, &'static str),
    Refused,
}

/// Each field, how it is shown, and chrono's letters to read it by. One comes before those that it
/// starts with.
const FIELDS: &[(&str, Shown, &str)] = {
    use Shown::{Number, Refused, Word};
    &[
        ("HH24", Number(2, |time| time.hour()), "%H"),
        ("HH12", Number(2, |time| time.hour12().1), "%I"),
        ("HH", Number(2, |time| time.hour12().1), "%I"),
        ("MI", Number(2, |time| time.minute()), "%M"),
        (
            "SSSSS",
            Number(0, |time| time.num_seconds_from_midnight()),
            "",
        ),
        (
            "SSSS",
            Number(0, |time| time.num_seconds_from_midnight()),
            "",
        ),
        ("SS", Number(2, |time| time.second()), "%S"),
        ("MS", Word(0, "%3f"), "%3f"),
        ("FF3", Word(0, "%3f"), "%3f"),
        ("US", Word(0, "%6f"), "%6f"),
        ("FF6", Word(0, "%6f"), "%6f"),
        ("AM", Word(0, "%p"), "%p"),
        ("PM", Word(0, "%p"), "%p"),
        ("Y,YYY", Refused, ""),
        ("YYYY", Number(4, |time| time.year_ce().1), "%Y"),
        ("YYY", Number(3, |time| time.year_ce().1 % 1000), ""),
        ("YY", Number(2, |time| time.year_ce().1 % 100), "%y"),
        ("Y", Number(1, |time| time.year_ce().1 % 10), ""),
        (
            "IYYY",
            Number(4, |time| time.iso_week().year().unsigned_abs()),
            "%G",
        ),
        ("IW", Number(2, |time| time.iso_week().week()), "%V"),
        ("IDDD", Refused, ""),
        (
            "ID",
            Number(1, |time| time.weekday().number_from_monday()),
            "%u",
        ),
        ("I", Refused, ""),
        ("MONTH", Word(9, "%B"), "%B"),
        ("MON", Word(0, "%b"), "%b"),
        ("MM", Number(2, |time| time.month()), "%m"),
        ("DAY", Word(9, "%A"), "%A"),
        ("DY", Word(0, "%a"), "%a"),
        ("DDD", Number(3, |time| time.ordinal()), "%j"),
        ("DD", Number(2, |time| time.day()), "%d"),
        (
            "D",
            Number(1, |time| time.weekday().number_from_sunday()),
            "",
        ),
        ("WW", Number(2, |time| time.ordinal0() / 7 + 1), ""),
        ("W", Number(1, |time| time.day0() / 7 + 1), ""),
        ("Q", Number(1, |time| time.quarter()), ""),
        ("CC", Number(2, |time| time.year_ce().1.div_ceil(100)), ""),
    ]
};

/// PostgreSQL's other fields, which would otherwise pass as text.
const REFUSED: [&str; 14] = [
    "A.M.", "P.M.", "A.D.", "B.C.", "AD", "BC", "FF", "FX", "J", "OF", "RM", "TM", "TZ", "SP",
];

/// A piece of a pattern of time.
enum Piece {
    Text(char),
    Field {
        /// As it was typed, which gives a word its case.
        spelling: String,
        shown: Shown,
        letters: &'static str,
        is_padded: bool,
        /// `TH` or `th`.
        ordinal: Option<String>,
    },
}

/// The start of `text`, if it is `name` in capitals, in small letters, or for a word in title case.
fn spelled<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let start = text.get(..name.len())?;
    let is_title =
        ["Month", "Mon", "Day", "Dy"].contains(&start) && start.eq_ignore_ascii_case(name);
    (start == name || start == name.to_lowercase() || is_title).then_some(start)
}

fn pieces(pattern: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    let mut rest = pattern;
    let mut is_quoted = false;
    while let Some(first) = rest.chars().next() {
        let fill_mode = spelled(rest, "FM").map_or(0, str::len);
        let start = &rest[fill_mode..];
        let field = FIELDS
            .iter()
            .find_map(|it| Some((spelled(start, it.0)?, it)));
        let refused = REFUSED.iter().find_map(|it| spelled(start, it));
        match (field, refused) {
            _ if first == '"' || is_quoted => {
                is_quoted ^= first == '"';
                pieces.extend((first != '"').then_some(Piece::Text(first)));
            }
            (Some((name, (_, Shown::Refused, _))), _) | (None, Some(name)) => {
                return exec_err!("the field {name} is not supported: put text in double quotes");
            }
            (Some((spelling, &(_, shown, letters))), _) => {
                let after = &start[spelling.len()..];
                let ordinal = spelled(after, "TH");
                rest = &after[ordinal.map_or(0, str::len)..];
                pieces.push(Piece::Field {
                    spelling: spelling.to_owned(),
                    shown,
                    letters,
                    is_padded: fill_mode == 0,
                    ordinal: ordinal.map(str::to_owned),
                });
                continue;
            }
            (None, None) if fill_mode > 0 => {
                rest = start;
                continue;
            }
            (None, None) => pieces.push(Piece::Text(first)),
        }
        rest = &rest[first.len_utf8()..];
    }
    Ok(pieces)
}

fn in_case_of(spelling: &str, word: String) -> String {
    match spelling {
        _ if !spelling.contains(char::is_lowercase) => word.to_uppercase(),
        _ if !spelling.contains(char::is_uppercase) => word.to_lowercase(),
        _ => word,
    }
}

fn write_time(row: &Row, time: NaiveDateTime) -> Result<ScalarValue> {
    let mut output = String::new();
    for piece in row.compiled(row.text(1), pieces)?.iter() {
        match piece {
            Piece::Text(character) => output.push(*character),
            Piece::Field {
                spelling,
                shown: Shown::Word(width, letters),
                is_padded,
                ..
            } => {
                let word = in_case_of(spelling, time.format(letters).to_string());
                output += &format!("{word:<0$}", width * usize::from(*is_padded));
            }
            Piece::Field {
                shown: Shown::Number(width, part),
                is_padded,
                ordinal,
                ..
            } => {
                let number = part(time);
                output += &format!("{number:00$}", width * usize::from(*is_padded));
                output.extend(
                    ordinal
                        .iter()
                        .map(|it| in_case_of(it, suffix(number).into())),
                );
            }
            Piece::Field { .. } => {}
        }
    }
    Ok(output.into())
}

fn suffix(number: u32) -> &'static str {
    match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}

fn read_time(row: &Row) -> Result<NaiveDateTime> {
    let pattern = row.compiled(row.text(1), |pattern| {
        let mut letters = String::new();
        for piece in pieces(pattern)? {
            match piece {
                Piece::Text(character) => letters.push(character),
                Piece::Field {
                    letters: "",
                    spelling,
                    ..
                }
                | Piece::Field {
                    ordinal: Some(spelling),
                    ..
                } => {
                    return exec_err!("the field {spelling} cannot be read");
                }
                Piece::Field { letters: field, .. } => letters += field,
            }
        }
        strftime::compile(&letters.replace(".%3f", "%.f").replace(".%6f", "%.f"))
    })?;
    strftime::parse(row.text(0), &pattern, 0, 70).map_err(|cause| strftime::mismatch(row, cause))
}

/// The number, rounded to so many places.
fn fixed(row: &Row, places: usize) -> Result<String> {
    let number = row.value(0)?;
    if number.data_type().is_floating() {
        return Ok(format!(
            "{:.places$}",
            f64::try_from(number.cast_to(&DataType::Float64)?)?
        ));
    }
    let scale =
        i8::try_from(places).map_err(|_| exec_datafusion_err!("a pattern has too many places"))?;
    let rounded = number.cast_to(&DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale))?;
    Ok(array_value_to_string(&rounded.to_array()?, 0)?)
}

fn write_number(row: &Row) -> Result<ScalarValue> {
    let typed = row.text(1);
    let fill_mode = spelled(typed, "FM").map_or(0, str::len);
    let is_padded = fill_mode == 0;
    let pattern = typed[fill_mode..]
        .replace(['G', 'g'], ",")
        .replace(['D', 'd'], ".");
    let is_picture = |it: char| "90,.".contains(it);
    let after = pattern.trim_start_matches(|it| !is_picture(it));
    let before = &pattern[..pattern.len() - after.len()];
    let (picture, after) = after.split_at(after.find(|it| !is_picture(it)).unwrap_or(after.len()));
    let (whole, places) = picture.split_once('.').unwrap_or((picture, ""));
    let is_text =
        |text: &str| !text.contains(|it: char| it.is_alphanumeric() || "\".,".contains(it));
    if picture.is_empty() || !is_text(before) || !is_text(after) || places.contains(['.', ',']) {
        return exec_err!("'{typed}' is not a pattern of 9s, 0s, commas and a point");
    }

    let number = fixed(row, places.len())?;
    let is_negative = number.starts_with('-') && number.contains(|it| ('1'..='9').contains(&it));
    let number = number.trim_start_matches('-');
    let (digits, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = if digits == "0" && !places.is_empty() {
        ""
    } else {
        digits
    };
    let room = whole.matches(['9', '0']).count();
    if digits.len() > room || digits.contains(char::is_alphabetic) {
        return exec_err!("{number} does not fit the pattern '{typed}'");
    }

    // From the first `0` or digit on, every place is filled.
    let mut digits = std::iter::repeat_n(None, room - digits.len()).chain(digits.chars().map(Some));
    let mut shown = String::new();
    for place in whole.chars() {
        let is_started = !shown.is_empty();
        shown.extend(match place {
            ',' => is_started.then_some(','),
            _ => digits
                .next()
                .flatten()
                .or((is_started || place == '0').then_some('0')),
        });
    }
    let blanks = if is_padded {
        whole.len() - shown.len()
    } else {
        0
    };
    if picture.contains('.') {
        let forced = places.rfind('0').map_or(0, |index| index + 1);
        let kept = match is_padded {
            true => fraction.len(),
            false => fraction.trim_end_matches('0').len().max(forced),
        };
        if shown.is_empty() && kept == 0 {
            shown.push('0');
        }
        shown = shown + "." + &fraction[..kept];
    }
    let sign = match (is_negative, is_padded) {
        (true, _) => "-",
        (false, true) => " ",
        (false, false) => "",
    };
    Ok(format!("{before}{:blanks$}{sign}{shown}{after}", "").into())
}
