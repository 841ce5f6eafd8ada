//! UUIDs, which Parquet stores as 16 bytes.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, exec_err};
use uuid::Uuid;

use super::form::Form;
use super::row::text;

pub(super) const FORMS: &[Form] = &[
    Form::new("$uuid(text TEXT) UUID", "The cast.", |row| {
        match parse(row.text(0)) {
            ScalarValue::Null => exec_err!("'{}' is not a UUID", row.text(0)),
            uuid => Ok(uuid),
        }
    }),
    Form::new("$try_uuid(text TEXT) UUID", "`TRY_CAST`.", |row| {
        Ok(parse(row.text(0)))
    }),
    Form::new("$uuid|$try_uuid(id UUID) UUID", "Either cast.", |row| {
        row.value(0)
    }),
    Form::new("$uuid_text(id UUID) TEXT", "The cast to text.", |row| {
        Ok(text(
            Uuid::from_slice(row.bytes(0)).ok().map(|it| it.to_string()),
        ))
    }),
];

pub(crate) fn is_uuid(kind: &DataType) -> bool {
    *kind == DataType::FixedSizeBinary(16)
}

fn parse(text: &str) -> ScalarValue {
    let value = |id: Uuid| ScalarValue::FixedSizeBinary(16, Some(id.as_bytes().to_vec()));
    Uuid::try_parse(text).map_or(ScalarValue::Null, value)
}
