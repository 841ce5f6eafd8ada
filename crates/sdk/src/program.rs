//! Runs other programs, and says how to install the missing ones.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a command to its end. A failure names the command.
pub trait Run {
    /// Runs the command with this process's output streams.
    fn run(&mut self) -> Result<()>;
    /// Runs the command, and returns what it printed to stdout, trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let program = self.get_program().display().to_string();
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot start {program}"))?;
        let arguments: Vec<_> = self
            .get_args()
            .map(|argument| argument.to_string_lossy())
            .collect();
        ensure!(
            output.status.success(),
            "`{program} {}` failed: {}",
            arguments.join(" "),
            output.status
        );
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

/// Each Debian package that the build needs, and a command that succeeds where it is installed.
const SYSTEM_PACKAGES: [(&str, &[&str]); 7] = [
    ("gcc", &["gcc", "--version"]),
    ("g++", &["g++", "--version"]),
    ("binutils", &["ar", "--version"]),
    ("patch", &["patch", "--version"]),
    ("pkg-config", &["pkg-config", "--version"]),
    ("libssl-dev", &["pkg-config", "--exists", "openssl"]),
    ("protobuf-compiler", &["protoc", "--version"]),
];

pub(crate) fn require_system_packages() -> Result<()> {
    let missing = SYSTEM_PACKAGES
        .iter()
        .filter(|(_, probe)| !succeeds(probe[0], &probe[1..]));
    let missing = missing
        .map(|(package, _)| *package)
        .collect::<Vec<_>>()
        .join(" ");
    ensure!(
        missing.is_empty(),
        "missing system packages: {missing}\nOn Debian or Ubuntu, install them with: sudo apt-get install {missing}"
    );
    Ok(())
}

pub(crate) fn succeeds(program: &str, arguments: &[&str]) -> bool {
    Command::new(program)
        .args(arguments)
        .output()
        .is_ok_and(|output| output.status.success())
}

/// A command without the variables that `cargo run` gave this process. Build scripts watch some of
/// them, so a cargo that inherited them would build everything again.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    const PREFIXES: [&str; 7] = [
        "CARGO_PKG_",
        "CARGO_MANIFEST_",
        "RUSTC_BOOTSTRAP",
        "ENCLAVE_QUERY_DIR",
        "CC_x86_64_fortanix",
        "AR_x86_64_fortanix",
        "CFLAGS_x86_64_fortanix",
    ];
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if PREFIXES
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Cargo, untouched by the settings of the workspace that is being set up.
pub(crate) fn plain_cargo() -> Command {
    let mut cargo = command("cargo");
    cargo
        .env("RUSTUP_TOOLCHAIN", crate::RUST_VERSION)
        .current_dir("/");
    for variable in ["CARGO_TARGET_DIR", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS"] {
        cargo.env_remove(variable);
    }
    cargo
}
