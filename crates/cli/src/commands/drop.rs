use std::io::Write;
use std::path::Path;

use anyhow::Result;
use enclave_query_dataset::Name;
use enclave_query_publish::set_aside_notice;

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
        let owner = owning::owner(directory)?;
        match owner.catalog().set_aside(&self.table)? {
            Some(kept) => eprintln!("warning: {}", set_aside_notice(&kept)),
            None => owner.catalog().drop_table(&self.table)?,
        }
        Ok(writeln!(Stdout, "dropped {}", self.table)?)
    }
}
