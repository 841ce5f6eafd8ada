//! What several rewrites ask of a type.

use datafusion::arrow::datatypes::DataType;

/// The fewest places of a decimal quotient.
pub(crate) const QUOTIENT_PLACES: i8 = 16;

/// A decimal's precision and scale.
pub(crate) fn digits(kind: &DataType) -> Option<(u8, i8)> {
    match *kind {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}

/// The places after the point of a decimal or an integer.
pub(crate) fn scale(kind: &DataType) -> Option<i8> {
    digits(kind)
        .map(|(_, scale)| scale)
        .or(kind.is_integer().then_some(0))
}

/// Whether text is a date or a timestamp in a year that nanoseconds do not wholly reach.
pub(crate) fn is_beyond_nanoseconds(text: &str) -> bool {
    let year = text
        .trim_start()
        .split_once('-')
        .filter(|(year, _)| year.len() == 4);
    year.and_then(|(year, _)| year.parse().ok())
        .is_some_and(|year: u16| !(1678..=2261).contains(&year))
}
