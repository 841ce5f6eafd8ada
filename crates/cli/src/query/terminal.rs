//! Lays a result out as a table for a person: no wider than the terminal, with nothing in it that
//! could drive one, and with no text that passes for a null.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches;
use console::{measure_text_width, truncate_str};

use crate::stdout::printable;

const NULL: &str = "NULL";
const ELLIPSIS: &str = "…";

/// What a column takes beside its text: a rule and two spaces. One more rule ends the row.
const MARGIN: usize = 3;

/// Columns are left out before any is cut to less than this.
const NARROWEST: usize = 12;

struct Column {
    name: String,
    cells: Vec<String>,
    /// The width at which nothing is cut.
    full: usize,
    /// The least width at which it is worth showing.
    least: usize,
}

/// The batches as one table, within `width` if there is one. A last line says what was cut.
pub(super) fn table(batches: &[RecordBatch], width: Option<usize>) -> Result<String> {
    let fields = batches
        .iter()
        .take(1)
        .flat_map(|batch| batch.schema_ref().fields().iter());
    let columns = fields
        .enumerate()
        .map(|(index, field)| Column::new(field, batches.iter().map(|batch| batch.column(index))))
        .collect::<Result<Vec<_>>>()?;
    let widths = match width {
        Some(width) => fit(&columns, width),
        None => columns.iter().map(|column| column.full).collect(),
    };
    let shown = || columns.iter().zip(&widths);
    let batch = RecordBatch::try_from_iter(shown().map(|(column, &width)| column.cut(width)))?;
    let table = pretty_format_batches(&[batch])?.to_string();

    let mut losses = Vec::new();
    if widths.len() < columns.len() {
        losses.push(format!(
            "{} of {} columns shown",
            widths.len(),
            columns.len()
        ));
    }
    if shown().any(|(column, &width)| width < column.full) {
        losses.push(format!("cells cut at {ELLIPSIS}"));
    }
    if losses.is_empty() {
        return Ok(table);
    }
    Ok(format!(
        "{table}\n({}; \\fit off or a pipe shows all)",
        losses.join(", ")
    ))
}

/// The widths of as many leading columns as there is room for, and of one at the least.
fn fit(columns: &[Column], width: usize) -> Vec<usize> {
    let mut spare = width.saturating_sub(1);
    let mut widths = Vec::new();
    for column in columns {
        let Some(rest) = spare.checked_sub(column.least + MARGIN) else {
            break;
        };
        widths.push(column.least);
        spare = rest;
    }
    if widths.is_empty() {
        return vec![spare.saturating_sub(MARGIN).max(1)];
    }
    for _ in 0..spare {
        let cut = (0..widths.len()).filter(|&index| widths[index] < columns[index].full);
        let Some(narrowest) = cut.min_by_key(|&index| widths[index]) else {
            break;
        };
        widths[narrowest] += 1;
    }
    widths
}

impl Column {
    fn new<'a>(field: &Field, arrays: impl Iterator<Item = &'a ArrayRef>) -> Result<Self> {
        let kind = field.data_type();
        let is_text = matches!(kind, DataType::Utf8 | DataType::LargeUtf8);
        let options = FormatOptions::new().with_null(NULL);
        let mut cells = Vec::new();
        for array in arrays {
            let formatter = ArrayFormatter::try_new(array, &options)?;
            for row in 0..array.len() {
                let mut cell = formatter.value(row).try_to_string()?;
                if is_text && array.is_valid(row) && is_ambiguous(&cell) {
                    cell = format!("'{}'", cell.replace('\'', "''"));
                }
                cells.push(inert(&cell));
            }
        }
        let name = inert(field.name());
        let widest = cells.iter().map(|cell| width_of(cell)).max().unwrap_or(0);
        let full = widest.max(width_of(&name)).max(1);
        let mut least = full.min(NARROWEST);
        // A part of a number or of a time would mislead.
        if kind.is_numeric() || kind.is_temporal() {
            least = least.max(widest);
        }
        Ok(Self {
            name,
            cells,
            full,
            least,
        })
    }

    fn cut(&self, width: usize) -> (String, ArrayRef) {
        let cells = self.cells.iter().map(|cell| cut_lines(cell, width));
        (
            cut_lines(&self.name, width),
            Arc::new(StringArray::from_iter_values(cells)),
        )
    }
}

/// Whether bare text would pass for a null, for a cell's padding, or for text in quotes.
fn is_ambiguous(text: &str) -> bool {
    text.is_empty() || text == NULL || text.starts_with([' ', '\'']) || text.ends_with(' ')
}

/// Spells out control characters, and those that would reorder or break the rest of a row. A line
/// break stays, and makes its row taller.
fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for character in printable(text).chars() {
        match character {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                inert.extend(character.escape_unicode());
            }
            _ => inert.push(character),
        }
    }
    inert
}

fn width_of(text: &str) -> usize {
    text.lines().map(measure_text_width).max().unwrap_or(0)
}

fn cut_lines(text: &str, width: usize) -> String {
    let lines = text
        .split('\n')
        .map(|line| truncate_str(line, width, ELLIPSIS));
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    fn text(cells: &[&str]) -> ArrayRef {
        Arc::new(StringArray::from(cells.to_vec()))
    }

    fn lines(columns: &[(&str, ArrayRef)], width: Option<usize>) -> Vec<String> {
        let batch = RecordBatch::try_from_iter(columns.iter().cloned()).unwrap();
        let table = table(&[batch], width).unwrap();
        table.lines().map(str::to_owned).collect()
    }

    #[test]
    fn the_widest_cells_are_cut_only_when_the_table_does_not_fit() {
        let columns = [
            ("id", text(&["1"])),
            ("note", text(&["abcdefghijklmnopqrst"])),
        ];
        let whole = lines(&columns, Some(29));
        assert_eq!(whole[3], "| 1  | abcdefghijklmnopqrst |");
        assert_eq!(whole.len(), 5);
        assert_eq!(whole, lines(&columns, None));

        let cut = lines(&columns, Some(28));
        assert_eq!(cut[3], "| 1  | abcdefghijklmnopqr… |");
        assert_eq!(cut[5], "(cells cut at …; \\fit off or a pipe shows all)");
    }

    #[test]
    fn a_column_is_left_out_before_a_number_is_cut() {
        let number: ArrayRef = Arc::new(Int64Array::from(vec![i64::MAX]));
        let shown = lines(&[("a", number.clone()), ("b", number)], Some(44));
        assert_eq!(shown[3], "| 9223372036854775807 |");
        assert_eq!(
            shown[5],
            "(1 of 2 columns shown; \\fit off or a pipe shows all)"
        );
    }

    #[test]
    fn no_row_is_wider_than_the_terminal() {
        let columns = [
            (
                "a_name_that_is_long",
                text(&["日本語のとても長い文章です", "x"]),
            ),
            ("b", text(&["two\nlines, of which one is long", ""])),
            ("c", text(&["1", "2"])),
        ];
        for width in 5..80 {
            let shown = lines(&columns, Some(width));
            let rows = shown.iter().filter(|line| !line.starts_with('('));
            let widest = rows.map(|row| measure_text_width(row)).max().unwrap();
            assert!(widest <= width, "{width}: {shown:#?}");
        }
    }

    #[test]
    fn a_null_differs_from_every_text() {
        let cells = vec![
            None,
            Some(""),
            Some("NULL"),
            Some("''"),
            Some(" "),
            Some("O'B"),
        ];
        let column: ArrayRef = Arc::new(StringArray::from(cells));
        let expected = ["NULL", "''", "'NULL'", "''''''", "' '", "O'B"];
        assert_eq!(
            lines(&[("t", column)], None)[3..9],
            expected.map(|cell| format!("| {cell:<6} |"))
        );
    }

    #[test]
    fn control_characters_are_spelled_out() {
        let shown = lines(&[("\x07", text(&["\x1b[2J\r\t\u{9b}\u{202e}"]))], None);
        assert!(shown[1].starts_with(r"| \u{7} "));
        assert_eq!(shown[3], r"| \u{1b}[2J\r\t\u{9b}\u{202e} |");
    }

    #[test]
    fn a_result_without_rows_has_its_header() {
        assert_eq!(lines(&[("name", text(&[]))], Some(80))[1], "| name |");
    }
}
