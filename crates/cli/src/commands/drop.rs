use std::io::Write;
use std::path::Path;

use anyhow::Result;
use enclave_query_dataset::Name;

use crate::owning;
use crate::stdout::Stdout;

/// End a table. Its history stays, and its files stay until `gc`
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  enclave-query drop people")]
pub(crate) struct Args {
    /// The table
    table: Name,
}

impl Args {
    pub(crate) fn run(self, directory: &Path) -> Result<()> {
        owning::owner(directory)?
            .catalog()
            .drop_table(&self.table)?;
        Ok(writeln!(Stdout, "dropped {}", self.table)?)
    }
}
