//! JSON, which is text. Only the levels on a path are taken apart, so depth costs no stack.

use std::fmt;
use std::sync::LazyLock;

use datafusion::arrow::array::AsArray;
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err};
use datafusion::error::Result;
use regex::Regex;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::form::Form;
use super::row::{Row, count, json, text, texts};

/// Each step reads all that is below it.
const MAX_STEPS: usize = 64;

pub(super) const FORMS: &[Form] = &[
    Form::new(
        "json_extract(json JSON, path TEXT) JSON",
        "Also `json -> path`. The path is a key, a pointer such as `/a/0`, or like `$.a[0]`.",
        as_json,
    ),
    Form::new(
        "json_extract(json JSON, index BIGINT) JSON",
        "An array's item, from 0. A negative index counts from the end.",
        as_json,
    ),
    Form::new(
        "json_extract_string(json JSON, path TEXT) TEXT",
        "Also `json ->> path`. A string loses its quotes, and JSON's null is null.",
        |row| as_text(find(row)?),
    ),
    Form::new(
        "json_extract_string(json JSON, index BIGINT) TEXT",
        "The same of an array's item.",
        |row| as_text(find(row)?),
    ),
    Form::new(
        "json_extract_path|jsonb_extract_path(json JSON, key TEXT...) JSON",
        "Follows several keys or indexes.",
        |row| Ok(json(by_keys(row)?.map(compact))),
    ),
    Form::new(
        "json_extract_path_text|jsonb_extract_path_text(json JSON, key TEXT...) TEXT",
        "The same, as text.",
        |row| as_text(by_keys(row)?),
    ),
    Form::new("$json_at(json JSON, keys TEXT[]) JSON", "`#>`.", |row| {
        Ok(json(by_list(row)?.map(compact)))
    }),
    Form::new(
        "$json_text_at(json JSON, keys TEXT[]) TEXT",
        "`#>>`.",
        |row| as_text(by_list(row)?),
    ),
    Form::new(
        "json_exists(json JSON, path TEXT) BOOLEAN",
        "Whether the path leads anywhere.",
        |row| Ok(find(row)?.is_some().into()),
    ),
    Form::new(
        "json_array_length|jsonb_array_length(json JSON, path TEXT?) BIGINT",
        "An array's items, or 0 for another value.",
        |row| Ok(find(row)?.map_or(ScalarValue::Null, |it| count(items(it).len()))),
    ),
    Form::new(
        "json_keys(json JSON, path TEXT?) TEXT[]",
        "An object's keys, in its order.",
        |row| {
            let keys = |it| texts(members(it).into_iter().map(|(key, _)| Some(key)));
            Ok(find(row)?.map_or(ScalarValue::Null, keys))
        },
    ),
    Form::new(
        "json_typeof|jsonb_typeof(json JSON) TEXT",
        "`object`, `array`, `string`, `number`, `boolean` or `null`.",
        |row| {
            Ok(ScalarValue::from(
                match parse(row.text(0))?.get().bytes().next() {
                    Some(b'{') => "object",
                    Some(b'[') => "array",
                    Some(b'"') => "string",
                    Some(b't' | b'f') => "boolean",
                    Some(b'n') => "null",
                    _ => "number",
                },
            ))
        },
    ),
    Form::new(
        "json_valid(text TEXT) BOOLEAN",
        "Whether it is JSON.",
        |row| Ok(parse(row.text(0)).is_ok().into()),
    ),
    Form::new("json(text TEXT) JSON", "Without its spaces.", as_json),
    Form::new("$json(text TEXT) JSON", "The cast.", |row| {
        parse(row.text(0)).map(|_| json(Some(row.text(0))))
    }),
    Form::new("$try_json(text TEXT) JSON", "`TRY_CAST`.", |row| {
        Ok(json(parse(row.text(0)).ok().map(|_| row.text(0))))
    }),
];

enum Step {
    Key(String),
    Index(i64),
    /// A key of an object, or an index of an array.
    Either(String),
}

/// An object's members, in order.
#[derive(Default)]
struct Members<'a>(Vec<(String, &'a RawValue)>);

pub(super) fn parse(text: &str) -> Result<&RawValue> {
    serde_json::from_str(text).map_err(|error| exec_datafusion_err!("a value is not JSON: {error}"))
}

fn as_json(row: &Row) -> Result<ScalarValue> {
    Ok(json(find(row)?.map(compact)))
}

fn as_text(value: Option<&RawValue>) -> Result<ScalarValue> {
    match value {
        Some(value) if value.get().starts_with('"') => serde_json::from_str::<String>(value.get())
            .map(Into::into)
            .map_err(|error| exec_datafusion_err!("a JSON string is not text: {error}")),
        _ => Ok(text(value.filter(|it| it.get() != "null").map(compact))),
    }
}

pub(super) fn compact(value: &RawValue) -> String {
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_kept = |&character: &char| {
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_in_string || !character.is_ascii_whitespace()
    };
    value.get().chars().filter(is_kept).collect()
}

/// What the second argument leads to, or the whole if there is none.
fn find(row: &Row) -> Result<Option<&RawValue>> {
    match row.count() {
        1 => follow(row, &[]),
        _ if row.data_type(1).is_integer() => follow(row, &[Step::Index(row.integer(1))]),
        _ => follow(row, &row.compiled(row.text(1), steps)?),
    }
}

fn by_keys(row: &Row) -> Result<Option<&RawValue>> {
    let keys = (1..row.count()).map(|at| Step::Either(row.text(at).to_owned()));
    follow(row, &keys.collect::<Vec<_>>())
}

fn by_list(row: &Row) -> Result<Option<&RawValue>> {
    let keys = row.list(1);
    let keys = keys.as_string::<i32>().iter();
    let steps: Option<Vec<_>> = keys.map(|key| Some(Step::Either(key?.into()))).collect();
    steps.map_or(Ok(None), |steps| follow(row, &steps))
}

fn steps(path: &str) -> Result<Vec<Step>> {
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        let step = r#"\A(?:\."(?<quoted>[^"\\]*)"|\.(?<key>[^.\["*]+)|\[#?(?<back>-[0-9]+)\]|\[(?<index>[0-9]+)\])"#;
        Regex::new(step).expect("a valid pattern")
    });
    if let Some(pointer) = path.strip_prefix('/') {
        let step = |key: &str| Step::Either(key.replace("~1", "/").replace("~0", "~"));
        return Ok(pointer.split('/').map(step).collect());
    }
    let is_path = path == "$" || path.starts_with("$.") || path.starts_with("$[");
    if !is_path {
        return Ok(vec![Step::Key(path.to_owned())]);
    }
    let mut rest = &path[1..];
    let mut steps = Vec::new();
    while let Some(found) = STEP.captures(rest) {
        let part = |one, other| found.name(one).or(found.name(other)).map(|it| it.as_str());
        steps.push(match (part("quoted", "key"), part("back", "index")) {
            (Some(key), _) => Step::Key(key.to_owned()),
            (_, index) => Step::Index(index.and_then(|it| it.parse().ok()).unwrap_or(i64::MAX)),
        });
        rest = &rest[found[0].len()..];
    }
    match rest {
        "" => Ok(steps),
        _ => exec_err!("a JSON path has only keys and indexes, and not {rest}"),
    }
}

fn follow<'a>(row: &'a Row, steps: &[Step]) -> Result<Option<&'a RawValue>> {
    if steps.len() > MAX_STEPS {
        return exec_err!("a JSON path may have {MAX_STEPS} steps");
    }
    let step = |value: &'a RawValue, step: &Step| match step {
        Step::Index(index) => item(value, *index),
        Step::Either(index) if value.get().starts_with('[') => item(value, index.parse().ok()?),
        Step::Key(key) | Step::Either(key) => {
            let mut members = members(value).into_iter();
            members.rfind(|(name, _)| name == key).map(|(_, it)| it)
        }
    };
    Ok(steps.iter().try_fold(parse(row.text(0))?, step))
}

fn item(array: &RawValue, index: i64) -> Option<&RawValue> {
    let items = items(array);
    let start = if index < 0 { items.len() as i64 } else { 0 };
    items.get(usize::try_from(start + index).ok()?).copied()
}

/// None, for another value than an array.
fn items(array: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(array.get()).unwrap_or_default()
}

/// None, for another value than an object.
fn members(object: &RawValue) -> Vec<(String, &RawValue)> {
    let members: Members = serde_json::from_str(object.get()).unwrap_or_default();
    members.0
}

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(object: D) -> Result<Self, D::Error> {
        object.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut object: M) -> Result<Self, M::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
