//! An owner's folder, driven through the command line as a person would.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use enclave_query_sdk::Run;

use crate::contender::Contender;
use crate::server::Server;

/// Marks a folder as one that this program made, and so may delete.
const MARKER: &str = ".tpch";

/// Marks a folder that has all the tables.
const PUBLISHED: &str = ".published";

const CONFIG: &str = "enclave-query.toml";

pub(crate) struct Owner {
    pub(crate) folder: PathBuf,
    program: PathBuf,
}

impl Owner {
    /// Makes a fresh folder. `storage` is a URL, or else the folder's own is used.
    pub(crate) fn create(folder: &Path, is_simulated: bool, storage: Option<&str>) -> Result<Self> {
        if folder.exists() {
            ensure!(
                folder.join(MARKER).exists(),
                "{} is in the way: move it",
                folder.display()
            );
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(folder)?;
        fs::write(folder.join(MARKER), "")?;
        let owner = Self::at(folder)?;
        let mut init = owner.command(["init"]);
        init.args(is_simulated.then_some("--simulate"))
            .args(storage.map(|url| format!("--storage={url}")));
        quietly(&mut init)?;
        Ok(owner)
    }

    /// An owner who has published the tables in `plain`. The folder is kept beside them, for the
    /// next run.
    pub(crate) fn published(plain: &Path, codec: &str, is_simulated: bool) -> Result<Self> {
        let platform = if is_simulated {
            "simulated"
        } else {
            "hardware"
        };
        let folder = plain.join(format!("{platform}-{codec}"));
        if folder.join(PUBLISHED).exists() {
            return Self::at(&folder);
        }
        let owner = Self::create(&folder, is_simulated, None)?;
        owner.publish(plain, codec)?;
        fs::write(folder.join(PUBLISHED), "")?;
        Ok(owner)
    }

    fn at(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            program: std::env::current_exe()?.with_file_name("enclave-query"),
        })
    }

    /// The folder's own storage.
    pub(crate) fn storage(&self) -> PathBuf {
        self.folder.join("storage")
    }

    /// The same owner, in a folder whose enclaves look for the same files at `url`.
    pub(crate) fn with_storage(&self, url: &str) -> Result<Self> {
        let folder = self.folder.with_extension("elsewhere");
        fs::create_dir_all(&folder)?;
        for entry in fs::read_dir(&self.folder)? {
            let (name, original) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            if name != CONFIG && !folder.join(&name).is_symlink() {
                std::os::unix::fs::symlink(original, folder.join(name))?;
            }
        }
        let config = fs::read_to_string(self.folder.join(CONFIG))?;
        let own = config
            .lines()
            .find(|line| line.starts_with("storage ="))
            .context("the folder names no storage")?;
        fs::write(
            folder.join(CONFIG),
            config.replace(own, &format!("storage = {url:?}")),
        )?;
        Self::at(&folder)
    }

    pub(crate) fn command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("-C").arg(&self.folder).args(arguments);
        command
    }

    /// Publishes each `TABLE.parquet` in `plain`.
    pub(crate) fn publish(&self, plain: &Path, codec: &str) -> Result<()> {
        for entry in fs::read_dir(plain)? {
            let entry = entry?;
            if let Some(table) = entry.file_name().to_string_lossy().strip_suffix(".parquet") {
                self.command(["publish", table, "--codec", codec])
                    .arg(entry.path())
                    .read()?;
            }
        }
        Ok(())
    }

    pub(crate) fn approve(&self, image: &Path) -> Result<()> {
        self.command(["policy", "approve", "--name", "tpch", "--tables", "*"])
            .arg(image)
            .run()
    }

    pub(crate) fn start_broker(&self) -> Result<Server> {
        Server::start(&mut self.command(Server::arguments("broker")))
    }

    /// The command that runs `image` as an enclave, and leaves the policy as it is.
    pub(crate) fn enclave(&self, image: &Path, broker: &Server) -> Command {
        let mut command = self.command(["run", "--no-approve", "--broker", &broker.address]);
        command.arg(image);
        command
    }

    /// Starts the TPC-H program.
    pub(crate) fn start_tpch(
        &self,
        image: &Path,
        broker: &Server,
        threads: Option<usize>,
    ) -> Result<Contender> {
        let mut command = self.enclave(image, broker);
        command.arg("--driven").args(
            threads
                .iter()
                .flat_map(|threads| ["--threads".to_owned(), threads.to_string()]),
        );
        Contender::start(command)
    }
}

/// Runs a command, and shows what it said only if it fails.
fn quietly(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
