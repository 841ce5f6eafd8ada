//! An owner with a table that is worth three workers, and the enclaves that serve it.

use std::path::{Path, PathBuf};

use arrow::util::pretty::pretty_format_batches;
use enclave_query_client::{Identity, Profile, Result, Session, WorkerStatistics};
use futures::TryStreamExt;
use serde_json::Value;

use crate::folder::{Folder, Server};
use crate::probe::numbers;

/// The rows of `big`. The table `small` has the first thousand.
pub const ROWS: i64 = 800_000;

/// Sends every query that can be split to the workers.
pub const FORCE_WORKERS: &str = "SET enclave_query.force_workers = true";

/// A folder with its broker running.
#[derive(Debug)]
pub struct Cluster {
    /// The owner's folder, which all the enclaves start from.
    pub folder: Folder,
    /// Its broker.
    pub broker: Server,
}

/// A service, and the session of the folder's analyst with it.
#[derive(Debug)]
pub struct Coordinator {
    /// The session.
    pub session: Session,
    /// The service's profile.
    pub profile: PathBuf,
    _service: Server,
}

impl Cluster {
    /// Publishes `big` and `small`, and starts the broker.
    pub fn publish() -> Self {
        let folder = Folder::simulated();
        let rows = numbers(ROWS);
        folder.publish("small", &[rows.slice(0, 1000)]);
        folder.publish("big", &[rows]);
        Self {
            broker: folder.broker(),
            folder,
        }
    }

    /// Starts a worker, with more flags.
    pub fn worker(&self, flags: &[&str]) -> Server {
        self.folder.start(
            &[
                &["serve", "--worker", "--broker", &self.broker.address],
                flags,
            ]
            .concat(),
        )
    }

    /// Starts a service that has these workers, if any.
    pub async fn coordinator(&self, workers: &[&str]) -> Coordinator {
        let list = workers.join(",");
        let listed: &[&str] = if workers.is_empty() {
            &[]
        } else {
            &["--workers", &list]
        };
        let service = self.folder.start(
            &[
                &["serve", "--threads", "2", "--broker", &self.broker.address],
                listed,
            ]
            .concat(),
        );
        let profile = self.folder.write(
            format!("{}.toml", service.id()),
            self.folder.profile(&service.address),
        );
        Coordinator {
            session: self.connect(&profile).await,
            profile,
            _service: service,
        }
    }

    /// A session of the analyst's, which uses workers whether or not they are quicker.
    pub async fn connect(&self, profile: &Path) -> Session {
        let identity = Identity::load(self.folder.path("analyst.key")).unwrap();
        let profile = Profile::load(profile).unwrap();
        let mut session = Session::connect(&profile, &identity).await.unwrap();
        let done = session.query(FORCE_WORKERS, None).await.unwrap();
        done.try_collect::<Vec<_>>().await.unwrap();
        session
    }

    /// The audit log's lines for one kind of event.
    pub fn audit(&self, event: &str) -> Vec<Value> {
        let log = self.folder.read("audit.jsonl");
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| line["event"] == event)
            .collect()
    }
}

impl Coordinator {
    /// The answer as a table of text, and the workers' part in it.
    pub async fn ask(&mut self, sql: &str) -> Result<(String, Vec<WorkerStatistics>)> {
        let mut rows = self.session.query(sql, None).await?;
        let batches: Vec<_> = (&mut rows).try_collect().await?;
        Ok((
            pretty_format_batches(&batches).unwrap().to_string(),
            rows.trailer().unwrap().statistics.workers.clone(),
        ))
    }
}
