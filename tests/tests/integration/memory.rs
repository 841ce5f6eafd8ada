//! The data's size does not matter, and no query ends the enclave. The probe has a heap of 256 MiB.

use std::sync::LazyLock;

use enclave_query_tests::folder::Folder;
use enclave_query_tests::probe::{Probe, Site, numbers};
use serde_json::json;

/// About 68 MB in memory, which is past the budget below.
static SITE: LazyLock<Site> = LazyLock::new(|| Site::with_numbers(1_000_000));
const TIGHT: &[&str] = &["memory=48000000"];

const SORT: &str = "SELECT count(*), sum(CASE WHEN key = place - 1 THEN 1 END), min(length(text))
    FROM (SELECT key, text, row_number() OVER (ORDER BY key) AS place FROM numbers)";

fn open_files(probe: &Probe) -> usize {
    let links = std::fs::read_dir(format!("/proc/{}/fd", probe.id())).unwrap();
    links
        .flatten()
        .flat_map(|link| link.path().read_link())
        .filter(|file| file.to_string_lossy().ends_with("(deleted)"))
        .count()
}

#[test]
fn sorts_aggregates_and_joins_finish_beyond_memory() {
    let queries = [
        (SORT, "1000000,1000000,32"),
        (
            "SELECT count(*), sum(total) FROM (SELECT text, sum(id) AS total FROM numbers GROUP BY text)",
            "1000000,499999500000",
        ),
        (
            "SELECT count(*), sum(a.key - b.key) FROM numbers a JOIN numbers b ON a.text = b.text",
            "1000000,0",
        ),
    ];
    let mut probe = SITE.probe(TIGHT);
    for (sql, expected) in queries {
        assert_eq!(probe.sql(sql).rows(), expected);
        // It did spill: with no room on the disk, it fails.
        SITE.probe_under("write-full", 0, TIGHT)
            .sql(sql)
            .fails("storage", "No space left on device [2J");
    }
}

#[test]
fn joins_on_long_texts_or_on_one_frequent_key_finish_beyond_memory() {
    let mut probe = SITE.probe(TIGHT);
    let long = "WITH t AS (SELECT id, repeat(text, 64) AS text FROM numbers WHERE id < 50000)
        SELECT count(*), sum(a.id - b.id) FROM t a JOIN t b ON a.text = b.text";
    assert_eq!(probe.sql(long).rows(), "50000,0");
    // Nine rows in ten of the smaller side have the key 0.
    let skewed = "SELECT count(*), count(DISTINCT a.text = b.text) FROM numbers a JOIN
        (SELECT CASE WHEN id % 10 = 0 THEN id ELSE 0 END AS k, text FROM numbers WHERE id < 900000) b
        ON a.id = b.k";
    assert_eq!(probe.sql(skewed).rows(), "900000,2");
}

/// The reader follows several writers, and must neither overtake one nor wait for the wrong one.
#[test]
fn rows_that_spill_on_their_way_between_threads_all_arrive() {
    let folder = Folder::simulated();
    let rows = numbers(96);
    for start in (0..96).step_by(8) {
        let file = format!("{start}.parquet");
        folder.write_parquet(&file, &[rows.slice(start, 8)]);
        let append = ["--append"].into_iter().filter(|_| start > 0);
        folder
            .run(["publish", "t", &file].into_iter().chain(append))
            .success();
    }
    let site = Site::new(folder);
    let mut probe = site.probe(&["path=low-memory", "batch=3", "spill=1000"]);
    let sql = "SELECT count(*), sum(id) FROM (
        SELECT id, key, -id, -key FROM t UNION SELECT id, key, -id, -key FROM t)";
    // A run spills only if its writers get ahead of its reader.
    let mut has_spilled = false;
    for _ in 0..50 {
        assert_eq!(probe.sql(sql).rows(), "96,4560");
        let figures = probe.sql(&format!("EXPLAIN ANALYZE {sql}")).rows();
        let mut repartitions = figures.lines().filter(|it| it.contains("RepartitionExec"));
        has_spilled |= repartitions.any(|it| !it.contains("spill_count=0"));
    }
    assert!(has_spilled);
}

#[test]
fn changed_spill_data_is_an_integrity_error() {
    let changes = ["spill-flip", "spill-swap", "spill-replay"].map(|lie| (lie, "was changed"));
    for (lie, reason) in changes.into_iter().chain([("spill-short", "cut short")]) {
        SITE.probe_under(lie, 3, TIGHT)
            .sql(SORT)
            .fails("integrity", reason);
    }
}

#[test]
fn spill_files_are_gone_after_an_answer_or_an_error() {
    let mut probe = SITE.probe(TIGHT);
    probe.sql("SELECT 1").rows();
    let before = open_files(&probe);
    probe.sql(SORT).rows();
    probe
        .sql(&SORT.replace("place - 1", "1 / (place - 500000)"))
        .fails("sql", "zero");
    // Each statement is a round trip behind the removals.
    assert!((0..100).any(|_| probe.sql("SELECT 1").rows() == "1" && open_files(&probe) == before));
}

#[test]
fn loading_more_than_fits_is_a_memory_error() {
    let load = json!({ "do": "load", "name": "numbers" });
    SITE.probe(TIGHT)
        .job(load.clone())
        .fails("memory", "Raise the memory limit");
    assert_eq!(SITE.probe(&[]).job(load).0, json!(false));
}

#[test]
fn queries_built_to_end_the_enclave_end_only_themselves() {
    let chain = |term: &str, glue: &str, count| vec![term; count].join(glue);
    let doubling: String = (1..40)
        .map(|n| {
            format!(
                ", t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM t{0})",
                n - 1
            )
        })
        .collect();
    let attacks = [
        ("SELECT array_agg(a.text) FROM numbers a, numbers b".to_owned(), "memory", "Raise"),
        ("SELECT repeat('x', 2000000000)".to_owned(), "memory", "Raise"),
        ("SELECT repeat(text, 4000) FROM numbers".to_owned(), "memory", "Raise"),
        ("SELECT range(1000000000000)".to_owned(), "sql", "too large"),
        (
            "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r, (VALUES (1), (2))) SELECT * FROM r"
                .to_owned(),
            "memory",
            "Raise",
        ),
        (format!("SELECT {}1{}", "(".repeat(10_000), ")".repeat(10_000)), "sql", "levels of nesting"),
        (format!("SELECT 1 FROM numbers WHERE {}", chain("id = 1", " OR ", 10_000)), "sql", "over the limit"),
        (format!("SELECT {}", chain("1", "+", 4000)), "sql", "over the limit"),
        (format!("SELECT {} true", "NOT ".repeat(9000)), "sql", ""),
        (format!("SELECT CAST(NULL AS {}INT{})", "ARRAY<".repeat(3000), " >".repeat(3000)), "sql", "over the limit"),
        (format!("SELECT CAST(NULL AS INT{})", "[]".repeat(4000)), "sql", "over the limit"),
        (chain("SELECT 1, 2", " UNION ALL ", 10_000), "sql", "over the limit"),
        (format!("SELECT 1 FROM {}", chain("numbers", ",", 10_000)), "sql", "over the limit"),
        (format!("WITH t0 AS (SELECT 1){doubling} SELECT * FROM t39"), "sql", "over the limit"),
        (format!("SELECT '{}'", "x".repeat(2 << 20)), "sql", "over the limit"),
        (format!("SELECT {}1", "INTERVAL ".repeat(3000)), "sql", "over the limit"),
        (format!("SELECT CAST(NULL AS {}", "STRUCT<a INT, b ".repeat(20_000)), "sql", "over the limit"),
        (format!("SELECT {}1 1{}", "CAST(".repeat(40), ")".repeat(40)), "sql", "over the limit"),
        (format!("{}SELECT 1{}", "WITH c AS (".repeat(40), ") SELECT 1".repeat(40)), "sql", "over the limit"),
        (format!("SELECT arrow_cast(NULL, '{}')", "List(".repeat(100_000)), "sql", "over the limit"),
        ("SELECT arrow_cast(NULL, repeat('List(', 100000))".to_owned(), "sql", "must be a literal"),
        (
            format!(
                "SELECT * FROM {}numbers{}",
                format!("(SELECT id{} AS id FROM ", "+1".repeat(900)).repeat(4),
                ")".repeat(4)
            ),
            "sql",
            "over the limit",
        ),
        ("SELECT repeat('x', 2000000000 - id) AS s FROM numbers WHERE id = 0 GROUP BY s".to_owned(), "memory", "Raise"),
        ("SELECT panic_on(text) AS p, count(*) FROM numbers GROUP BY p".to_owned(), "internal", "panicked"),
        ("SELECT panic_on(text) FROM numbers".to_owned(), "internal", "panicked"),
    ];
    let mut probe = SITE.probe(&[]);
    for (sql, kind, reason) in attacks {
        println!("{sql:.60}");
        probe.sql(&sql).fails(kind, reason);
        assert_eq!(
            probe.sql("SELECT sum(id) FROM numbers").rows(),
            "499999500000",
            "after {sql:.60}"
        );
    }
}

#[test]
fn statements_just_within_the_limits_run() {
    let terms = |term: &dyn Fn(usize) -> String, glue: &str, count| {
        (0..count).map(term).collect::<Vec<_>>().join(glue)
    };
    let nested = |open: &str, core: &str, depth| {
        format!("{}{core}{}", open.repeat(depth), ")".repeat(depth))
    };
    let joins = terms(
        &|n| format!("JOIN (SELECT 1 AS k) t{n} ON t{n}.k = t.k"),
        " ",
        60,
    );
    let statements = [
        (format!("SELECT {}", nested("abs(", "1", 63)), "1"),
        (
            format!(
                "SELECT * FROM {}",
                nested("(SELECT * FROM ", "(SELECT 1)", 60)
            ),
            "1",
        ),
        (
            format!("SELECT value{} FROM range(1)", "+1".repeat(990)),
            "990",
        ),
        (
            format!("SELECT (value + 7){} FROM range(1)", "*4/2/2".repeat(300)),
            "7",
        ),
        (
            format!("SELECT value{} FROM range(1)", "+0.5".repeat(400)),
            "200.0",
        ),
        (
            format!("SELECT CAST(NULL AS INT{})", "[]".repeat(200)),
            "NULL",
        ),
        (
            format!(
                "SELECT count(*) FROM numbers WHERE id < 9 AND ({})",
                terms(&|n| format!("id = {n}"), " OR ", 990)
            ),
            "9",
        ),
        (
            format!(
                "SELECT count(*) FROM numbers WHERE id IN ({})",
                terms(&|n| n.to_string(), ",", 20_000)
            ),
            "20000",
        ),
        (
            format!(
                "SELECT sum(n) FROM ({})",
                terms(&|_| "SELECT 1 AS n".to_owned(), " UNION ALL ", 290)
            ),
            "290",
        ),
        (
            format!("SELECT count(*) FROM (SELECT 1 AS k) t {joins}"),
            "1",
        ),
    ];
    let mut probe = SITE.probe(&[]);
    for (sql, expected) in statements {
        assert_eq!(probe.sql(&sql).rows(), expected);
    }
}

/// DataFusion's own way to spill it would give an unmatched row once for each thread.
#[test]
fn an_outer_nested_loop_whose_build_side_does_not_fit_is_a_memory_error() {
    // The second condition makes the planner take the large side for the small one.
    let sql = "SELECT count(*), count(b.id), min(length(a.text))
        FROM (SELECT * FROM numbers WHERE id < 200000 AND id % 1 = 0) a
        LEFT JOIN (SELECT id, text FROM numbers WHERE length(text) + id % 250000 = 32) b
        ON a.id + b.id = 9 AND a.text <> b.text";
    assert_eq!(SITE.probe(&[]).sql(sql).rows(), "200000,1,32");
    let mut tight = SITE.probe(&["memory=4000000", "partitions=2"]);
    tight.sql(sql).fails("memory", "a join with no equality");
}
