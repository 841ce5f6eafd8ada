//! Keeps a service running. A process can run only one enclave, and a fault in that enclave ends
//! the process, so each enclave gets a runner process of its own.
//!
//! The supervisor holds the listening socket, so analysts who connect between two enclaves wait in
//! its queue. A runner gets that socket as its stdin, and as its stdout a link to the supervisor,
//! on which it reports its counters.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::monitor::Monitor;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// An enclave that has run for this long is not part of a series of failures.
const STEADY: Duration = Duration::from_secs(60);

/// Serves one address with one enclave after another.
#[derive(Debug)]
pub struct Supervisor {
    /// Where analysts connect.
    pub listener: TcpListener,
    /// Where `/health` and `/metrics` are served, if anywhere.
    pub monitor: Option<TcpListener>,
    /// How long running queries get to end after SIGTERM.
    pub drain_time: Duration,
}

/// Bounds the rate of restarts. It never gives up, or one analyst could end the service for all.
#[derive(Default)]
struct Backoff(Duration);

impl Supervisor {
    /// Serves until SIGTERM. `runner` makes a command that calls
    /// [`Launch::run_supervised`](crate::Launch).
    ///
    /// It fails if the first enclave stops before it serves, since no later one would do better.
    pub fn run(self, runner: impl Fn() -> Command) -> Result<()> {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(self.supervise(runner))
    }

    async fn supervise(mut self, runner: impl Fn() -> Command) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let monitor = Arc::new(Monitor::default());
        let mut backoff = Backoff::default();
        if let Some(listener) = self.monitor.take() {
            monitor.serve(listener)?;
        }
        loop {
            let start = Instant::now();
            let mut enclave = std::pin::pin!(self.run_one(runner(), &monitor));
            let status = tokio::select! {
                biased;
                _ = terminate.recv() => return self.drain(enclave, &monitor).await,
                status = &mut enclave => status?,
            };
            if status.success() {
                return Ok(());
            }
            ensure!(monitor.has_served(), "the enclave did not start ({status})");
            let pause = backoff.after(start.elapsed());
            tracing::warn!(
                "the enclave stopped ({status}): a new one starts in {} s",
                pause.as_secs()
            );
            if tokio::time::timeout(pause, terminate.recv()).await.is_ok() {
                return Ok(());
            }
            monitor.count_restart();
        }
    }

    async fn run_one(&self, mut runner: Command, monitor: &Monitor) -> Result<ExitStatus> {
        let (link, theirs) = UnixStream::pair()?;
        link.set_nonblocking(true)?;
        runner
            .stdin(OwnedFd::from(self.listener.try_clone()?))
            .stdout(OwnedFd::from(theirs));
        let mut process = tokio::process::Command::from(runner)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start the enclave's runner")?;
        Ok(tokio::join!(process.wait(), monitor.follow(link.try_into()?)).0?)
    }

    /// Shutting the socket down refuses new analysts, and tells the runner that no more will come.
    async fn drain(
        &self,
        enclave: impl Future<Output = Result<ExitStatus>>,
        monitor: &Monitor,
    ) -> Result<()> {
        monitor.drain();
        TcpStream::from(OwnedFd::from(self.listener.try_clone()?)).shutdown(Shutdown::Read)?;
        let Ok(status) = tokio::time::timeout(self.drain_time, enclave).await else {
            tracing::warn!(
                "queries still run {:?} after SIGTERM, and are cut off",
                self.drain_time
            );
            return Ok(());
        };
        let status = status?;
        ensure!(
            status.success(),
            "the enclave stopped before its queries had ended ({status})"
        );
        Ok(())
    }
}

impl Backoff {
    /// The pause after an enclave that ran for `lifetime`.
    fn after(&mut self, lifetime: Duration) -> Duration {
        let pause = if lifetime < STEADY {
            self.0
        } else {
            Duration::ZERO
        };
        self.0 = (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_until_an_enclave_is_steady() {
        let mut backoff = Backoff::default();
        let lifetimes = [5, 5, 5, 5, 5, 5, 5, 59, 60, 5].map(Duration::from_secs);
        assert_eq!(
            lifetimes.map(|lifetime| backoff.after(lifetime).as_secs()),
            [0, 1, 2, 4, 8, 16, 30, 30, 0, 1]
        );
    }
}
