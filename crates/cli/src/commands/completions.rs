use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

const EXAMPLES: &str = "\
Examples:
  enclave-query completions bash > ~/.local/share/bash-completion/completions/enclave-query
  enclave-query completions fish > ~/.config/fish/completions/enclave-query.fish";

/// Print a shell's completion script
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        // The generator panics if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut crate::Cli::command(),
            "enclave-query",
            &mut script,
        );
        Ok(crate::stdout::Stdout.write_all(&script)?)
    }
}
