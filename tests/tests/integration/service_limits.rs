//! What one party can cost the service.

use enclave_query_tests::folder::{Folder, collect};
use enclave_query_tests::{people, signal};
use futures::TryStreamExt;

#[test]
fn a_strangers_statement_is_refused_before_it_is_parsed() {
    let folder = people::folder();
    folder.sql("not even SQL").failure(1, "expected");
    folder.run(["analyst", "revoke", "local"]).success();
    folder.sql("not even SQL").failure(3, "analyst");
}

#[test]
fn the_time_limit_stops_a_cross_join() {
    let folder = Folder::simulated();
    let join = |rows| {
        let sql = format!(
            "WITH u AS (SELECT unnest(range({rows})) a) SELECT sum(x.a + y.a + z.a) AS n FROM u x, u y, u z"
        );
        folder.run([
            "sql",
            "--format",
            "csv",
            "--threads",
            "1",
            "--time-limit",
            "2s",
            &sql,
        ])
    };
    join(8000).failure(1, "ran for over 2s");
    assert_eq!(join(2).success(), "n\n12\n");
}

#[tokio::test]
async fn sigterm_lets_a_running_query_finish_and_then_ends_the_service() {
    const ROWS: usize = 10_000_000;
    let folder = Folder::simulated();
    let deployed = folder.deploy();
    let mut busy = deployed.connect().await;
    let mut idle = deployed.connect().await;
    // Far more than the sockets hold, so it is still running when the signal comes.
    let rows = busy
        .query(&format!("SELECT * FROM range({ROWS})"), None)
        .await
        .unwrap();
    signal::send("TERM", deployed.service.id());
    assert_eq!(
        rows.try_fold(0, async |count, batch| Ok(count + batch.num_rows()))
            .await
            .unwrap(),
        ROWS
    );
    assert!(collect(&mut idle, "SELECT 1").await.is_err());
    assert!(deployed.service.wait().success());
}
