//! Build time: everything between Rust source and a signed enclave image.
//!
//! [`Sdk::set_up`] prepares a cargo workspace for the enclave target. What it builds and downloads
//! stays in a cache outside that workspace, which gets a link to the patched crates and one
//! generated cargo configuration file.
#![forbid(unsafe_code)]

mod cache;
mod cargo_config;
mod converter;
mod cpu;
#[cfg(feature = "image")]
pub mod image;
mod patches;
mod program;
mod sysroot;
mod vendor;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use crate::cache::Cache;
pub use crate::converter::converter;
pub use crate::cpu::Cpu;
pub use crate::patches::patched_crates;
pub use crate::program::{Run, command};

/// The Rust target of an enclave.
pub const TARGET: &str = "x86_64-fortanix-unknown-sgx";

/// The one Rust version whose standard library the sdk knows how to build.
pub const RUST_VERSION: &str = "1.95.0";

/// How to set up one cargo workspace for [`TARGET`].
#[derive(Debug)]
pub struct Sdk {
    /// The folder of the workspace's root manifest.
    pub workspace: PathBuf,
    /// Where cargo puts its output for the workspace.
    pub target_dir: PathBuf,
    /// The instructions that images may use.
    pub cpu: Cpu,
    /// The `enclave-query` command, which `cargo run` gives an enclave program to.
    pub command: PathBuf,
    /// The folder that programs run in unless `ENCLAVE_QUERY_DIR` names another. The default is the
    /// current one.
    pub folder: Option<PathBuf>,
}

impl Sdk {
    /// Builds whatever the cache lacks, and points the workspace at it. It is quick when there is
    /// nothing to do.
    pub fn set_up(&self, cache: &Cache) -> Result<()> {
        program::require_system_packages()?;
        let sysroot = sysroot::build(cache, &self.cpu)?;
        converter(cache)?;
        link(&patches::apply(cache)?, &self.workspace.join(".sdk"))?;
        cargo_config::write(self, cache, &sysroot)
    }
}

/// Where cargo puts its output for the workspace at `root`.
pub fn target_dir(root: &Path) -> Result<PathBuf> {
    let metadata = command("cargo")
        .current_dir(root)
        .args(["metadata", "--no-deps", "--format-version=1"])
        .read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"]
        .as_str()
        .context("cargo names no target folder")?
        .into())
}

fn link(original: &Path, link: &Path) -> Result<()> {
    match std::fs::read_link(link) {
        Ok(current) if current == original => return Ok(()),
        Ok(_) => std::fs::remove_file(link)?,
        Err(_) => {}
    }
    Ok(std::os::unix::fs::symlink(original, link)?)
}
