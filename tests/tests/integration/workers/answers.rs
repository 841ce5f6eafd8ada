//! Workers give the answers that one enclave gives, under the same rules.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use enclave_query_client::Kind;
use enclave_query_tests::cluster::{Cluster, FORCE_WORKERS, ROWS};
use enclave_query_tests::folder::{Folder, Outcome};
use enclave_query_tests::probe::image;
use serde_json::{Value, json};

use super::{SHUFFLE, shuffle, working};

const SPLIT: &[&str] = &[
    "SELECT id % 7 AS g, count(*), sum(key), min(text), avg(id) FROM big GROUP BY 1 ORDER BY 1",
    "SELECT count(DISTINCT key % 1000), median(id), max(text) FROM big WHERE text LIKE '%ab%'",
    "SELECT * FROM big ORDER BY key DESC LIMIT 5 OFFSET 3",
    "SELECT count(*), sum(a.id - b.id * 2) FROM big a JOIN big b ON a.key = b.id WHERE b.key % 3 = 0",
    "SELECT count(*), count(s.text), sum(b.id) FROM big b LEFT JOIN small s ON b.key = s.id",
    "SELECT count(*), count(b.id) FROM small s LEFT JOIN big b ON s.id * 1000 = b.key",
    "SELECT count(*), count(s.id), count(b.id) FROM small s FULL JOIN big b ON s.id * 1000 = b.key",
    "SELECT count(*) FROM small s WHERE NOT EXISTS (SELECT 1 FROM big b WHERE b.key = s.id * 1000)",
    "SELECT count(*) FROM big WHERE id IN (SELECT key FROM small) OR id = 17",
    "SELECT count(*) FROM small WHERE id NOT IN (SELECT nullif(max(id), 799999) FROM big GROUP BY id % 3)",
    "SELECT count(*) FROM big WHERE key > (SELECT avg(id) FROM big)",
    "SELECT count(*) FROM big b, small s WHERE s.id < 3 AND b.id < s.key",
    "SELECT count(*), sum(b.key + s.id) FROM big b CROSS JOIN small s WHERE s.id < 3",
    "SELECT count(*) FROM big b, small s WHERE s.id < 3 AND b.key % 5 = 0",
    "SELECT count(*) FROM (SELECT 1 FROM big WHERE key % 2 = 0 LIMIT 300000)",
    "SELECT count(*) FROM big b JOIN (SELECT key FROM big WHERE key % 2 = 0 LIMIT 1000) l ON b.id = l.key",
    "SELECT sum(n * id) FROM (SELECT id, row_number() OVER (PARTITION BY id % 5000 ORDER BY key) AS n FROM big)",
    "SELECT id % 2 AS a, key % 3 AS b, count(*) FROM big GROUP BY ROLLUP (id % 2, key % 3) ORDER BY 1, 2",
    "SELECT count(*), sum(n) FROM (SELECT id AS n FROM big UNION ALL SELECT count(DISTINCT key) FROM small UNION ALL SELECT 1)",
    "SELECT id % 2 AS g, array_agg(named_struct('t', text) ORDER BY id) FROM big WHERE key % 199999 = 0 GROUP BY 1 ORDER BY 1",
    "SELECT arrow_cast(left(text, 1), 'Dictionary(Int32, Utf8)') AS d, count(*) FROM big GROUP BY 1 ORDER BY 1",
    "SELECT date_part('hour', to_timestamp(id)) AS h, min(to_timestamp(id)), count(*) FROM big GROUP BY 1 ORDER BY 1",
    "SELECT text FROM big WHERE key < 0 OR length(text) = 0",
];

const WHOLE: &[&str] = &[
    "SELECT sum(key) FROM small",
    "SELECT count(*) FROM big",
    "SELECT sum(key) FROM big WHERE id < 1000",
    "SELECT count(*) OVER (PARTITION BY key), rank() OVER (PARTITION BY key ORDER BY id) FROM big WHERE key = 7",
    "SELECT sum(n) FROM (SELECT count(*) FILTER (WHERE key < 9) OVER (PARTITION BY id % 7) AS n FROM big)",
    "SELECT count(n) FROM (SELECT lag(nullif(key % 3, 0)) IGNORE NULLS OVER (PARTITION BY id % 7 ORDER BY id) AS n FROM big)",
    "SELECT sum(a), sum(b) FROM (SELECT lag(id) OVER (PARTITION BY id % 7 ORDER BY id) AS a, lag(id) OVER (PARTITION BY id % 7 ORDER BY id DESC) AS b FROM big)",
    "WITH RECURSIVE r AS (SELECT 1::BIGINT AS n UNION ALL SELECT key FROM r JOIN big ON id = n WHERE n < 10) SELECT * FROM r",
];

#[tokio::test]
async fn workers_give_the_answers_of_one_enclave() {
    let cluster = Cluster::publish();
    let workers = [(); 3].map(|()| cluster.worker(&[]));
    let mut several = cluster
        .coordinator(&workers.each_ref().map(|worker| &*worker.address))
        .await;
    let mut one = cluster.coordinator(&[]).await;
    for sql in ["SET TIME ZONE = 'Asia/Kolkata'"].iter().chain(WHOLE) {
        assert_eq!(
            several.ask(sql).await.unwrap(),
            one.ask(sql).await.unwrap(),
            "{sql}"
        );
    }
    let second_row = "SELECT count(*) FROM big WHERE key = (SELECT id FROM small WHERE id < 2)";
    assert_eq!(several.ask(second_row).await.unwrap_err().kind(), Kind::Sql);
    assert_eq!(cluster.audit("share").len(), 0);

    let (_, shares) = several.ask("SELECT max(text) FROM big").await.unwrap();
    let total: u64 = shares.iter().map(|worker| worker.bytes_read).sum();
    assert!(
        shares.len() == 3
            && shares
                .iter()
                .all(|worker| (4 * worker.bytes_read / total) == 1),
        "{shares:?}"
    );
    for sql in SPLIT {
        let (answer, shares) = several
            .ask(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!(answer, one.ask(sql).await.unwrap().0, "{sql}");
        assert!(
            shares.len() == 3 && shares.iter().all(|worker| worker.left_out.is_none()),
            "{sql}: {shares:?}"
        );
    }
    let error = several
        .ask("SELECT sum(1 / (key - 5)) FROM big")
        .await
        .unwrap_err();
    assert!(
        error.kind() == Kind::Sql && error.to_string().contains("by zero"),
        "{error}"
    );

    for explain in ["EXPLAIN", "EXPLAIN ANALYZE"] {
        let (plan, _) = several.ask(&format!("{explain} {SHUFFLE}")).await.unwrap();
        assert!(
            [
                "Stage 1",
                "Stage 2",
                "NetworkShuffleExec",
                "VerifiedScanExec"
            ]
            .iter()
            .all(|part| plan.contains(part)),
            "{plan}"
        );
    }
    let printed = cluster
        .folder
        .run([
            "sql",
            "--stats",
            "--profile",
            several.profile.to_str().unwrap(),
            &format!("{FORCE_WORKERS}; {SHUFFLE}"),
        ])
        .stderr;
    assert!(
        workers
            .iter()
            .all(|worker| printed.contains(&format!("{} read ", worker.address))),
        "{printed}"
    );

    let shared = cluster.audit("share").pop().unwrap();
    let joined = cluster.audit("join").pop().unwrap();
    assert_eq!(
        (
            shared["workers"].as_array().unwrap().len(),
            &shared["versions"]
        ),
        (3, &serde_json::json!([1]))
    );
    assert!(
        ["coordinator", "workers", "tables", "versions", "analyst"]
            .iter()
            .all(|key| shared[key] == joined[key])
    );
}

#[tokio::test]
async fn workers_keep_to_the_policy_and_verify_what_they_read() {
    let cluster = Cluster::publish();
    let workers = [(); 2].map(|()| cluster.worker(&["--cache", "0"]));
    let mut coordinator = cluster
        .coordinator(&workers.each_ref().map(|worker| &*worker.address))
        .await;
    shuffle(&mut coordinator, 2).await;

    let files = fs::read_dir(cluster.folder.path("storage"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let largest = files
        .max_by_key(|path| path.metadata().unwrap().len())
        .unwrap();
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .open(&largest)
        .unwrap();
    let mut byte = [0];
    let middle = file.metadata().unwrap().len() / 2;
    file.read_exact_at(&mut byte, middle).unwrap();
    file.write_all_at(&[!byte[0]], middle).unwrap();
    let error = coordinator
        .ask("SELECT max(text), max(id + key) FROM big")
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), cluster.audit("share").len()),
        (Kind::Integrity, 2),
        "{error}"
    );
    file.write_all_at(&byte, middle).unwrap();
    assert_eq!(
        working(
            &coordinator
                .ask("SELECT max(text), max(id + key) FROM big")
                .await
                .unwrap()
                .1
        ),
        2
    );

    let key = cluster.folder.run(["identity", "show"]).success();
    cluster
        .folder
        .run(["analyst", "add", "local", key.trim(), "--tables", "big.key"])
        .success();
    assert!(
        coordinator
            .ask("SELECT max(key + 1) FROM big")
            .await
            .unwrap()
            .0
            .contains(&ROWS.to_string())
    );
    assert_eq!(cluster.audit("share").len(), 4);
    assert!(
        coordinator
            .ask(SHUFFLE)
            .await
            .unwrap_err()
            .to_string()
            .contains("text")
    );
    cluster.folder.run(["analyst", "revoke", "local"]).success();
    assert_eq!(
        coordinator
            .ask("SELECT max(key + 1) FROM big")
            .await
            .unwrap_err()
            .kind(),
        Kind::Refused
    );
}

#[tokio::test]
async fn a_query_that_would_shuffle_most_of_its_rows_stays_on_the_coordinator() {
    let cluster = Cluster::publish();
    let workers = [(); 2].map(|()| cluster.worker(&[]));
    let addresses = workers.each_ref().map(|worker| &*worker.address);
    let mut coordinator = cluster.coordinator(&addresses).await;
    shuffle(&mut coordinator, 2).await;
    let unforced = "SET enclave_query.force_workers = false";
    coordinator.ask(unforced).await.unwrap();
    shuffle(&mut coordinator, 0).await;
    let sql = "SELECT count(*), sum(b.id) FROM big b JOIN small s ON b.key = s.id";
    assert_eq!(working(&coordinator.ask(sql).await.unwrap().1), 2);
}

/// The second finds one column in the workers' caches, and not the other.
#[test]
fn coordinators_with_different_batch_sizes_share_workers() {
    let cluster = Cluster::publish();
    let workers = [(); 2].map(|()| cluster.worker(&[]));
    let addresses = format!("{},{}", workers[0].address, workers[1].address);
    let ask = |batch: &str, sql: &str| {
        let job = cluster
            .folder
            .write("job", json!({ "sql": sql }).to_string());
        let broker = &cluster.broker.address;
        let mut run = cluster
            .folder
            .command(["run", "--broker", broker, "--workers", &addresses]);
        run.arg(image("probe.sgxs"))
            .args(["no-functions", "threads=2", batch]);
        let printed = Outcome::of(run.stdin(fs::File::open(job).unwrap())).success();
        serde_json::from_str::<Value>(&printed).unwrap()["rows"][0][0].clone()
    };
    let total = (ROWS * (ROWS - 1) / 2).to_string();
    assert_eq!(ask("batch=1000", "SELECT sum(id) FROM big"), total);
    let both = "SELECT sum(id) FROM big WHERE key = id * 1000003 % ROWS";
    assert_eq!(
        ask("batch=3000", &both.replace("ROWS", &ROWS.to_string())),
        total
    );
    assert_eq!(cluster.audit("join").len(), 4);
}

#[test]
fn a_program_that_calls_execute_uses_workers() {
    let cluster = Cluster::publish();
    let priorities =
        StringArray::from_iter_values((0..ROWS).map(|row| ["high", "low"][row as usize % 2]));
    let orders =
        RecordBatch::try_from_iter([("o_orderpriority", Arc::new(priorities) as ArrayRef)])
            .unwrap();
    cluster.folder.publish("orders", &[orders]);
    let first = cluster.worker(&[]);
    let second = cluster.worker(&[]);
    let hello = image("hello.sgxs");
    // With more threads, so few rows would not be worth two workers.
    let mut run = cluster.folder.other_command("taskset");
    run.args(["--cpu-list", "0"])
        .arg(enclave_query_tests::folder::program());
    run.args([
        "run",
        "--broker",
        &cluster.broker.address,
        "--workers",
        &format!("{}, {}", first.address, second.address),
    ]);
    let printed = Outcome::of(run.arg(hello)).success();
    assert_eq!(
        printed.matches(&(ROWS / 2).to_string()).count(),
        2,
        "{printed}"
    );
    let joined = cluster.audit("join");
    assert!(
        joined.len() == 2 && joined.iter().all(|line| line["program"] == "hello"),
        "{joined:?}"
    );
}

#[test]
fn a_wrong_list_of_workers_is_named() {
    let folder = Folder::simulated();
    for (list, reason) in [
        ("127.0.0.1:1", "needs 2 to 32 addresses"),
        ("127.0.0.1:1,127.0.0.1:1", "127.0.0.1:1 twice"),
        ("127.0.0.1:1,127.0.0.1", "is not HOST:PORT"),
        ("127.0.0.1:1,0.0.0.0:2", "cannot connect to 0.0.0.0:2"),
    ] {
        folder
            .run(["serve", "--listen", "127.0.0.1:0", "--workers", list])
            .failure(2, reason);
    }
}
