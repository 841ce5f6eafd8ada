//! The service outlives what its analysts do to it, and tells its operator how it is.

mod isolation;

use std::net::TcpStream;
use std::time::Duration;

use enclave_query_client::{Error, Kind, Session};
use enclave_query_tests::folder::{ENDLESS, Folder, Outcome, Server, collect};
use enclave_query_tests::{people, probe, signal};
use futures::TryStreamExt;
use tokio::runtime::Runtime;

/// An owner's folder, with its broker, and a service that has its endpoints on.
struct Site {
    service: Server,
    broker: Server,
    folder: Folder,
    runtime: Runtime,
}

impl Site {
    fn new(folder: Folder, flags: &[&str]) -> Self {
        let broker = folder.broker();
        let service = folder.start(
            &[
                &[
                    "serve",
                    "--broker",
                    &broker.address,
                    "--metrics",
                    "127.0.0.1:0",
                ],
                flags,
            ]
            .concat(),
        );
        folder.write("profile.toml", folder.profile(&service.address));
        Self {
            service,
            broker,
            folder,
            runtime: Runtime::new().unwrap(),
        }
    }

    /// With an image of its own, made by these flags of `sign`.
    fn resized(folder: Folder, sizes: &[&str], flags: &[&str]) -> Self {
        folder
            .run([&["sign", "--output", "sized.sgxs"], sizes].concat())
            .success();
        folder
            .run(["policy", "approve", "--service", "sized.sgxs"])
            .success();
        Self::new(folder, &[&["--image", "sized.sgxs"], flags].concat())
    }

    fn connect(&self) -> Session {
        let profile =
            enclave_query_client::Profile::load(self.folder.path("profile.toml")).unwrap();
        let identity =
            enclave_query_client::Identity::load(self.folder.path("analyst.key")).unwrap();
        self.runtime
            .block_on(Session::connect(&profile, &identity))
            .unwrap()
    }

    /// The number of rows in the answer.
    fn ask(&self, session: &mut Session, sql: &str) -> Result<usize, Error> {
        Ok(self
            .runtime
            .block_on(collect(session, sql))?
            .iter()
            .map(|batch| batch.num_rows())
            .sum())
    }

    fn sql(&self, sql: &str) -> Outcome {
        self.folder
            .run(["sql", "--profile", "profile.toml", "--format", "csv", sql])
    }

    fn get(&self, path: &str) -> (u16, String) {
        let log = self.service.log();
        let url = log
            .split_whitespace()
            .find(|word| word.starts_with("http://127.0.0.1:"))
            .unwrap();
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .build()
            .unwrap();
        let response = client.get(format!("{url}{path}")).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    fn metric(&self, name: &str) -> u64 {
        let (_, page) = self.get("/metrics");
        let value = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("enclave_query_{name} ")));
        value
            .unwrap_or_else(|| panic!("{name} is not in {page}"))
            .parse()
            .unwrap()
    }

    fn await_health(&self, status: u16, state: &str) {
        let mut looks = (0..600).inspect(|_| std::thread::sleep(Duration::from_millis(50)));
        assert!(
            looks.any(|_| self.get("/health") == (status, format!("{state}\n"))),
            "it was never {state}"
        );
    }

    /// The process that holds the enclave.
    fn runner(&self) -> String {
        let id = self.service.id();
        std::fs::read_to_string(format!("/proc/{id}/task/{id}/children"))
            .unwrap()
            .trim()
            .to_owned()
    }
}

/// A query inside itself, so many times.
fn nested(levels: usize, around: fn(&str) -> String) -> String {
    (0..levels).fold("SELECT 1".to_owned(), |inner, _| around(&inner))
}

#[test]
fn queries_built_to_exhaust_memory_fail_and_the_next_one_works() {
    let folder = Folder::simulated();
    folder.publish("numbers", &[probe::numbers(100_000)]);
    let site = Site::resized(folder, &["--heap", "96MiB", "--threads", "4"], &[]);
    // Each of its batches has two rows, so it fills the heap with small blocks.
    let doubling = "SELECT 1 AS n UNION ALL SELECT n FROM r, (VALUES (1), (2))";
    let queries = [
        (
            "SELECT array_agg(a.text) FROM numbers a, numbers b".to_owned(),
            Kind::Memory,
            "Raise",
        ),
        (
            "SELECT repeat('x', 2000000000)".to_owned(),
            Kind::Memory,
            "Raise",
        ),
        (
            format!("WITH RECURSIVE r AS ({doubling}) SELECT count(*) FROM r"),
            Kind::Memory,
            "Raise",
        ),
        (
            format!("SELECT {}1{}", "(".repeat(10_000), ")".repeat(10_000)),
            Kind::Sql,
            "levels of nesting",
        ),
        (
            format!(
                "SELECT 1 FROM numbers WHERE {}",
                ["id = 1"; 10_000].join(" OR ")
            ),
            Kind::Sql,
            "over the limit",
        ),
        (
            nested(20, |inner| {
                format!("SELECT nullif(id, 0) FROM numbers WHERE nullif(id, 1) NOT IN ({inner})")
            }),
            Kind::Sql,
            "over 50000 steps",
        ),
        (
            nested(15, |inner| {
                format!("SELECT sum(id) OVER w FROM numbers WINDOW w AS (ORDER BY ({inner}))")
            }),
            Kind::Sql,
            "named windows have over",
        ),
        (
            format!(
                "WITH w AS (VALUES ({})) SELECT 1 FROM w a NATURAL JOIN w b",
                ["1"; 501].join(",")
            ),
            Kind::Sql,
            "may have 500 keys",
        ),
    ];
    let mut session = site.connect();
    for (sql, kind, reason) in queries {
        let error = site.ask(&mut session, &sql).unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(reason),
            "{sql:.60} gave {error}"
        );
        assert_eq!(
            site.ask(&mut session, "SELECT DISTINCT key FROM numbers")
                .unwrap(),
            100_000,
            "after {sql:.60}"
        );
    }
    assert_eq!(site.metric("restarts_total"), 0);
}

#[test]
fn wide_rows_and_distinct_counts_spill() {
    let folder = Folder::simulated();
    folder.publish("numbers", &[probe::numbers(3_000_000)]);
    let site = Site::new(folder, &["--memory", "64MiB"]);
    let wide = "(SELECT id, repeat(text, 64) AS text FROM numbers WHERE id < 100000)";
    let sort = format!("SELECT * FROM {wide} ORDER BY text");
    assert_eq!(site.ask(&mut site.connect(), &sort).unwrap(), 100_000);
    let numbered = format!("SELECT text, row_number() OVER (ORDER BY text) AS place FROM {wide}");
    let totals = format!("SELECT sum(place) AS a, sum(length(text)) AS b FROM ({numbered})");
    assert_eq!(site.sql(&totals).success(), "a,b\n5000050000,204800000\n");
    let counts = "SELECT count(DISTINCT text) AS a, count(DISTINCT key / 2) AS b, count(*) AS c FROM numbers";
    assert_eq!(
        site.sql(counts).success(),
        "a,b,c\n3000000,1500000,3000000\n"
    );
}

/// The limits on SQL suit the default stack, so a statement within them overflows a much smaller
/// one.
#[test]
fn an_enclave_that_aborts_is_replaced_on_the_same_address() {
    let site = Site::resized(
        people::folder(),
        &["--heap", "256MiB", "--stack", "256KiB"],
        &[],
    );
    let mut bystander = site.connect();
    site.sql(&format!("SELECT id{} FROM people", " + 1".repeat(990)))
        .failure(1, "the enclave stopped");
    assert_eq!(
        site.ask(&mut bystander, "SELECT 1").unwrap_err().kind(),
        Kind::Connection
    );

    assert_eq!(
        site.sql("SELECT sum(id) AS n FROM people").success(),
        "n\n10\n"
    );
    assert_eq!(site.metric("restarts_total"), 1);
    assert!(
        site.service.log().contains("stack overflow"),
        "{}",
        site.service.log()
    );
}

#[test]
fn restarts_slow_down_and_health_follows_them() {
    let site = Site::new(Folder::simulated(), &[]);
    site.await_health(200, "serving");
    for pause in [0, 1] {
        signal::send("KILL", site.runner());
        if pause > 0 {
            site.await_health(503, "starting");
        }
        // It waits in the socket's queue for the next enclave.
        assert_eq!(site.sql("SELECT 1 AS n").success(), "n\n1\n");
        assert!(
            site.service
                .log()
                .contains(&format!("a new one starts in {pause} s"))
        );
    }
    assert_eq!([site.metric("up"), site.metric("restarts_total")], [1, 2]);

    signal::send("STOP", site.runner());
    let health = site.get("/health");
    signal::send("CONT", site.runner());
    assert_eq!(health, (503, "unresponsive\n".to_owned()));
}

#[test]
fn an_enclave_that_cannot_start_is_not_tried_again() {
    let folder = Folder::simulated();
    let outcome = folder.run([
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--image",
        "missing.sgxs",
    ]);
    assert_eq!(
        outcome
            .failure(1, "did not start")
            .stderr
            .matches("cannot load missing.sgxs")
            .count(),
        1
    );
}

#[test]
fn a_draining_service_says_so_and_refuses_newcomers() {
    let site = Site::new(Folder::simulated(), &[]);
    let mut session = site.connect();
    let mut rows = site.runtime.block_on(session.query(ENDLESS, None)).unwrap();
    signal::send("TERM", site.service.id());
    site.await_health(503, "draining");
    assert!(TcpStream::connect(&site.service.address).is_err());
    assert!(site.runtime.block_on(rows.try_next()).unwrap().is_some());
    drop(rows);
    assert!(site.service.wait().success());
}

#[test]
fn metrics_count_what_the_host_serves_and_hold_only_numbers() {
    let folder = Folder::simulated();
    folder.publish("numbers", &[probe::numbers(1_000_000)]);
    let site = Site::new(folder, &["--memory", "48MB", "--threads", "2"]);
    site.await_health(200, "serving");
    let counts = || {
        [
            "connections_total",
            "storage_read_bytes_total",
            "spill_written_bytes_total",
        ]
        .map(|it| site.metric(it))
    };
    assert_eq!(counts(), [0, 0, 0]);
    assert_eq!(
        site.ask(&mut site.connect(), "SELECT * FROM numbers ORDER BY key")
            .unwrap(),
        1_000_000
    );
    let [connections, read, spilled] = counts();
    assert!(
        connections == 1 && read > 16_000_000 && spilled > 16_000_000,
        "{:?}",
        counts()
    );
    assert_eq!(
        [
            site.metric("storage_failures_total"),
            site.metric("broker_failures_total")
        ],
        [0, 0]
    );

    for line in site
        .get("/metrics")
        .1
        .lines()
        .filter(|line| !line.starts_with("# "))
    {
        let (name, value) = line.split_once(' ').unwrap();
        assert!(
            name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'))
                && value.parse::<u64>().is_ok(),
            "{line}"
        );
    }
    assert_eq!(site.get("/").0, 404);
}
