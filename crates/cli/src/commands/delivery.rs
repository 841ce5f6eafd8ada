use std::path::Path;

use anyhow::{Result, ensure};
use enclave_query_broker::{End, Senders};
use enclave_query_owner::Operation;
use enclave_query_protocol::Name;

use super::policy;

const EXAMPLES: &str = "\
A delivery needs `--to` from every owner whose table it reads, and `--into` from the recipient.

Examples:
  enclave-query delivery allow --to advertiser --queries conversions
  enclave-query delivery allow --into results --queries conversions --programs report
  enclave-query delivery revoke --to advertiser";

/// Say which results may become a table, of this owner or of another
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Allow these queries and programs to deliver, in place of those that could
    #[command(after_help = EXAMPLES, group = clap::ArgGroup::new("senders").required(true).multiple(true))]
    Allow {
        #[command(flatten)]
        destination: Destination,
        /// Approved queries, with commas between them
        #[arg(long, value_name = "NAMES", value_delimiter = ',', group = "senders")]
        queries: Vec<Name>,
        /// Programs, by the names that `policy approve` gave them, with commas between them
        #[arg(long, value_name = "NAMES", value_delimiter = ',', group = "senders")]
        programs: Vec<String>,
    },
    /// Allow none. What has been delivered stays
    Revoke {
        #[command(flatten)]
        destination: Destination,
    },
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct Destination {
    /// The owner who gets results of this owner's tables
    #[arg(long, value_name = "OWNER")]
    to: Option<Name>,
    /// This owner's table, all of whose rows a result replaces
    #[arg(long, value_name = "TABLE")]
    into: Option<Name>,
}

impl Args {
    pub(crate) fn run(self, directory: &Path) -> Result<()> {
        let (owner, mut editor) = policy::edit(directory)?;
        let (destination, senders) = match self.action {
            Action::Allow {
                destination,
                queries,
                programs,
            } => (
                destination,
                Some(Senders {
                    queries: queries.into_iter().collect(),
                    programs: programs.into_iter().collect(),
                }),
            ),
            Action::Revoke { destination } => (destination, None),
        };
        let (end, name, words) = match (destination.to, destination.into) {
            (Some(name), _) => (End::Recipient, name, "to owner"),
            (_, name) => (
                End::Table,
                name.expect("clap requires one of the two"),
                "into table",
            ),
        };
        match &senders {
            Some(senders) if end == End::Recipient => {
                let is_known =
                    name == *owner.name() || editor.policy().co_owners.contains_key(&name);
                ensure!(
                    is_known,
                    "{name} is not a co-owner: add it with `enclave-query owner add`"
                );
                editor.allow_delivery(end, &name, senders)?;
            }
            Some(senders) => {
                editor.allow_delivery(end, &name, senders)?;
                if owner.catalog().current(&name)?.is_some()
                    && owner
                        .catalog()
                        .history(&name)?
                        .iter()
                        .all(|version| version.operation != Operation::Deliver)
                {
                    eprintln!("warning: table {name} exists, and a delivery replaces all its rows");
                }
            }
            None => editor.revoke_delivery(end, &name)?,
        }
        editor.save()?;
        eprintln!("{} may deliver {words} {name}", senders.unwrap_or_default());
        Ok(())
    }
}
