//! The library, as a program in the enclave uses it.

use std::time::SystemTime;

use enclave_query_tests::folder::{Folder, Outcome};
use enclave_query_tests::probe::{Site, image, numbers};
use serde_json::json;

#[test]
fn a_scan_reads_only_what_it_needs_and_well_ahead() {
    let site = Site::with_numbers(2_000_000);
    let mut probe = site.probe(&["cache=0", "threads=1"]);
    let whole = probe.discreetly("SELECT * FROM numbers");
    let table = whole.statistic("bytes_read");
    assert!(table > 64_000_000 && whole.statistic("bytes_pruned") < table / 100);
    assert!(whole.statistic("peak_reads") >= 8);

    let selective = probe
        .sql("SELECT id, length(text), key >= 0 FROM numbers WHERE id BETWEEN 1000000 AND 1000001");
    assert_eq!(selective.rows(), "1000000,32,true;1000001,32,true");
    assert!(
        selective.statistic("bytes_read") < table / 10
            && selective.statistic("bytes_pruned") > table / 10 * 9
    );

    let narrow = probe.sql("SELECT sum(id) FROM numbers");
    assert_eq!(narrow.rows(), "1999999000000");
    assert!(narrow.statistic("bytes_read") < table / 4 && narrow.statistic("peak_reads") >= 8);
    assert!(
        probe
            .sql("SELECT text FROM numbers LIMIT 1")
            .statistic("bytes_read")
            < table / 10
    );
    assert_eq!(
        probe
            .sql("SELECT count(*) FROM numbers")
            .statistic("bytes_read"),
        0
    );
}

#[test]
fn the_cache_saves_reads_but_never_a_grant() {
    const QUERY: &str = "SELECT sum(key), max(length(text)) FROM numbers";
    let site = Site::with_numbers(1000);
    let mut probe = site.probe(&[]);
    let cold = probe.sql(QUERY);
    let warm = probe.sql(QUERY);
    assert_eq!([cold.rows(), warm.rows()], ["499500,32"; 2]);
    assert!(cold.statistic("bytes_read") > 0 && warm.statistic("bytes_read") == 0);

    site.folder.publish("numbers", &[numbers(10)]);
    let renewed = probe.sql(QUERY);
    assert_eq!(renewed.rows(), "45,32");
    assert_eq!(
        renewed.0["trailer"]["inputs"],
        json!([{ "owner": "local", "table": "numbers", "version": 2 }])
    );

    site.folder.run(["policy", "retire", "probe"]).success();
    probe.sql(QUERY).fails("refused", "owner local");
}

#[test]
fn frames_views_and_loaded_tables_need_a_grant_each_time() {
    let site = Site::with_numbers(3);
    let mut probe = site.probe(&[]);
    probe
        .sql("CREATE VIEW small AS SELECT id FROM numbers WHERE id < 2")
        .rows();
    probe.job(json!({ "do": "frame", "name": "small" }));
    probe.job(json!({ "do": "load", "name": "numbers" }));
    let jobs = ["run", "collect"]
        .map(|how| ["small", "numbers"].map(|name| json!({ "do": how, "name": name })))
        .concat();
    let counts: Vec<_> = jobs
        .iter()
        .map(|job| probe.job(job.clone()).cells().len())
        .collect();
    assert_eq!(counts, [2, 3, 2, 3]);

    site.folder.publish("numbers", &[numbers(1)]);
    assert_eq!(probe.job(jobs[0].clone()).rows(), "0");
    probe.job(jobs[1].clone()).fails("sql", "has a new version");

    site.folder
        .run([
            "policy",
            "approve",
            "--name",
            "probe",
            "--tables",
            "other",
            image("probe.sgxs").to_str().unwrap(),
        ])
        .success();
    for job in jobs
        .into_iter()
        .chain([json!({ "sql": "SELECT * FROM small" })])
    {
        probe.job(job).fails("refused", "numbers");
    }
}

#[test]
fn compiled_in_owners_refuse_another_deployment() {
    let site = Site::with_numbers(3);
    assert_eq!(
        site.probe(&[&format!("local={}", site.key)])
            .sql("SELECT count(*) FROM local.numbers")
            .rows(),
        "3"
    );
    site.probe(&[&format!("local={}", "ab".repeat(32))])
        .sql("SELECT 1")
        .fails("refused", "the host gave");
}

#[test]
fn parameters_are_values_of_the_type_that_their_place_has() {
    let site = Site::with_numbers(10);
    let mut probe = site.probe(&[]);
    let mut run =
        |sql: &str, parameters| probe.job(json!({ "sql": sql, "parameters": parameters }));
    assert_eq!(
        run(
            "SELECT count(*) FROM numbers WHERE id >= $low LIMIT $1",
            json!({ "low": "7", "1": "5" })
        )
        .rows(),
        "3"
    );
    assert_eq!(
        run(
            "SELECT count(*) FROM numbers WHERE text = $t",
            json!({ "t": "' OR ''='" })
        )
        .rows(),
        "0"
    );
    run(
        "SELECT id FROM numbers WHERE id = $id",
        json!({ "id": "1 OR true" }),
    )
    .fails("sql", "$id is '1 OR true'");
    let exact = [
        (
            "SELECT CAST(100 AS DECIMAL(18, 2)) * $v",
            "0.075",
            "7.50000",
        ),
        (
            "SELECT CAST(10.01 AS DECIMAL(18, 2)) > $v",
            "10.005",
            "true",
        ),
        ("SELECT CAST(0 AS DECIMAL(18, 2)) < $v", "1e-3", "true"),
        ("SELECT count(*) FROM numbers WHERE id < $v", "2.5", "3"),
        (
            "SELECT DATE '2024-01-02' >= $v",
            "2024-01-02 12:00:00",
            "false",
        ),
        ("SELECT DATE '2024-01-02' >= $v", "2024-01-02", "true"),
        (
            "SELECT to_timestamp_seconds(0) >= $v",
            "1970-01-01 00:00:00.25",
            "false",
        ),
    ];
    for (sql, value, expected) in exact {
        assert_eq!(run(sql, json!({ "v": value })).rows(), expected, "{sql}");
    }
    run("SELECT $a", json!({})).fails("sql", "$a has no value");
    run("SELECT 1", json!({ "b": "1" })).fails("sql", "no parameter $b");
}

#[test]
fn a_scan_makes_progress_beside_work_that_never_idles() {
    let endless = "SELECT * FROM (SELECT value FROM range(9000000000000000000) WHERE value % 2 > 1 UNION ALL SELECT id FROM numbers) LIMIT 1";
    assert_eq!(
        Site::with_numbers(10)
            .probe(&["threads=1"])
            .sql(endless)
            .rows(),
        "0"
    );
}

#[test]
fn a_session_has_its_time_zone_and_can_list_its_tables() {
    let site = Site::with_numbers(1);
    let mut probe = site.probe(&[]);
    probe.sql("SET TIME ZONE = 'Europe/Berlin'").rows();
    assert_eq!(
        probe
            .sql("SELECT '2024-07-01T00:00:00Z'::timestamptz")
            .rows(),
        "2024-07-01T02:00:00+02:00"
    );
    probe
        .sql("SET TIME ZONE = 'Europe/Nowhere'")
        .fails("sql", "Europe/Nowhere");
    let columns = "SELECT table_schema, column_name FROM information_schema.columns ORDER BY ordinal_position";
    assert_eq!(probe.sql(columns).rows(), "local,id;local,key;local,text");
}

#[test]
fn now_is_the_owners_time() {
    let site = Site::with_numbers(1);
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let before = now();
    let told = site
        .probe(&[])
        .sql("SELECT arrow_cast(now(), 'Int64')")
        .rows();
    let after = now();
    assert!((before..after).contains(&told.parse().unwrap()));
}

#[test]
fn the_engine_reconnects_to_a_restarted_broker() {
    let mut site = Site::with_numbers(10);
    let mut probe = site.probe(&["cache=0"]);
    let address = site.broker.address.clone();
    assert_eq!(probe.sql("SELECT sum(id) FROM numbers").rows(), "45");
    site.broker = site.folder.broker();
    probe
        .sql("SELECT sum(id) FROM numbers")
        .fails("refused", "cannot ask the broker of owner local");
    site.broker = enclave_query_tests::folder::Server::start(
        site.folder
            .command(["--child", "broker", "--listen", &address]),
    );
    assert_eq!(probe.sql("SELECT sum(id) FROM numbers").rows(), "45");
}

#[test]
fn the_demo_runs_and_its_folder_serves_the_examples() {
    let folder = Folder::empty();
    let mut demo = folder.other_command(
        enclave_query_tests::folder::program().with_file_name("enclave-query-bench-driver"),
    );
    let shown = Outcome::of(demo.args(["demo", "--scale", "0.01"])).success();
    for expected in ["Q22", "It gets no key", "integrity failure"] {
        assert!(shown.contains(expected), "{shown}");
    }

    folder.write(
        "reads.csv",
        "sample,bases\na,ACGTTGCAAGG\na,CCTTGCTACGT\na,TTTTTTTTTTT\nb,acgttgcaagg\n",
    );
    folder
        .run([
            "-C",
            "demo",
            "publish",
            "reads",
            folder.path("reads.csv").to_str().unwrap(),
        ])
        .success();
    let run = |example| {
        folder
            .run(["-C", "demo", "run", image(example).to_str().unwrap()])
            .success()
            .replace(' ', "")
    };
    assert!(run("hello.sgxs").contains("|1-URGENT|3020|"));
    let mut native = folder
        .other_command(enclave_query_tests::folder::program().with_file_name("examples/hello"));
    assert_eq!(
        Outcome::of(native.env("ENCLAVE_QUERY_DIR", "demo"))
            .success()
            .replace(' ', ""),
        run("hello.sgxs")
    );
    assert!(run("dataframe.sgxs").contains("fromversion1oflocal.orders"));
    assert!(run("dna.sgxs").contains("|a|3|2|\n|b|1|1|"));
}
