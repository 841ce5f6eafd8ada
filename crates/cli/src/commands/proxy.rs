use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use enclave_query_client::Proxy;

use crate::query::service::ServiceArgs;
use crate::stdout;
use enclave_query_folder::PROXY_TOKEN;
use enclave_query_folder::Service;
use enclave_query_folder::secret;

const EXAMPLES: &str = "\
Examples:
  enclave-query proxy --profile profile.toml

Then point a Flight SQL driver at grpc://127.0.0.1:7403, with the header `authorization: Bearer TOKEN`.";

/// Serve Arrow Flight SQL on this machine, for tools that cannot attest the enclave
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where tools connect. It must be a loopback address
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7403")]
    listen: SocketAddr,
    /// Holds the token that tools must send, and is made if it is missing [default: proxy.token in
    /// the folder]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    service: ServiceArgs,
}

impl Args {
    #[tokio::main]
    pub(crate) async fn run(self, directory: &Path) -> Result<()> {
        let work = async |service: &Service| {
            let token_file = self
                .token_file
                .unwrap_or_else(|| directory.join(PROXY_TOKEN));
            let token = token(&token_file)?;
            let proxy = Proxy::bind(
                self.listen,
                &token,
                service.profile.clone(),
                service.identity.clone(),
            )
            .await?;
            eprintln!(
                "The service is attested. The token for tools is in {}",
                token_file.display()
            );
            stdout::announce(proxy.address())?;
            Ok(proxy.run().await?)
        };
        self.service.with(directory, work).await
    }
}

fn token(file: &Path) -> Result<String> {
    if !file.exists() {
        let mut random = [0; 32];
        getrandom::getrandom(&mut random)
            .map_err(|error| anyhow!("cannot make a token: {error}"))?;
        secret::create(file, hex::encode(random).as_bytes())?;
    }
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
