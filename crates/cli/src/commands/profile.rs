use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::stdout::Stdout;
use enclave_query_folder::Folder;
use enclave_query_folder::config::Address;

const EXAMPLES: &str = "\
Examples:
  enclave-query profile export --service host.example:7402 > profile.toml";

/// Tell analysts where the service is, and what it must prove
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Print a profile with this folder's owners, and the platforms and service enclaves that its
    /// policy accepts
    Export {
        /// Where analysts reach the host's `serve`
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7402")]
        service: Address,
    },
}

impl Args {
    pub(crate) fn run(self, directory: &Path) -> Result<()> {
        let Action::Export { service } = self.action;
        let folder = Folder::open(directory)?;
        folder.owner()?;
        // That folder is on the owner's machine.
        let profile = folder.profile(&service.reachable()?, |rules| rules.collateral_dir = None)?;
        Ok(Stdout.write_all(profile.to_toml()?.as_bytes())?)
    }
}
