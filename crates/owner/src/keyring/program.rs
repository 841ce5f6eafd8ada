//! Master keys in a KMS that only the owner's own program can reach.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use enclave_query_dataset::Key;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::gcm;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT: usize = 1024;

/// A program that unwraps keys. It is run, without a shell, with the master key's id as its last
/// argument and the wrapped key on its standard input, and prints the key in base64.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// Its absolute path.
    pub path: PathBuf,
    /// Its arguments before the id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
}

impl Program {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.path.is_absolute() && self.path.is_file() {
            return Ok(());
        }
        Err(format!(
            "there is no program at {}: give its path",
            self.path.display()
        ))
    }

    pub(super) fn unwrap(&self, id: &str, wrapped: &str) -> Result<Key, String> {
        let failed = |cause: String| format!("its program {} {cause}", self.path.display());
        let mut child = (Command::new(&self.path).args(&self.arguments).arg(id))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| failed(format!("did not start: {error}")))?;
        let Some((status, output)) = converse(&mut child, wrapped.to_owned()) else {
            // Either fails only if the program has ended already.
            let _ = child.kill();
            let _ = child.wait();
            return Err(failed(format!(
                "did not answer in {} seconds",
                TIMEOUT.as_secs()
            )));
        };
        if !status.success() {
            return Err(failed(format!("failed, with {status}")));
        }
        gcm::decode(output.trim_ascii())
            .ok_or_else(|| failed("did not print a key in base64".to_owned()))
    }
}

/// Gives up at the time limit. The pipes are served by a thread, since a program can leave either
/// of them hanging.
fn converse(child: &mut Child, input: String) -> Option<(ExitStatus, Zeroizing<Vec<u8>>)> {
    let deadline = Instant::now() + TIMEOUT;
    let mut stdin = child.stdin.take()?;
    let stdout = child.stdout.take()?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        // A program that breaks a pipe is judged by its status and its output.
        let _ = stdin.write_all(input.as_bytes());
        drop(stdin);
        let mut output = Zeroizing::new(Vec::with_capacity(2 * MAX_OUTPUT));
        let _ = stdout.take(MAX_OUTPUT as u64).read_to_end(&mut output);
        let _ = sender.send(output);
    });
    let output = receiver.recv_timeout(TIMEOUT).ok()?;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait().ok()? {
            return Some((status, output));
        }
        thread::sleep(Duration::from_millis(1));
    }
    None
}
