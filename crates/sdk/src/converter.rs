//! Builds Fortanix's `ftxsgx-elf2sgxs`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::program::plain_cargo;
use crate::{Cache, Run, vendor};

const PACKAGE: (&str, &str) = ("fortanix-sgx-tools", "0.6.4");
const PROGRAM: &str = "ftxsgx-elf2sgxs";

/// The program's own dependencies. Its package has five times as many, for programs that we do not
/// use.
const MANIFEST: &str = r#"
[package]
name = "ftxsgx-elf2sgxs"
version = "0.6.4"
edition = "2018"

[[bin]]
name = "ftxsgx-elf2sgxs"
path = "src/bin/ftxsgx-elf2sgxs.rs"

[dependencies]
anyhow = "1"
clap = { version = "2.34", default-features = false }
sgx-isa = "0.6"
sgxs = "0.9"
xmas-elf = "0.10"

[lints.rust]
warnings = "allow"

[profile.dev]
debug = false
package = { ftxsgx-elf2sgxs.opt-level = 2, sgxs.opt-level = 2 }

[workspace]
"#;

/// Returns the path of the program that converts ELF to SGXS, which the first call builds.
pub fn converter(cache: &Cache) -> Result<PathBuf> {
    let folder = cache.entry("converter", &[PACKAGE.0, PACKAGE.1, MANIFEST], |folder| {
        eprintln!("Building {PROGRAM}");
        let work = tempfile::tempdir_in(folder)?;
        let source = vendor::sources(&[PACKAGE], work.path())?.join(PACKAGE.0);
        fs::write(source.join("Cargo.toml"), MANIFEST)?;
        let mut cargo = plain_cargo();
        cargo.args(["install", "--quiet", "--debug", "--bin", PROGRAM, "--path"]);
        cargo.arg(source).arg("--root").arg(folder).run()
    })?;
    Ok(folder.join("bin").join(PROGRAM))
}
