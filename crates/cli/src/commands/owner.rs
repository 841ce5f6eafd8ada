use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use enclave_query_broker::PolicyEditor;
use enclave_query_protocol::{Deployment, Name, PublicKey};
use enclave_query_storage::absolute_url;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use toml_edit::{DocumentMut, Item, Table, value};

use crate::stdout::Stdout;
use enclave_query_folder::config::{self, Address, RemoteOwner};
use enclave_query_folder::{CONFIG, Folder};

const EXAMPLES: &str = "\
Examples:
  enclave-query -C acme owner export --broker broker.acme.example:7401 > acme.toml
  enclave-query -C host owner add acme.toml";

/// Introduce an owner to a host, or to another owner
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where the host reaches the owner's broker [default: what the folder or the file says]
    #[arg(long, value_name = "HOST:PORT", global = true)]
    broker: Option<Address>,
    /// Where the host finds the owner's storage [default: what the folder or the file says]
    #[arg(long, value_name = "PATH_OR_URL", global = true)]
    storage: Option<String>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Print this owner's name, public key, broker and storage
    Export,
    /// Make enclaves from this folder work for an owner. In an owner's folder, also accept it as a
    /// co-owner
    Add {
        /// What the owner exported
        file: PathBuf,
    },
}

/// What `owner export` prints.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Introduction {
    version: u32,
    name: Name,
    key: PublicKey,
    broker: Address,
    storage: String,
}

impl Args {
    pub(crate) fn run(self, directory: &Path) -> Result<()> {
        let mut owner = match &self.action {
            Action::Export => {
                let (
                    name,
                    RemoteOwner {
                        key,
                        broker,
                        storage,
                    },
                ) = Folder::open(directory)?.own_owner()?;
                Introduction {
                    version: config::VERSION,
                    name,
                    key,
                    broker,
                    storage,
                }
            }
            Action::Add { file } => config::read(file)?,
        };
        owner.broker = self
            .broker
            .unwrap_or(owner.broker)
            .reachable()
            .context("name the broker with --broker")?;
        owner.storage = absolute_url(self.storage.as_ref().unwrap_or(&owner.storage))?;
        match self.action {
            Action::Export => Ok(Stdout.write_all(toml::to_string(&owner)?.as_bytes())?),
            Action::Add { .. } => add(directory, &owner),
        }
    }
}

fn add(directory: &Path, owner: &Introduction) -> Result<()> {
    let Introduction { name, key, .. } = owner;
    let _lock = Folder::open(directory)?.lock()?;
    let folder = Folder::open(directory)?;
    let path = folder.path(CONFIG);
    let known = folder.owners()?;
    ensure!(
        folder
            .config
            .owner
            .as_ref()
            .is_none_or(|own| own.name != *name),
        "{name} is this folder's own owner"
    );
    match known.get(name) {
        Some(old) => ensure!(
            old.key == *key,
            "{} has {name} with the key {}, not {key}: to replace it, remove that table first",
            path.display(),
            old.key
        ),
        None => ensure!(
            known.len() < Deployment::MAX_OWNERS,
            "{} owners is the limit",
            Deployment::MAX_OWNERS
        ),
    }
    if folder.config.owner.is_some() {
        let mut policy = PolicyEditor::open(folder.root())?;
        policy.add_co_owner(name, *key)?;
        policy.save()?;
        eprintln!("The policy now accepts enclaves that also work for {name}.");
    }
    write(&folder, owner).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!(
        "Added {name}, whose key is {key}. A running service takes it up when it is restarted."
    );
    Ok(())
}

/// Keeps the rest of the file as it was typed, and replaces it all at once.
fn write(folder: &Folder, owner: &Introduction) -> Result<()> {
    let path = folder.path(CONFIG).canonicalize()?;
    let mut document: DocumentMut = fs::read_to_string(&path)?.parse()?;
    let mut no_owners = Table::new();
    no_owners.set_implicit(true);
    let owners = document.entry("owners").or_insert(Item::Table(no_owners));
    let table = if owners.is_table() {
        toml_edit::table()
    } else {
        value(toml_edit::InlineTable::new())
    };
    let entry = owners[owner.name.as_str()].or_insert(table);
    entry["key"] = value(owner.key.to_string());
    entry["broker"] = value(&*owner.broker);
    entry["storage"] = value(&owner.storage);

    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(document.to_string().as_bytes())?;
    draft
        .as_file()
        .set_permissions(fs::metadata(&path)?.permissions())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
