//! The workers that an enclave spreads its large queries over.

use anyhow::{Result, bail};
use enclave_query_protocol::worker::MAX_WORKERS;
use enclave_query_runner::Workers;

use crate::status::Usage;
use enclave_query_folder::config::Address;

#[derive(Debug, clap::Args)]
pub(crate) struct WorkerArgs {
    /// Where `serve --worker` runs, two or more. Each must be able to reach the others at these
    /// addresses
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = parse)]
    workers: Vec<Address>,
}

impl WorkerArgs {
    pub(crate) fn listed(&self) -> Result<Workers> {
        let count = self.workers.len();
        if count == 1 || count > MAX_WORKERS {
            bail!(Usage(format!(
                "--workers needs 2 to {MAX_WORKERS} addresses, not {count}"
            )));
        }
        if let Some(index) =
            (0..count).find(|&index| self.workers[..index].contains(&self.workers[index]))
        {
            bail!(Usage(format!(
                "--workers has {} twice",
                self.workers[index]
            )));
        }
        Ok(Workers::Listed(
            self.workers.iter().map(Address::to_string).collect(),
        ))
    }
}

fn parse(text: &str) -> Result<Address> {
    text.trim()
        .parse::<Address>()
        .map_err(anyhow::Error::msg)?
        .reachable()
}
