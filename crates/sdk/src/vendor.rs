//! Gets the source of a published crate.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::Run;
use crate::program::plain_cargo;

/// Downloads each crate, by name and version, into a folder of its name. Returns the folder of
/// those, which is in `scratch`.
pub(crate) fn sources(crates: &[(&str, &str)], scratch: &Path) -> Result<PathBuf> {
    let manifest = scratch.join("Cargo.toml");
    let mut text =
        "[package]\nname = 'empty'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n"
            .to_owned();
    for (name, version) in crates {
        text +=
            &format!("[dependencies.{name}]\nversion = '={version}'\ndefault-features = false\n");
    }
    fs::write(&manifest, text)?;
    let sources = scratch.join("sources");
    let mut cargo = plain_cargo();
    cargo.args([
        "vendor",
        "--quiet",
        "--respect-source-config",
        "--manifest-path",
    ]);
    cargo.arg(manifest).arg(&sources).read()?;
    Ok(sources)
}
