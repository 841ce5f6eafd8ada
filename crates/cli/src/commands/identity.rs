use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use enclave_query_client::Identity;

use crate::stdout::Stdout;
use enclave_query_folder::ANALYST_IDENTITY;
use enclave_query_folder::secret;

const EXAMPLES: &str = "\
Examples:
  enclave-query identity new > alice.pub
  enclave-query identity show";

/// Make an analyst's key, or show its public half
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The analyst's private key [default: analyst.key in the folder]
    #[arg(
        long,
        value_name = "FILE",
        env = "ENCLAVE_QUERY_IDENTITY",
        global = true
    )]
    identity: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a private key, and print the public key that an owner gives to `analyst add`
    New,
    /// Print the public key again
    Show,
}

impl Args {
    pub(crate) fn run(self, directory: &Path) -> Result<()> {
        let path = self
            .identity
            .unwrap_or_else(|| directory.join(ANALYST_IDENTITY));
        if let Action::New = self.action {
            std::fs::create_dir_all(directory)
                .with_context(|| format!("cannot make {}", directory.display()))?;
            secret::create_identity(&path)?;
            eprintln!(
                "Wrote {}, which is secret. Give the public key to each owner.",
                path.display()
            );
        }
        Ok(writeln!(Stdout, "{}", Identity::load(path)?.public_key())?)
    }
}
