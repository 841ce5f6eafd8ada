//! A query's progress has figures only where its trailer would.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use enclave_query_client::{Progress, Session};
use enclave_query_tests::folder::{ENDLESS, collect};
use enclave_query_tests::pair::text;
use enclave_query_tests::people;
use futures::TryStreamExt;
use tokio::sync::watch;

/// The first report after a row of `people`, which proves that the query has its grant.
async fn report_of_an_endless_query(session: &mut Session) -> Option<Progress> {
    let sql = format!("SELECT -id AS value FROM people UNION ALL {ENDLESS}");
    let (reports, mut progress) = watch::channel(None);
    let mut rows = session
        .query_with_progress(&sql, None, reports)
        .await
        .unwrap();
    loop {
        let batch = rows.try_next().await.unwrap().unwrap();
        let values = batch.column(0).as_primitive::<Int64Type>().values();
        if values.iter().any(|&value| value < 0) {
            break;
        }
    }
    progress.mark_unchanged();
    loop {
        tokio::select! {
            changed = progress.changed() => break changed.unwrap(),
            batch = rows.try_next() => assert!(batch.unwrap().is_some()),
        }
    }
    *progress.borrow()
}

#[tokio::test]
async fn an_analyst_with_the_whole_table_is_told_the_bytes_read() {
    let folder = people::folder();
    let deployed = folder.deploy();
    let mut session = deployed.connect().await;
    let progress = report_of_an_endless_query(&mut session).await.unwrap();
    assert!(progress.bytes_read > 0);

    let after_the_cancel = collect(&mut session, "SELECT count(*) FROM people").await;
    assert_eq!(text(&after_the_cancel.unwrap()), "4");
}

#[tokio::test]
async fn an_analyst_with_some_columns_gets_reports_without_figures() {
    let folder = people::folder();
    let key = folder
        .run(["identity", "new", "--identity", "ann.key"])
        .success();
    folder
        .run(["analyst", "add", "ann", key.trim(), "--tables", "people.id"])
        .success();
    let deployed = folder.deploy();
    let mut ann = deployed.connect_as(&folder.path("ann.key")).await;
    assert_eq!(report_of_an_endless_query(&mut ann).await, None);
}
