use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{displayable, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use enclave_query_optimizer::{Cancellation, Passes, session_state};
use futures::TryStreamExt;

use crate::stock::NoPushdown;

/// With one partition, and joins that sort.
fn context() -> SessionContext {
    let mut config = SessionConfig::new().with_target_partitions(1);
    config.options_mut().optimizer.prefer_hash_join = false;
    let builder = SessionStateBuilder::new().with_config(config);
    SessionContext::new_with_state(session_state(builder, Passes::All, &NoPushdown).unwrap())
}

#[tokio::test]
async fn a_join_that_matches_nothing_stops_once_it_is_cancelled() {
    let sql =
        "SELECT count(*) FROM range(1000000) a JOIN range(1000000) b ON a.value + b.value < 0";
    let context = context();
    let plan = context
        .sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    assert!(
        displayable(&*plan)
            .indent(false)
            .to_string()
            .contains("NestedLoopJoinExec")
    );
    let query = Cancellation::default();
    let canceller = query.clone();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(500));
        canceller.cancel();
    });
    let mut rows = execute_stream(plan, context.task_ctx()).unwrap();
    let error = query.clone().scope(rows.try_next()).await.unwrap_err();
    assert!(error.to_string().contains("cancelled"), "{error}");
    assert!(!query.is_running());
}

#[tokio::test]
async fn planning_stops_once_it_is_cancelled() {
    let frame = context().sql("SELECT 1").await.unwrap();
    let query = Cancellation::default();
    query
        .clone()
        .scope(frame.clone().create_physical_plan())
        .await
        .unwrap();
    query.cancel();
    let error = query.scope(frame.create_physical_plan()).await.unwrap_err();
    assert!(error.to_string().contains("cancelled"), "{error}");
}
