//! The regular expression that a pattern of `SIMILAR TO` stands for.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use super::internal::{Internal, arrays, first_type};

/// Takes the pattern and its escape character.
pub(crate) static SIMILAR_PATTERN: Internal =
    Internal::new("$similar_pattern", first_type, run).strict();

fn run(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let [patterns, escapes] = arrays(&call)?;
    let patterns = cast(&patterns, &DataType::Utf8)?;
    let rows = patterns
        .as_string::<i32>()
        .iter()
        .zip(escapes.as_string::<i32>());
    let translated = rows.map(|(pattern, escape)| {
        let escape = escape.and_then(|escape| escape.chars().next());
        pattern
            .map(|pattern| translate(pattern, escape))
            .transpose()
    });
    let translated = Arc::new(translated.collect::<Result<StringArray>>()?);
    Ok(ColumnarValue::Array(cast(
        &*translated,
        call.return_type(),
    )?))
}

fn translate(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut regex = "(?s)^(?:".to_owned();
    let mut brackets = 0_usize;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                let missing = || {
                    exec_datafusion_err!("a pattern of SIMILAR TO ends with its escape character")
                };
                match characters.next().ok_or_else(missing)? {
                    // As in PostgreSQL, `\d` and its like are classes.
                    letter if letter.is_ascii_alphabetic() => regex.extend(['\\', letter]),
                    other => regex += &format!("\\x{{{:x}}}", u32::from(other)),
                }
            }
            '\\' => regex += "\\\\",
            '%' if brackets == 0 => regex += ".*",
            '_' if brackets == 0 => regex.push('.'),
            '.' | '^' | '$' if brackets == 0 => regex.extend(['\\', character]),
            _ => {
                brackets += usize::from(character == '[');
                brackets = brackets.saturating_sub(usize::from(character == ']'));
                regex.push(character);
            }
        }
    }
    Ok(regex + ")$")
}
