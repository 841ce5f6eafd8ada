//! What the supervisor knows of its enclave, as `/health` and, in Prometheus's text format,
//! `/metrics`.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Notify, watch};

use crate::counters::COUNTERS;

/// How long a runner may take to report.
const PATIENCE: Duration = Duration::from_secs(3);

/// From a runner: whether its enclave has stopped saying that it can run a query, and its counts.
pub(crate) type Report = (bool, Vec<u64>);

#[derive(Default)]
pub(crate) struct Monitor {
    /// The runner's last report. There is one for as long as an enclave serves.
    report: watch::Sender<Option<Report>>,
    asked: Notify,
    has_served: AtomicBool,
    is_draining: AtomicBool,
    restarts: AtomicU64,
}

impl Monitor {
    /// Call it inside a tokio runtime.
    pub(crate) fn serve(self: &Arc<Self>, listener: TcpListener) -> Result<()> {
        listener.set_nonblocking(true)?;
        let routes = Router::new()
            .route("/health", get(health))
            .route("/metrics", get(metrics));
        let server = axum::serve(
            tokio::net::TcpListener::from_std(listener)?,
            routes.with_state(self.clone()),
        );
        tokio::spawn(server.into_future());
        Ok(())
    }

    /// Passes questions to a runner, and takes its reports, until it ends.
    pub(crate) async fn follow(&self, mut link: UnixStream) {
        let (reports, mut questions) = link.split();
        let mut reports = BufReader::new(reports).lines();
        loop {
            tokio::select! {
                () = self.asked.notified() => drop(questions.write_all(b"?").await),
                line = reports.next_line() => {
                    let Ok(Some(line)) = line else { break };
                    self.has_served.store(true, Relaxed);
                    self.report.send_replace(Some(serde_json::from_str(&line).unwrap_or_default()));
                }
            }
        }
        self.report.send_replace(None);
    }

    /// Whether any enclave has got as far as waiting for analysts.
    pub(crate) fn has_served(&self) -> bool {
        self.has_served.load(Relaxed)
    }

    pub(crate) fn count_restart(&self) {
        self.restarts.fetch_add(1, Relaxed);
    }

    pub(crate) fn drain(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// The service's state in a word, and fresh counts if there are any.
    async fn look(&self) -> (&'static str, Vec<u64>) {
        let mut report = self.report.subscribe();
        if report.borrow().is_some() {
            self.asked.notify_one();
            if tokio::time::timeout(PATIENCE, report.changed())
                .await
                .is_err()
            {
                return ("unresponsive", Vec::new());
            }
        }
        let report = report.borrow().clone();
        let state = match report {
            _ if self.is_draining.load(Relaxed) => "draining",
            Some((true, _)) => "stuck",
            Some((false, _)) => SERVING,
            None => "starting",
        };
        (state, report.unwrap_or_default().1)
    }
}

const SERVING: &str = "serving";

async fn health(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    let (state, _) = monitor.look().await;
    (
        if state == SERVING {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        format!("{state}\n"),
    )
}

async fn metrics(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    let (state, counts) = monitor.look().await;
    let metric = |name: &str, kind, help, value: u64| {
        let name = format!("enclave_query_{name}");
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n")
    };
    let mut text = metric(
        "up",
        "gauge",
        "Whether an enclave can run a query.",
        (state == SERVING).into(),
    );
    text += &metric(
        "restarts_total",
        "counter",
        "Enclaves started after the first.",
        monitor.restarts.load(Relaxed),
    );
    for (counter, value) in COUNTERS.iter().zip(counts) {
        text += &metric(
            &format!("{}_total", counter.name),
            "counter",
            counter.help,
            value,
        );
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
