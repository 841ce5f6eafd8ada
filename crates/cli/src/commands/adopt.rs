use std::path::Path;

use anyhow::Result;
use enclave_query_dataset::Name;
use enclave_query_publish::AdoptOptions;

use crate::owning::{self, Bar};

const EXAMPLES: &str = "\
Examples:
  enclave-query adopt visits s3://lake/visits --key footer-key --key pii-key
  enclave-query adopt visits s3://lake/visits --key footer-key --key pii-key --refresh";

/// Register, in place, Parquet files that another tool encrypted
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The table
    table: Name,
    /// A file, or a folder of them. Nothing is written there
    #[arg(value_name = "PATH_OR_URL")]
    source: String,
    /// A key in the keyring that the files use. Repeat it for each
    #[arg(long = "key", value_name = "ID", required = true)]
    keys: Vec<String>,
    /// The AAD prefix of files that do not store theirs
    #[arg(long, value_name = "TEXT")]
    aad_prefix: Option<String>,
    /// Take the files that are new since the table was adopted
    #[arg(long)]
    refresh: bool,
    /// Also take files that have changed, and let go of those that are gone
    #[arg(long, requires = "refresh")]
    accept_changes: bool,
}

impl Args {
    pub(crate) fn run(self, directory: &Path) -> Result<()> {
        let Self {
            table,
            source,
            keys,
            aad_prefix,
            refresh,
            accept_changes,
        } = self;
        let options = AdoptOptions {
            keys,
            aad_prefix,
            refresh,
            accept_changes,
        };
        let adopted =
            owning::publisher(directory)?.adopt(&table, &source, &options, &Bar::new()?)?;
        owning::print_rows(adopted.taken.iter().map(|file| {
            [
                format!("took {}", file.path),
                owning::counted(file.rows, "row"),
            ]
        }))?;
        owning::print_schema(&adopted.schema)?;
        owning::print_version(&table, adopted.version.as_ref())
    }
}
