//! Temporary tables, whose rows stay their owners'.

use enclave_query_client::{Kind, Session};
use enclave_query_tests::folder::{Folder, collect};
use enclave_query_tests::pair::text;
use enclave_query_tests::people;
use futures::TryStreamExt;

const CREATE: &str = "CREATE TEMP TABLE paid AS SELECT id, salary FROM people WHERE salary > 45000";

async fn answer(session: &mut Session, sql: &str) -> String {
    text(&collect(session, sql).await.unwrap())
}

fn grant(folder: &Folder, tables: &str) {
    let key = folder.run(["identity", "show"]).success();
    let add = ["analyst", "add", "local", key.trim(), "--tables", tables];
    folder.run(add).success();
}

#[tokio::test]
async fn a_revocation_reaches_a_temporary_table_and_all_that_is_made_of_it() {
    let folder = people::folder();
    folder.publish("other", &[people::batch()]);
    let deployed = folder.deploy();
    let mut session = deployed.connect().await;
    for sql in [
        CREATE,
        "CREATE TEMP TABLE copy AS SELECT * FROM paid",
        "CREATE VIEW seen AS SELECT * FROM copy",
    ] {
        answer(&mut session, sql).await;
    }
    let uses = [
        "SELECT count(*) FROM paid",
        "SELECT max(id) FROM copy",
        "SELECT (SELECT count(salary) FROM seen)",
        "SELECT count(*) FROM (PIVOT paid ON salary)",
    ];
    for narrower in ["other", "people.id,people.name"] {
        grant(&folder, "people");
        for sql in uses {
            assert_eq!(answer(&mut session, sql).await, "2", "{sql}");
        }
        grant(&folder, narrower);
        for sql in uses {
            let error = collect(&mut session, sql).await.unwrap_err();
            assert_eq!(error.kind(), Kind::Refused, "{sql}: {error}");
        }
    }
}

#[tokio::test]
async fn a_temporary_table_keeps_its_rows_and_names_the_version_that_they_are_of() {
    let folder = people::folder();
    let deployed = folder.deploy();
    let mut session = deployed.connect().await;
    answer(&mut session, CREATE).await;
    folder.publish("people", &[people::batch().slice(2, 2)]);

    let mut rows = session
        .query("SELECT count(*) FROM paid", None)
        .await
        .unwrap();
    let batches: Vec<_> = (&mut rows).try_collect().await.unwrap();
    assert_eq!(text(&batches), "2");
    let inputs = &rows.trailer().unwrap().inputs;
    let versions: Vec<_> = inputs.iter().map(|input| input.version).collect();
    assert_eq!(versions, [2, 1]);

    let error = collect(&mut deployed.connect().await, "SELECT * FROM paid").await;
    assert_eq!(error.unwrap_err().kind(), Kind::Sql);
}

#[tokio::test]
async fn an_analysts_temporary_tables_share_a_quarter_of_the_memory() {
    let folder = people::folder();
    let deployed = folder.deploy_with(&["--memory", "64MiB"]);
    // Each has 10 MB.
    let create = "CREATE TEMP TABLE numbers AS SELECT value FROM range(1250000)";
    let mut first = deployed.connect().await;
    let mut second = deployed.connect().await;
    answer(&mut first, create).await;
    let error = collect(&mut second, create).await.unwrap_err();
    assert!(
        error.kind() == Kind::Memory && error.to_string().contains("a quarter"),
        "{error}"
    );

    answer(&mut first, "DROP TABLE numbers").await;
    answer(&mut second, create).await;
    assert_eq!(
        answer(&mut second, "SELECT max(value) FROM numbers").await,
        "1249999"
    );
}
