//! The line that shows a long query's progress, where stderr is a terminal.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use console::{Term, is_dumb, truncate_str};
use enclave_query_client::Progress;
use tokio::sync::watch;
use tokio::time::timeout;

/// A query that ends sooner shows nothing.
const DELAY: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(200);

/// It is wiped when dropped. A terminal that cannot be written is no reason to stop a query.
pub(super) struct ProgressLine {
    terminal: Option<Term>,
    reports: watch::Sender<Option<Progress>>,
    started: Instant,
    /// How long after the start it is next drawn.
    due: Duration,
    is_drawn: bool,
}

impl ProgressLine {
    pub(super) fn start() -> Self {
        let stderr = Term::stderr();
        Self {
            terminal: (stderr.is_term() && !is_dumb()).then_some(stderr),
            reports: watch::Sender::new(None),
            started: Instant::now(),
            due: DELAY,
            is_drawn: false,
        }
    }

    /// Where to put the service's reports, if anyone will see them. Without any, the line has only
    /// the time.
    pub(super) fn reports(&self) -> Option<watch::Sender<Option<Progress>>> {
        self.terminal.is_some().then(|| self.reports.clone())
    }

    /// Keeps the line up to date until `work` is done.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        while self.terminal.is_some() {
            if self.started.elapsed() >= self.due {
                self.draw();
            }
            if let Ok(outcome) = timeout(REDRAW, &mut work).await {
                return outcome;
            }
        }
        work.await
    }

    /// Makes way for other output, until the next redraw.
    pub(super) fn wipe(&mut self) {
        if let Some(terminal) = &self.terminal
            && std::mem::take(&mut self.is_drawn)
        {
            let _ = terminal.clear_line();
        }
    }

    /// Makes way for good.
    pub(super) fn stop(&mut self) {
        self.wipe();
        self.terminal = None;
    }

    fn draw(&mut self) {
        self.wipe();
        let Some(terminal) = &self.terminal else {
            return;
        };
        let elapsed = self.started.elapsed();
        let text = describe(elapsed, *self.reports.borrow());
        // A line that wraps cannot be wiped.
        let (_, columns) = terminal.size();
        let width = usize::from(columns).saturating_sub(1);
        let _ = terminal.write_str(&truncate_str(&text, width, ""));
        self.is_drawn = true;
        self.due = elapsed + REDRAW;
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.wipe();
    }
}

fn describe(elapsed: Duration, progress: Option<Progress>) -> String {
    let time = humantime::format_duration(Duration::from_secs(elapsed.as_secs()));
    match progress {
        Some(progress) => format!(
            "running for {time}: {} read, {} pruned",
            ByteSize(progress.bytes_read),
            ByteSize(progress.bytes_pruned)
        ),
        None => format!("running for {time}"),
    }
}

#[cfg(test)]
mod tests {
    use enclave_query_client::Statistics;

    use super::*;

    #[test]
    fn the_line_has_only_the_time_where_figures_are_withheld() {
        let elapsed = Duration::from_millis(61_700);
        assert_eq!(describe(elapsed, None), "running for 1m 1s");

        let mut statistics = Statistics::default();
        statistics.bytes_read = 12;
        statistics.bytes_pruned = 34;
        assert_eq!(
            describe(elapsed, Some(statistics.into())),
            "running for 1m 1s: 12 B read, 34 B pruned"
        );
    }
}
