//! What the commands for an owner's tables and keys share: the folder, a progress bar, and plain
//! tables of text.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use arrow::datatypes::Schema;
use enclave_query_dataset::Name;
use enclave_query_owner::{Owner, Version};
use enclave_query_publish::{Progress, Publisher, type_name};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::stdout::Stdout;
use enclave_query_folder::Folder;

/// Progress on stderr, where that is a terminal, and notices in any case. It is wiped when dropped.
pub(crate) struct Bar(ProgressBar);

pub(crate) fn owner(directory: &Path) -> Result<Owner> {
    let folder = Folder::open(directory)?;
    Ok(Owner::with_config(folder.root(), folder.owner()?.clone())?)
}

pub(crate) fn publisher(directory: &Path) -> Result<Publisher> {
    Ok(Publisher::new(owner(directory)?)?)
}

/// Prints rows in aligned columns. Names come from files, so their control characters are escaped.
pub(crate) fn print_rows<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows: Vec<_> = rows
        .into_iter()
        .map(|row| row.map(|cell| printable(&cell)))
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count().min(200))
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    for row in &rows {
        let line: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        writeln!(Stdout, "{}", line.trim_end())?;
    }
    Ok(())
}

pub(crate) fn print_schema(schema: &Schema) -> Result<()> {
    let columns = schema
        .fields()
        .iter()
        .map(|field| [field.name().clone(), type_name(field.data_type())]);
    print_rows(
        [["column", "type"].map(String::from)]
            .into_iter()
            .chain(columns),
    )
}

/// The last line of a command that may have made a version.
pub(crate) fn print_version(table: &Name, version: Option<&Version>) -> Result<()> {
    let Some(Version {
        version,
        rows,
        files,
        bytes,
        ..
    }) = version
    else {
        return Ok(writeln!(Stdout, "{table} is unchanged")?);
    };
    let rows = counted(*rows, "row");
    let files = counted(*files as u64, "file");
    Ok(writeln!(
        Stdout,
        "{table} is now version {version}: {rows} in {files}, {}",
        HumanBytes(*bytes)
    )?)
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| {
            if letter.is_control() {
                letter.escape_default().collect()
            } else {
                String::from(letter)
            }
        })
        .collect()
}

impl Bar {
    pub(crate) fn new() -> Result<Self> {
        let style =
            ProgressStyle::with_template("{msg:14} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        Ok(Self(
            ProgressBar::new(0)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear),
        ))
    }
}

impl Progress for Bar {
    fn begin(&self, step: &'static str, bytes: u64) {
        self.0.reset();
        self.0.set_length(bytes);
        self.0.set_message(step);
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn notice(&self, text: &str) {
        self.0.suspend(|| eprintln!("warning: {}", printable(text)));
    }
}
