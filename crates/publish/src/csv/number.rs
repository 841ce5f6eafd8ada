//! Numbers as people write them, kept as digits so that nothing is rounded.

use super::DecimalMark;

const CURRENCIES: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

#[derive(Debug, Clone, Copy)]
pub(super) struct Number<'a> {
    negative: bool,
    /// It may hold the marks that group thousands.
    whole: &'a str,
    pub(super) fraction: &'a str,
    /// With its `e`.
    pub(super) exponent: &'a str,
    /// It starts with a zero or a plus that its value would lose, as in 007 and +4930123456.
    pub(super) is_identifier: bool,
    /// It could be a product's code as well as a number with an exponent, as 12E3 could.
    pub(super) is_like_code: bool,
    /// It has a currency's sign, or an accountant's minus.
    pub(super) is_decorated: bool,
}

pub(super) fn parse(text: &str, mark: DecimalMark) -> Option<Number<'_>> {
    if text.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return None;
    }
    let (text, bracketed) = match text
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'))
    {
        Some(inner) => (inner, true),
        None => text
            .strip_suffix('-')
            .map_or((text, false), |rest| (rest, true)),
    };
    let (unsigned, outer_sign) = sign(text);
    let bare = unsigned
        .strip_prefix(CURRENCIES)
        .or_else(|| unsigned.strip_suffix(CURRENCIES))
        .map(str::trim);
    let (digits, inner_sign) = bare.map_or((unsigned, None), sign);
    if usize::from(bracketed)
        + usize::from(outer_sign.is_some())
        + usize::from(inner_sign.is_some())
        > 1
    {
        return None;
    }
    let (mantissa, exponent) = digits.split_at(
        digits
            .bytes()
            .position(|byte| byte | 0x20 == b'e')
            .unwrap_or(digits.len()),
    );
    let (point, group) = if mark == DecimalMark::Point {
        ('.', ',')
    } else {
        (',', '.')
    };
    let (whole, fraction) = mantissa
        .split_once(point)
        .map_or((mantissa, None), |(a, b)| (a, Some(b)));
    let valid =
        (is_digits(whole) || whole.is_empty() && fraction.is_some() || is_grouped(whole, group))
            && fraction.is_none_or(is_digits)
            && (exponent.is_empty()
                || is_digits(
                    exponent[1..]
                        .strip_prefix(['+', '-'])
                        .unwrap_or(&exponent[1..]),
                ));
    let written = outer_sign.or(inner_sign);
    valid.then(|| Number {
        negative: bracketed || written == Some('-'),
        whole,
        fraction: fraction.unwrap_or_default(),
        exponent,
        is_identifier: whole.len() > 1 && whole.starts_with('0')
            || fraction.is_none() && written == Some('+') && whole.len() > 6,
        is_like_code: fraction.is_none() && exponent.get(1..).is_some_and(is_digits),
        is_decorated: bracketed || bare.is_some(),
    })
}

/// Not a number, or an infinity.
pub(super) fn is_special(text: &str) -> bool {
    ["nan", "inf", "infinity"]
        .iter()
        .any(|word| sign(text).0.eq_ignore_ascii_case(word))
}

impl Number<'_> {
    pub(super) fn whole_digits(&self) -> usize {
        self.whole.bytes().filter(u8::is_ascii_digit).count()
    }

    /// As a program writes it, with no zeros at the end of its fraction.
    pub(super) fn write(&self, text: &mut String) {
        if self.negative {
            text.push('-');
        }
        text.extend(self.whole.chars().filter(char::is_ascii_digit));
        if self.whole.is_empty() {
            text.push('0');
        }
        let fraction = self.fraction.trim_end_matches('0');
        if !fraction.is_empty() {
            text.push('.');
            text.push_str(fraction);
        }
        text.push_str(self.exponent);
    }

    /// The same value with no exponent, if it has one that is small enough for an amount, as in
    /// 1.2345E+03.
    pub(super) fn without_exponent(&self) -> Option<String> {
        let shift = self
            .exponent
            .get(1..)?
            .parse::<isize>()
            .ok()
            .filter(|shift| shift.abs() <= 15)?;
        let zeros = "0".repeat(shift.unsigned_abs());
        let whole: String = self.whole.chars().filter(char::is_ascii_digit).collect();
        let digits = format!("{zeros}{whole}{}{zeros}", self.fraction);
        let (whole, fraction) =
            digits.split_at((zeros.len() + whole.len()).checked_add_signed(shift)?);
        Some(
            Number {
                whole: whole.trim_start_matches('0'),
                fraction,
                exponent: "",
                ..*self
            }
            .plain(),
        )
    }

    pub(super) fn plain(&self) -> String {
        let mut text = String::new();
        self.write(&mut text);
        text
    }

    pub(super) fn fits_bigint(&self) -> bool {
        self.whole_digits() < 19 || self.plain().parse::<i64>().is_ok()
    }

    /// Whether a double gives these digits back. One with an exponent is taken to have come from a
    /// double.
    pub(super) fn fits_double(&self) -> bool {
        !self.exponent.is_empty() || self.whole_digits() + self.fraction.len() <= 15 || {
            let plain = self.plain();
            // A program prints the fewest digits that give a double back, or a fixed number of
            // places.
            let places = self.fraction.len();
            let is_printed = |double: f64| {
                let fixed = format!("{double:.places$}");
                double.to_string() == plain
                    || places > 0 && fixed.trim_end_matches('0').trim_end_matches('.') == plain
            };
            plain.parse().is_ok_and(is_printed)
        }
    }
}

fn sign(text: &str) -> (&str, Option<char>) {
    match (text.strip_prefix(['-', '\u{2212}']), text.strip_prefix('+')) {
        (Some(rest), _) => (rest, Some('-')),
        (_, Some(rest)) => (rest, Some('+')),
        _ => (text, None),
    }
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Thousands in threes, or in India's twos and a three, with one mark throughout.
fn is_grouped(whole: &str, group: char) -> bool {
    let Some(mark) = whole.chars().find(|mark| !mark.is_ascii_digit()) else {
        return false;
    };
    if mark != group && !matches!(mark, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '\u{2019}')
        || whole.starts_with('0')
    {
        return false;
    }
    let sizes: Option<Vec<_>> = whole
        .split(mark)
        .map(|part| is_digits(part).then_some(part.len()))
        .collect();
    match sizes.as_deref() {
        Some([1..=3, middle @ .., 3]) => {
            middle.iter().all(|size| *size == 3)
                || mark == ',' && middle.iter().all(|size| *size == 2)
        }
        _ => false,
    }
}
