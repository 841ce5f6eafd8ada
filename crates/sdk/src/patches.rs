//! Patches the crates that do not build or run in an enclave as published.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Cache, Run, vendor};

/// Each crate's name, version and patch.
const PATCHES: [(&str, &str, &str); 4] = [
    // Only this one is not needed to build for the target. It shortens the build.
    (
        "datafusion-expr",
        "55.3.0",
        include_str!("../patches/datafusion-expr-55.3.0.patch"),
    ),
    (
        "datafusion-distributed",
        "4.0.0",
        include_str!("../patches/datafusion-distributed-4.0.0.patch"),
    ),
    (
        "ring",
        "0.17.14",
        include_str!("../patches/ring-0.17.14.patch"),
    ),
    ("url", "2.5.9", include_str!("../patches/url-2.5.9.patch")),
];

/// The names of the crates that a workspace must take from `.sdk`.
pub fn patched_crates() -> impl Iterator<Item = &'static str> {
    PATCHES.iter().map(|(name, ..)| *name)
}

/// Returns a folder that holds each patched crate under its name.
pub(crate) fn apply(cache: &Cache) -> Result<PathBuf> {
    let inputs: Vec<_> = PATCHES
        .iter()
        .flat_map(|&(name, version, patch)| [name, version, patch])
        .collect();
    cache.entry("patched", &inputs, |folder| {
        let work = tempfile::tempdir_in(folder)?;
        let sources = vendor::sources(
            &PATCHES.map(|(name, version, _)| (name, version)),
            work.path(),
        )?;

        for (name, _, patch) in PATCHES {
            let patch_file = work.path().join(name);
            fs::write(&patch_file, patch)?;
            fs::rename(sources.join(name), folder.join(name))?;
            Command::new("patch")
                .args(["-p1", "--quiet", "-d"])
                .arg(folder.join(name))
                .stdin(File::open(patch_file)?)
                .run()?;
        }
        Ok(())
    })
}
