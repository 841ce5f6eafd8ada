//! JSON from SQL's values.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::form::Form;
use super::json::{compact, parse};
use super::row::{Row, json};

pub(super) const FORMS: &[Form] = &[
    Form::new(
        "to_json|to_jsonb(value ANY) JSON",
        "Text becomes a string, and so does a stored column of JSON until it is cast.",
        |row| {
            Ok(json(
                (!row.is_null(0)).then(|| encoded(row, 0)).transpose()?,
            ))
        },
    ),
    Form::new(
        "json_array|json_build_array|jsonb_build_array(value ANY...) JSON",
        "An array of the values.",
        |row| {
            let items = (0..row.count()).map(|at| encoded(row, at));
            Ok(json(Some(format!(
                "[{}]",
                items.collect::<Result<Vec<_>>>()?.join(",")
            ))))
        },
    ),
    Form::new(
        "json_object|json_build_object|jsonb_build_object(key_and_value ANY...) JSON",
        "An object of each key and the value after it.",
        object,
    ),
];

fn object(row: &Row) -> Result<ScalarValue> {
    let mut members = Vec::new();
    for at in (0..row.count()).step_by(2) {
        if row.is_null(at) || at + 1 == row.count() {
            return exec_err!("each key of a JSON object needs a value, and cannot be null");
        }
        let key = serde_json::Value::String(row.shown(at)?);
        members.push(format!("{key}:{}", encoded(row, at + 1)?));
    }
    Ok(json(Some(format!("{{{}}}", members.join(",")))))
}

fn encoded(row: &Row, position: usize) -> Result<String> {
    let value = row.value(position)?;
    if value.is_null() {
        return Ok("null".into());
    }
    if let (DataType::LargeUtf8, Some(Some(text))) = (value.data_type(), value.try_as_str()) {
        return parse(text).map(compact);
    }
    let field = Arc::new(Field::new("", value.data_type(), true));
    let array = value.to_array()?;
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut bytes = Vec::new();
    make_encoder(&field, &array, &options)?.encode(0, &mut bytes);
    String::from_utf8(bytes).map_err(|error| exec_datafusion_err!("{error}"))
}
