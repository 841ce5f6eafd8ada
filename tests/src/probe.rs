//! Drives the `probe` image, which embeds the library and runs whatever SQL a test gives it.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::{Value, json};

use crate::folder::{Folder, Server, program};

/// A simulated owner who has approved the probe for all tables, and its running broker.
pub struct Site {
    /// The owner's folder.
    pub folder: Folder,
    /// The owner's broker.
    pub broker: Server,
    /// The owner's public key.
    pub key: String,
}

/// A running probe, with a heap of 256 MiB. It is killed when it is dropped.
pub struct Probe {
    process: Child,
    answers: BufReader<std::process::ChildStdout>,
}

/// What the probe says of one job.
#[derive(Debug)]
pub struct Answer(pub Value);

/// A file among the images that `cargo xtask` built.
pub fn image(file: &str) -> PathBuf {
    PathBuf::from(
        std::env::var_os("ENCLAVE_QUERY_IMAGES").expect("run the tests with `cargo xtask test`"),
    )
    .join(file)
}

/// Rows with a rising `id`, a `key` that is the same numbers in a scattered order, and a `text`
/// that does not compress.
pub fn numbers(rows: i64) -> RecordBatch {
    let text = |id: i64| {
        format!(
            "{:032x}",
            (id as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
        )
    };
    let columns: [(_, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows))),
        (
            "key",
            Arc::new(Int64Array::from_iter_values(
                (0..rows).map(|id| id * 1_000_003 % rows),
            )),
        ),
        (
            "text",
            Arc::new(StringArray::from_iter_values((0..rows).map(text))),
        ),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

impl Site {
    /// Approves the probe in `folder`, and starts its broker.
    pub fn new(folder: Folder) -> Self {
        folder
            .run([
                "policy",
                "approve",
                "--name",
                "probe",
                "--tables",
                "*",
                image("probe.sgxs").to_str().unwrap(),
            ])
            .success();
        let introduction: toml::Table = folder.run(["owner", "export"]).success().parse().unwrap();
        Self {
            broker: folder.broker(),
            key: introduction["key"].as_str().unwrap().to_owned(),
            folder,
        }
    }

    /// A site with [`numbers`] published as `numbers`.
    pub fn with_numbers(rows: i64) -> Self {
        let folder = Folder::simulated();
        folder.publish("numbers", &[numbers(rows)]);
        Self::new(folder)
    }

    /// Starts the probe under an honest host, with settings such as `cache=0`.
    pub fn probe(&self, settings: &[&str]) -> Probe {
        self.probe_under("none", 0, settings)
    }

    /// Starts the probe under a host that tells `lie`, after `skip` truths. Its stderr goes to
    /// `host.log`.
    pub fn probe_under(&self, lie: &str, skip: usize, settings: &[&str]) -> Probe {
        let mut command = self
            .folder
            .other_command(program().with_file_name("crooked-host"));
        command.arg(image("probe.sgxs")).args([
            "local",
            &self.key,
            &self.broker.address,
            "storage",
            lie,
        ]);
        command.args([&skip.to_string(), "record"]).args(settings);
        Probe::start(command, &self.folder)
    }

    /// Kills the broker, does `work`, and starts another broker at the same address.
    pub fn without_broker<T>(&mut self, work: impl FnOnce() -> T) {
        self.broker.kill();
        work();
        self.broker = Server::start(self.folder.command([
            "--child",
            "broker",
            "--listen",
            &self.broker.address,
        ]));
    }
}

impl Probe {
    pub(crate) fn start(mut host: Command, folder: &Folder) -> Self {
        let log = std::fs::File::create(folder.path("host.log")).unwrap();
        let mut process = host
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        Self {
            answers: BufReader::new(process.stdout.take().unwrap()),
            process,
        }
    }

    /// Runs one job.
    #[track_caller]
    pub fn job(&mut self, job: Value) -> Answer {
        self.send(&job);
        self.answer()
            .unwrap_or_else(|| panic!("the enclave stopped on {:.200}", job.to_string()))
    }

    /// Starts one job.
    pub fn send(&mut self, job: &Value) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{job}").unwrap();
    }

    /// Waits for the job that was started, unless the enclave stops.
    pub fn answer(&mut self) -> Option<Answer> {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).ok().map(Answer)
    }

    /// Runs one statement.
    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> Answer {
        self.job(json!({ "sql": sql }))
    }

    /// Runs one statement as a stream, and prints neither its rows nor its error's detail.
    #[track_caller]
    pub fn discreetly(&mut self, sql: &str) -> Answer {
        self.job(json!({ "sql": sql, "discreet": true }))
    }

    /// The host's process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Answer {
    /// Asserts that the job succeeded, and gives its rows, with commas between cells and semicolons
    /// between rows.
    #[track_caller]
    pub fn rows(&self) -> String {
        self.cells()
            .iter()
            .map(|row| row.join(","))
            .collect::<Vec<_>>()
            .join(";")
    }

    /// Asserts that the job succeeded, and gives its cells.
    #[track_caller]
    pub fn cells(&self) -> Vec<Vec<String>> {
        assert!(self.0["error"].is_null(), "{}", self.0);
        serde_json::from_value(self.0["rows"].clone()).unwrap()
    }

    /// Asserts that the job failed with an error of `kind`, whose detail has `reason`.
    #[track_caller]
    pub fn fails(&self, kind: &str, reason: &str) {
        assert_eq!(self.0["error"], kind, "{:.600}", self.0.to_string());
        assert!(
            self.0["detail"]
                .as_str()
                .unwrap_or_default()
                .contains(reason),
            "{reason:?} is not in {}",
            self.0
        );
    }

    /// One of the trailer's statistics.
    #[track_caller]
    pub fn statistic(&self, name: &str) -> u64 {
        self.0["trailer"]["statistics"][name]
            .as_u64()
            .unwrap_or_else(|| panic!("no {name} in {}", self.0))
    }
}
