//! Dates, and dates with times, as people write them.

use chrono::format::{Fixed, Item, Numeric, StrftimeItems};
use chrono::{Datelike, Month, NaiveDate, NaiveTime};

use super::number::is_digits;

/// What 01/02/2024 means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    DayFirst,
    MonthFirst,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    /// By [`Order`]. They are equal where the spelling leaves no doubt.
    dates: [Option<NaiveDate>; 2],
    /// The year has two digits, so the dates are only a sign that it is a date.
    pub(super) short_year: bool,
    pub(super) clock: Option<Clock>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Clock {
    pub(super) time: NaiveTime,
    /// Minutes ahead of UTC.
    pub(super) offset: Option<i32>,
}

impl Moment {
    pub(super) fn date(&self, order: Order) -> Option<NaiveDate> {
        self.dates[order as usize]
    }
}

/// Refuses a strftime pattern that would match a time or a zone, and then drop it.
pub(super) fn check_format(format: &str) -> Result<(), &'static str> {
    let number = |wanted| {
        StrftimeItems::new(format).any(|item| matches!(item, Item::Numeric(n, _) if n == wanted))
    };
    let word = |wanted| {
        StrftimeItems::new(format).any(|item| matches!(item, Item::Fixed(w) if w == wanted))
    };
    let hour = number(Numeric::Hour)
        || number(Numeric::Hour12) && (word(Fixed::LowerAmPm) || word(Fixed::UpperAmPm));
    let time = [
        Numeric::Hour,
        Numeric::Hour12,
        Numeric::Minute,
        Numeric::Second,
    ]
    .into_iter()
    .any(number);
    match () {
        () if time && !(hour && number(Numeric::Minute)) => {
            Err("a time is %H:%M or %I:%M %p, and a month is %m")
        }
        () if word(Fixed::TimezoneName) => {
            Err("a zone's name does not give its offset: use %z, or write the name out")
        }
        () => Ok(()),
    }
}

/// With a strftime `format`, the only other spellings are those that leave no doubt.
pub(super) fn parse(text: &str, format: Option<&str>) -> Option<Moment> {
    let Some(format) = format else {
        return parse_any(text);
    };
    // `%Y` would take 24 for the year 24.
    let given = NaiveDate::parse_and_remainder(text, format)
        .ok()
        .filter(|(date, _)| date.year() >= 100);
    let given = given.and_then(|(date, rest)| {
        let clock = match NaiveTime::parse_from_str(text, format) {
            Ok(time) => {
                let zoned = chrono::DateTime::parse_from_str(text, format).ok();
                Some(Clock {
                    time,
                    offset: zoned.map(|zoned| zoned.offset().local_minus_utc() / 60),
                })
            }
            Err(_) => clock_after(rest)?,
        };
        Some(Moment {
            dates: [Some(date); 2],
            short_year: false,
            clock,
        })
    });
    given.or_else(|| {
        parse_any(text).filter(|moment| !moment.short_year && moment.dates[0] == moment.dates[1])
    })
}

fn parse_any(text: &str) -> Option<Moment> {
    if !(6..=48).contains(&text.len()) {
        return None;
    }
    let (a, rest) = word(text)?;
    let (first_gap, rest) = gap(rest)?;
    let (b, rest) = word(rest)?;
    let (second_gap, rest) = gap(rest)?;
    let (c, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    let day = |year: &str, month: u32, day: &str| {
        let year = year
            .parse::<i32>()
            .ok()
            .filter(|_| matches!(year.len(), 2 | 4))?
            + if year.len() == 2 { 2000 } else { 0 };
        NaiveDate::from_ymd_opt(year, month, small(day)?)
    };
    let month = |name: &str| {
        name.parse::<Month>()
            .ok()
            .map(|month| month.number_from_month())
    };
    let dates = match (is_digits(a), is_digits(b), first_gap) {
        (true, false, _) if a.len() == 4 => [day(a, month(b)?, c); 2],
        (true, false, _) => [day(c, month(b)?, a); 2],
        (false, true, _) => [day(c, month(a)?, b); 2],
        (true, true, "-" | "/" | ".") if first_gap != second_gap => return None,
        (true, true, "-" | "/" | ".") if a.len() == 4 => [day(a, small(b)?, c); 2],
        // As in the version number 1.2.10.
        (true, true, "-" | ".") if c.len() == 2 && a.len() + b.len() < 4 => return None,
        (true, true, "-" | "/" | ".") => [day(c, small(b)?, a), day(c, small(a)?, b)],
        _ => return None,
    };

    let short_year = a.len() != 4 && c.len() == 2 || !is_digits(a) && c.len() == 2;
    dates.iter().any(Option::is_some).then_some(Moment {
        dates,
        short_year,
        clock: clock_after(rest)?,
    })
}

/// The outer `None` is for text that is not a time.
fn clock_after(rest: &str) -> Option<Option<Clock>> {
    if rest.is_empty() {
        return Some(None);
    }
    clock(rest.strip_prefix(['T', ' ', ','])?.trim_start()).map(Some)
}

/// Reads hours and minutes, then perhaps seconds and their fraction, AM or PM, and an offset.
pub(super) fn clock(text: &str) -> Option<Clock> {
    let (digits, rest) = text.split_at(
        text.bytes()
            .take_while(|byte| matches!(byte, b'0'..=b':' | b'.' | b','))
            .count(),
    );
    let (whole, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, "0"));
    let mut parts = whole.split(':').map(small);
    let mut hour = parts.next()??;
    let minute = parts.next()??;
    let second = parts.next().unwrap_or(Some(0))?;
    if parts.next().is_some()
        || !is_digits(fraction)
        || fraction.len() > 9
        || whole.len() < 7 && whole != digits
    {
        return None;
    }
    let mut rest = rest.trim_start();
    if let Some(half) = ["am", "pm"].iter().position(|half| {
        rest.get(..2)
            .is_some_and(|start| start.eq_ignore_ascii_case(half))
    }) {
        hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * half as u32;
        rest = rest[2..].trim_start();
    }
    let offset = match rest {
        "" => None,
        "Z" | "z" | "UTC" | "GMT" => Some(0),
        _ => {
            let size = rest.strip_prefix(['+', '-'])?;
            let (hours, minutes) = size.split_once(':').or_else(|| size.split_at_checked(2))?;
            let minutes = if minutes.is_empty() {
                0
            } else {
                small(minutes).filter(|minutes| *minutes < 60)?
            };
            let size = (60 * small(hours).filter(|hours| *hours < 24)? + minutes) as i32;
            Some(if rest.starts_with('-') { -size } else { size })
        }
    };
    let nanoseconds = fraction.parse::<u32>().ok()? * 10_u32.pow(9 - fraction.len() as u32);
    Some(Clock {
        time: NaiveTime::from_hms_nano_opt(hour, minute, second, nanoseconds)?,
        offset,
    })
}

fn word(text: &str) -> Option<(&str, &str)> {
    Some(text.split_at(text.bytes().take_while(u8::is_ascii_alphanumeric).count()))
        .filter(|(word, _)| !word.is_empty())
}

fn gap(text: &str) -> Option<(&str, &str)> {
    let length = text
        .bytes()
        .take_while(|byte| b"-/., ".contains(byte))
        .count();
    matches!(length, 1 | 2).then(|| text.split_at(length))
}

/// One or two digits.
fn small(text: &str) -> Option<u32> {
    text.parse()
        .ok()
        .filter(|_| text.len() <= 2 && is_digits(text))
}
