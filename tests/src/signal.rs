//! Signals for the processes that a test has started.

use std::fmt::Display;
use std::process::Command;

use crate::folder::Outcome;

/// Sends a signal, such as `TERM`, to the process with that id.
pub fn send(signal: &str, process: impl Display) {
    let kill = format!("kill -{signal} {process}");
    Outcome::of(Command::new("sh").args(["-c", &kill])).success();
}

/// A process that is stopped until this is dropped. Its sockets stay open, and it answers nothing.
#[derive(Debug)]
pub struct Frozen(u32);

impl Frozen {
    /// Stops the process with that id.
    pub fn new(process: u32) -> Self {
        send("STOP", process);
        Self(process)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        send("CONT", self.0);
    }
}
