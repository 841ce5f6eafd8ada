//! Lays a program out as an SGXS image, with Fortanix's converter.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const PAGE: u64 = 4096;

/// An image's sizes. They are fixed at launch, and each of them changes the measurement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sizes {
    /// The heap, in bytes.
    pub heap: u64,
    /// Each thread's stack, in bytes.
    pub stack: u64,
    /// The most threads that can exist at once. The engine keeps a few for itself.
    pub threads: u32,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            heap: 4 << 30,
            stack: 8 << 20,
            threads: 12,
        }
    }
}

/// Writes the unsigned image of `elf` to `sgxs`. With `debug`, the image shows the host its errors
/// and panics.
pub fn convert(
    converter: &Path,
    elf: &Path,
    sgxs: &Path,
    sizes: &Sizes,
    debug: bool,
) -> Result<()> {
    ensure!(
        (PAGE..=1 << 42).contains(&sizes.heap),
        "the heap must be from 4 KiB to 4 TiB"
    );
    ensure!(
        (PAGE..=1 << 30).contains(&sizes.stack),
        "the stack must be from 4 KiB to 1 GiB"
    );
    ensure!(
        (1..=1024).contains(&sizes.threads),
        "an image must have from 1 to 1,024 threads"
    );
    let output = Command::new(converter)
        .args([
            "--heap-size",
            &sizes.heap.next_multiple_of(PAGE).to_string(),
        ])
        .args([
            "--stack-size",
            &sizes.stack.next_multiple_of(PAGE).to_string(),
        ])
        .args([
            "--threads",
            &sizes.threads.to_string(),
            "--ssaframesize",
            "1",
        ])
        .args(debug.then_some("--debug"))
        .arg("--output")
        .args([sgxs, Path::new("--"), elf])
        .output()
        .with_context(|| format!("cannot start {}", converter.display()))?;
    let said = [output.stdout, output.stderr].concat();
    ensure!(
        output.status.success(),
        "cannot convert {}: {}",
        elf.display(),
        String::from_utf8_lossy(&said).trim()
    );
    Ok(())
}
