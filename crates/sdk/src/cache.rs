//! The folder, shared by all of a user's workspaces, that holds what the sdk builds.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The sdk's cache. Deleting it loses only time, and the development signing key.
#[derive(Debug, Clone)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// Opens `$ENCLAVE_QUERY_CACHE`, or else `enclave-query` in the user's cache folder.
    pub fn open() -> Result<Self> {
        let root = match (
            env::var_os("ENCLAVE_QUERY_CACHE"),
            env::var_os("XDG_CACHE_HOME"),
        ) {
            (Some(root), _) => PathBuf::from(root),
            (None, Some(caches)) => Path::new(&caches).join("enclave-query"),
            (None, None) => env::home_dir()
                .context("set HOME or ENCLAVE_QUERY_CACHE")?
                .join(".cache/enclave-query"),
        };
        fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
        Ok(Self {
            root: std::path::absolute(root)?,
        })
    }

    /// The cache's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the folder for `name` and `inputs`, which `fill` fills unless an earlier call did so
    /// to the end.
    pub fn entry(
        &self,
        name: &str,
        inputs: &[&str],
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let digest = blake3::hash(inputs.join("\0").as_bytes()).to_hex();
        let folder = self.root.join(format!("{name}-{}", &digest[..12]));
        let complete = folder.join(".complete");
        let lock = File::create(folder.with_added_extension("lock"))?;
        lock.lock()?;
        if !complete.exists() {
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            fs::create_dir(&folder)?;
            fill(&folder)?;
            File::create(complete)?;
        }
        Ok(folder)
    }
}

/// Where cargo keeps the sources of the crates that it downloads.
pub(crate) fn cargo_home() -> Result<PathBuf> {
    match env::var_os("CARGO_HOME") {
        Some(home) => Ok(home.into()),
        None => Ok(env::home_dir()
            .context("set HOME or CARGO_HOME")?
            .join(".cargo")),
    }
}
