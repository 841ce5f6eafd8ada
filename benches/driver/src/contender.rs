//! A process that does one job for each line that it reads, and times it itself.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use enclave_query_workload::Report;
use serde::Serialize;

pub(crate) struct Contender {
    process: Child,
    reports: BufReader<ChildStdout>,
}

impl Contender {
    pub(crate) fn start(mut command: Command) -> Result<Self> {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        Ok(Self {
            reports: BufReader::new(process.stdout.take().context("no output")?),
            process,
        })
    }

    /// Runs a job that may fail.
    pub(crate) fn attempt(&mut self, job: &impl Serialize) -> Result<Report> {
        self.feed(job, [])
    }

    /// Runs a job that may fail, and that reads these bytes after its line.
    pub(crate) fn feed<'a>(
        &mut self,
        job: &impl Serialize,
        bytes: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Report> {
        let mut input = self.process.stdin.as_ref().context("no input")?;
        writeln!(input, "{}", serde_json::to_string(job)?)?;
        bytes
            .into_iter()
            .try_for_each(|bytes| input.write_all(bytes))?;
        let mut line = String::new();
        self.reports.read_line(&mut line)?;
        serde_json::from_str(&line).context("the program ended without an answer")
    }

    pub(crate) fn run(&mut self, job: &impl Serialize) -> Result<Report> {
        let report = self.attempt(job)?;
        if let Some(error) = &report.error {
            bail!("{} failed: {error}", serde_json::to_string(job)?);
        }
        Ok(report)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        // It ends with its standard input, which waiting closes.
        let _ = self.process.wait();
    }
}
