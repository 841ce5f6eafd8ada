use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand};
use enclave_query_dataset::Key;
use enclave_query_owner::{KeyEntry, Owner, Program, Vault};

use crate::owning::{self, counted};
use crate::stdout::Stdout;

const EXAMPLES: &str = "\
Examples:
  enclave-query key import footer-key --file footer.key
  enclave-query key import lake --vault https://vault.example.com:8200
  enclave-query key import hsm-key --program ./unwrap-with-kms
  enclave-query key rotate --to lake";

/// Far more than any key, so that the keyring can say how long a wrong file is.
const MAX_KEY_FILE: usize = 4096;

/// Look after the owner's keys
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Add a key to the keyring, or say where it is
    Import(Box<Import>),
    /// List the keys
    List,
    /// Write a key's raw bytes to a new file, so that pyarrow or Spark can read what it protects
    Export {
        /// The key
        id: String,
        /// The file, which is made with mode 0600
        #[arg(long, value_name = "PATH")]
        file: PathBuf,
    },
    /// Retire a master key, and wrap every table's data keys under its successor. Stored files do
    /// not change
    Rotate {
        /// The master key to retire [default: the current one]
        #[arg(long, value_name = "ID")]
        from: Option<String>,
        /// The master key to use from now on [default: the current one, or a new one if that is
        /// retired]
        #[arg(long, value_name = "ID")]
        to: Option<String>,
    },
}

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("home").required(true).args(["file", "vault", "program"])))]
struct Import {
    /// The key's id. For adopted files, a master key's id is the one that they name
    id: String,
    /// A file of 16 or 32 raw bytes
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// The key encrypts files itself, so it is released to enclaves, and is never a master key
    #[arg(long, conflicts_with_all = ["vault", "program"])]
    direct: bool,
    /// The key is in the transit engine of the HashiCorp Vault at this address
    #[arg(long, value_name = "URL")]
    vault: Option<String>,
    /// The path of the transit engine, after its namespace if it has one
    #[arg(long, value_name = "PATH", default_value = "transit", conflicts_with_all = ["file", "program"])]
    vault_mount: String,
    /// The key's name in Vault [default: its id]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["file", "program"])]
    vault_key: Option<String>,
    /// A file that holds Vault's token [default: the VAULT_TOKEN variable]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["file", "program"])]
    vault_token_file: Option<PathBuf>,
    /// PEM certificates by which to trust Vault
    #[arg(long, value_name = "PATH", conflicts_with_all = ["file", "program"])]
    vault_ca_file: Option<PathBuf>,
    /// This program unwraps: it gets the id as its last argument and a wrapped key on stdin, and
    /// prints it in base64
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// The program's first arguments
    #[arg(last = true, value_name = "ARGUMENT", conflicts_with_all = ["file", "vault"])]
    arguments: Vec<String>,
}

impl Args {
    pub(crate) fn run(self, directory: &Path) -> Result<()> {
        let owner = owning::owner(directory)?;
        match self.action {
            Action::Import(import) => {
                let id = import.id.clone();
                owner.keyring().import(&id, import.entry()?)?;
                if owner.keyring().is_simulated() {
                    eprintln!(
                        "warning: this keyring is simulated, so anyone who reaches its broker can get what this key protects"
                    );
                }
                Ok(writeln!(Stdout, "imported {id}")?)
            }
            Action::List => list(&owner),
            Action::Export { id, file } => Ok(owner.keyring().export(&id, &file)?),
            Action::Rotate { from, to } => rotate(&owner, from.as_deref(), to.as_deref()),
        }
    }
}

impl Import {
    fn entry(self) -> Result<KeyEntry> {
        // The broker may run in another folder.
        let absolute = |path: Option<PathBuf>| path.map(std::path::absolute).transpose();
        if let Some(path) = absolute(self.program)? {
            return Ok(KeyEntry::Program(Program {
                path,
                arguments: self.arguments,
            }));
        }
        if let Some(address) = self.vault {
            let token_file = absolute(self.vault_token_file)?;
            let ca_file = absolute(self.vault_ca_file)?;
            let key = self.vault_key.unwrap_or(self.id);
            return Ok(KeyEntry::Vault(Vault {
                address,
                mount: self.vault_mount,
                key,
                token_file,
                ca_file,
            }));
        }
        let path = self.file.context("give --file, --vault or --program")?;
        let mut bytes = Vec::with_capacity(2 * MAX_KEY_FILE);
        let read = File::open(&path)
            .and_then(|file| file.take(MAX_KEY_FILE as u64).read_to_end(&mut bytes));
        let key = Key::new(bytes);
        read.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(if self.direct {
            KeyEntry::Direct(key)
        } else {
            KeyEntry::Master(key)
        })
    }
}

fn list(owner: &Owner) -> Result<()> {
    let keys = owner.keyring().keys()?.into_iter().map(|key| {
        let state = match (key.current, key.retired) {
            (true, _) => "current",
            (_, true) => "retired",
            _ => "",
        };
        [key.id, key.kind.to_owned(), state.to_owned()]
    });
    owning::print_rows(
        [["id", "kind", "state"].map(String::from)]
            .into_iter()
            .chain(keys),
    )
}

fn rotate(owner: &Owner, from: Option<&str>, to: Option<&str>) -> Result<()> {
    let current = owner.keyring().retire(from, to)?;
    let finish =
        || format!("the rotation is not finished: run `enclave-query key rotate --to {current}`");
    for table in owner.rewrap().with_context(finish)? {
        writeln!(
            Stdout,
            "{}: wrapped {} again",
            table.table,
            counted(table.keys as u64, "data key")
        )?;
    }
    for cause in owner.catalog().intact()?.1 {
        eprintln!(
            "warning: {cause}. If you restore it, run `enclave-query key rotate --to {current}`"
        );
    }
    eprintln!("warning: stored files still open with the old key, until they are published again");
    Ok(writeln!(Stdout, "the current master key is {current}")?)
}
