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

/// The zone of `TIMESTAMPTZ` in a session that has set none.
pub(crate) const UTC: &str = "+00:00";

/// Arrow's names for types, and SQL's.
pub(crate) const SQL_NAMES: [(&str, &str); 22] = [
    ("Binary", "BYTEA"),
    ("BinaryView", "BYTEA"),
    ("Boolean", "BOOLEAN"),
    ("Date32", "DATE"),
    ("Date64", "DATE"),
    ("Duration", "INTERVAL"),
    ("Float32", "REAL"),
    ("Float64", "DOUBLE"),
    ("Int8", "TINYINT"),
    ("Int16", "SMALLINT"),
    ("Int32", "INTEGER"),
    ("Int64", "BIGINT"),
    ("Interval", "INTERVAL"),
    ("LargeUtf8", "JSON"),
    ("Time64", "TIME"),
    ("Timestamp", "TIMESTAMP"),
    ("UInt8", "UTINYINT"),
    ("UInt16", "USMALLINT"),
    ("UInt32", "UINTEGER"),
    ("UInt64", "UBIGINT"),
    ("Utf8", "TEXT"),
    ("Utf8View", "TEXT"),
];

/// What SQL calls a type.
pub(crate) fn sql_name(kind: &DataType) -> String {
    match (kind, digits(kind)) {
        (_, Some((precision, scale))) => format!("DECIMAL({precision},{scale})"),
        (DataType::Timestamp(_, Some(_)), _) => "TIMESTAMPTZ".into(),
        (DataType::FixedSizeBinary(16), _) => "UUID".into(),
        (DataType::List(item), _) => sql_name(item.data_type()) + "[]",
        (DataType::Dictionary(_, values), _) => sql_name(values),
        _ => {
            let arrow = kind.to_string();
            let name = arrow.split('(').next().unwrap_or_default();
            let known = SQL_NAMES.iter().find(|(it, _)| *it == name);
            known.map_or_else(|| name.to_uppercase(), |(_, sql)| (*sql).into())
        }
    }
}
