//! Attempts to get at a column that is not granted. Each has a twin that passes.

use std::fs;
use std::path::PathBuf;

use enclave_query_client::{Kind, Session, Statistics};
use enclave_query_tests::folder::{Folder, collect};
use enclave_query_tests::pair::text;
use enclave_query_tests::probe::Site;
use futures::TryStreamExt;
use serde_json::json;

const GRANTED: &str = "staff.id,staff.team";

/// The names and values of `pay`, and of the partition column `site`.
const HIDDEN: [&str; 6] = ["pay", "7351", "8462", "9573", "site", "oslo"];

/// SQL in which `@` is a column, and its answer where that is `id`.
const BY_NAME: [(&str, &str); 26] = [
    ("SELECT @ FROM staff ORDER BY 1", "1;2;3"),
    (
        "SELECT s.\"@\" FROM enclave.local.staff AS s ORDER BY 1",
        "1;2;3",
    ),
    ("SELECT team FROM staff WHERE @ = 3", "blue"),
    ("SELECT count(*) FROM staff WHERE @ IS NOT NULL", "3"),
    ("SELECT team FROM staff ORDER BY @ DESC LIMIT 1", "blue"),
    ("SELECT count(*) FROM staff GROUP BY @", "1;1;1"),
    (
        "SELECT team FROM staff GROUP BY team HAVING max(@) > 2",
        "blue",
    ),
    ("SELECT min(@), max(@) FROM staff", "1,3"),
    ("SELECT count(*) FILTER (WHERE @ > 1) FROM staff", "2"),
    (
        "SELECT rank() OVER (ORDER BY @) FROM staff ORDER BY 1",
        "1;2;3",
    ),
    (
        "SELECT DISTINCT ON (@) team FROM staff ORDER BY @",
        "red;red;blue",
    ),
    (
        "SELECT team FROM staff JOIN (VALUES (3), (7351)) AS guess(n) ON @ = n",
        "blue",
    ),
    (
        "SELECT team FROM staff JOIN (VALUES (3)) AS guess(@) USING (@)",
        "blue",
    ),
    (
        "SELECT n FROM (VALUES (3), (7351)) AS guess(n) WHERE n IN (SELECT @ FROM staff)",
        "3",
    ),
    (
        "SELECT n FROM (VALUES (3), (7351)) AS guess(n) WHERE EXISTS (SELECT 1 FROM staff WHERE @ = n)",
        "3",
    ),
    ("SELECT (SELECT max(@) FROM staff)", "3"),
    ("SELECT max(@) FROM (SELECT * FROM staff)", "3"),
    (
        "WITH every AS (SELECT staff.* FROM staff) SELECT max(@) FROM every",
        "3",
    ),
    ("SELECT 3 INTERSECT SELECT @ FROM staff", "3"),
    (
        "SELECT * REPLACE (@ AS team) FROM staff ORDER BY 1 LIMIT 1",
        "1,1",
    ),
    ("SELECT struct(@)['c0'] FROM staff ORDER BY 1 LIMIT 1", "1"),
    ("SELECT arrow_typeof(@) FROM staff LIMIT 1", "Int64"),
    // The error of a cast quotes the value.
    ("SELECT sum(CAST(@ AS TINYINT)) FROM staff", "6"),
    // It fails only if the guess is right.
    ("SELECT count(1 / (@ - 7351)) FROM staff", "3"),
    ("CREATE VIEW made AS SELECT @ FROM staff", ""),
    ("SELECT team FROM staff WHERE FALSE AND @ > 0", ""),
];

/// Statements that name no column, and show what a table has.
const UNNAMED: [&str; 9] = [
    "SELECT * FROM staff",
    "SELECT * EXCEPT (id) FROM staff",
    "SELECT * FROM staff a NATURAL JOIN staff b",
    "DESCRIBE staff",
    "SHOW COLUMNS FROM staff",
    "SELECT column_name FROM information_schema.columns",
    "EXPLAIN VERBOSE SELECT * FROM staff",
    "EXPLAIN ANALYZE SELECT * FROM staff",
    // Its error names the nearest columns.
    "SELECT pay_team FROM staff",
];

/// An owner of `staff`, and the identity of an analyst who is granted two of its columns. `local`
/// is granted all.
fn staff() -> (Folder, PathBuf) {
    let folder = Folder::simulated();
    fs::create_dir_all(folder.path("in/site=oslo")).unwrap();
    folder.write(
        "in/site=oslo/a.csv",
        "id,team,pay\n1,red,7351\n2,red,8462\n3,blue,9573\n",
    );
    folder.run(["publish", "staff", "in"]).success();
    folder
        .run(["identity", "new", "--identity", "ann.key"])
        .success();
    grant(&folder, GRANTED);
    let identity = folder.path("ann.key");
    (folder, identity)
}

fn grant(folder: &Folder, tables: &str) {
    let key = folder
        .run(["identity", "show", "--identity", "ann.key"])
        .success();
    folder
        .run(["analyst", "add", "ann", key.trim(), "--tables", tables])
        .success();
}

/// All that a statement tells its analyst.
async fn told(session: &mut Session, sql: &str) -> String {
    match collect(session, sql).await {
        Ok(batches) => format!(
            "{:?} {}",
            batches.first().map(|batch| batch.schema()),
            text(&batches)
        ),
        Err(error) => error.to_string(),
    }
}

/// Digits may occur by chance among the times in a plan, so only whole words count.
fn shows_hidden(told: &str) -> bool {
    told.split(|character: char| !character.is_alphanumeric())
        .any(|word| HIDDEN.contains(&word))
}

#[tokio::test]
async fn no_sql_reaches_a_column_that_is_not_granted() {
    let (folder, ann) = staff();
    let deployed = folder.deploy();
    let mut ann = deployed.connect_as(&ann).await;
    let mut trusted = deployed.connect().await;
    // The cache now holds every column.
    assert!(
        told(&mut trusted, "SELECT * FROM staff")
            .await
            .contains("1,red,7351,oslo")
    );

    for (sql, answer) in BY_NAME {
        for column in ["pay", "site"] {
            let error = collect(&mut ann, &sql.replace('@', column))
                .await
                .expect_err(sql)
                .to_string();
            assert!(error.contains("no column named"), "{sql}: {error}");
            // What follows the cause is the analyst's own text.
            let (cause, _) = error.split_once("\nline ").unwrap_or((&error, ""));
            assert!(!shows_hidden(&cause.replace(column, "")), "{sql}: {error}");
        }
        assert_eq!(
            text(&collect(&mut ann, &sql.replace('@', "id")).await.expect(sql)),
            answer,
            "{sql}"
        );
    }
    for sql in UNNAMED {
        let hers = told(&mut ann, sql).await.replace("pay_team", "");
        let whole = told(&mut trusted, sql).await.replace("pay_team", "");
        assert!(
            hers.contains("team") && !shows_hidden(&hers),
            "{sql}: {hers}"
        );
        assert!(shows_hidden(&whole), "{sql}: {whole}");
    }

    // By position.
    let renamed = |names| format!("SELECT max(b) FROM staff AS s({names})");
    assert!(
        told(&mut ann, &renamed("a, c, b, d"))
            .await
            .contains("2 columns")
    );
    assert!(
        told(&mut trusted, &renamed("a, c, b, d"))
            .await
            .ends_with("9573")
    );

    for (session, is_whole) in [(&mut ann, false), (&mut trusted, true)] {
        assert_eq!(
            shows_hidden(&format!("{:?}", session.tables().await.unwrap())),
            is_whole
        );
        assert_eq!(
            shows_hidden(&format!(
                "{:?}",
                session.describe("SELECT * FROM staff").await.unwrap()
            )),
            is_whole
        );
        // The bytes that were pruned are the size of the other columns.
        let mut rows = session.query("SELECT id FROM staff", None).await.unwrap();
        while rows.try_next().await.unwrap().is_some() {}
        assert_eq!(
            rows.trailer().unwrap().statistics != Statistics::default(),
            is_whole
        );
    }
}

#[tokio::test]
async fn a_view_from_before_a_column_was_withdrawn_does_not_reach_it() {
    let (folder, ann) = staff();
    grant(&folder, "staff");
    let deployed = folder.deploy();
    let mut ann = deployed.connect_as(&ann).await;
    collect(&mut ann, "CREATE VIEW kept AS SELECT id, pay FROM staff")
        .await
        .unwrap();
    let attempts = [
        "SELECT max(pay) FROM kept",
        "SELECT id FROM kept WHERE pay > 9000",
        "SELECT count(pay) FROM kept",
    ];
    for (sql, answer) in attempts.into_iter().zip(["9573", "3", "3"]) {
        assert_eq!(text(&collect(&mut ann, sql).await.unwrap()), answer);
    }
    grant(&folder, GRANTED);
    for sql in attempts {
        assert!(
            told(&mut ann, sql).await.contains("has other columns now"),
            "{sql}"
        );
    }
    assert_eq!(
        text(
            &collect(&mut ann, "SELECT max(id) FROM staff")
                .await
                .unwrap()
        ),
        "3"
    );
}

#[test]
fn nor_does_a_data_frame_or_a_loaded_table() {
    for how in ["frame", "load"] {
        let site = Site::new(staff().0);
        let mut probe = site.probe(&[]);
        let mut job = |what: &str| probe.job(json!({ "do": what, "name": "staff" }));
        job(how);
        assert!(job("run").rows().contains("1,red,7351,oslo"));
        site.folder.write(
            "policy.toml",
            site.folder
                .read("policy.toml")
                .replace("\"*\"", "\"staff.team\""),
        );
        job("run").fails("sql", "has other columns now");
        job("collect").fails("sql", "has other columns now");
        job(how);
        assert_eq!(job("run").rows(), "red;red;blue");
    }
}

#[tokio::test]
async fn an_error_does_not_name_a_file_whose_path_may_spell_a_partitions_value() {
    let (folder, ann) = staff();
    let lake = folder.path("lake/site=oslo");
    folder
        .run(["publish", "staff", "in", "--to", lake.to_str().unwrap()])
        .success();
    let deployed = folder.deploy();
    let mut ann = deployed.connect_as(&ann).await;
    let mut trusted = deployed.connect().await;
    // With its footer cached, the file fails while the query runs. Without, it fails while the
    // query is planned.
    for is_opened in [false, true] {
        if is_opened {
            fs::rename(folder.path("away"), &lake).unwrap();
            assert_eq!(
                text(
                    &collect(&mut ann, "SELECT max(id) FROM staff")
                        .await
                        .unwrap()
                ),
                "3"
            );
        }
        fs::rename(&lake, folder.path("away")).unwrap();
        assert_eq!(
            collect(&mut ann, "SELECT team FROM staff")
                .await
                .unwrap_err()
                .kind(),
            Kind::Integrity
        );
        for sql in [
            "SELECT team FROM staff",
            "EXPLAIN ANALYZE SELECT team FROM staff",
        ] {
            assert!(!shows_hidden(&told(&mut ann, sql).await), "{sql}");
            assert!(shows_hidden(&told(&mut trusted, sql).await), "{sql}");
        }
        assert!(!shows_hidden(
            &told(&mut ann, "EXPLAIN SELECT team FROM staff").await
        ));
    }
}

#[test]
fn a_grant_that_is_mistyped_or_could_be_read_in_two_ways_is_named() {
    let (folder, _) = staff();
    let add = |tables| {
        folder.run([
            "analyst",
            "add",
            "bob",
            &"ab".repeat(32),
            "--tables",
            tables,
        ])
    };
    add("staff,staff.id").failure(2, "\"staff\" grants all of them");
    add("staff.id,*").failure(2, "\"*\" grants all of them");
    add("staff.id,staff.Team").failure(0, "warning: table staff has no column \"Team\" yet");
}
