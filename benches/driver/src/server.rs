//! A broker or a service, as a child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// It ends when it is dropped.
pub(crate) struct Server {
    pub(crate) address: String,
    process: Child,
}

impl Server {
    /// The arguments that make `enclave-query` run this subcommand as such a child.
    pub(crate) fn arguments(subcommand: &str) -> [&str; 5] {
        ["--child", "--quiet", subcommand, "--listen", "127.0.0.1:0"]
    }

    /// Returns once it listens.
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().context("no output")?).read_line(&mut line)?;
        let address = line
            .trim()
            .strip_prefix("listening on ")
            .with_context(|| format!("{command:?} did not start"))?;
        Ok(Self {
            address: address.to_owned(),
            process,
        })
    }
    pub(crate) fn id(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It ends with its standard input, which waiting closes.
        let _ = self.process.wait();
    }
}
