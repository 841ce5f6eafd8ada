use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;

use crate::stock::{agree, answer, contexts};

const TOTALS: &str = "WITH t AS (SELECT n, s, sum(id) AS total FROM large GROUP BY n, s)";

/// How many first stages of aggregates by `n` gave any rows.
async fn computations(context: &SessionContext, sql: &str) -> usize {
    let plan = answer(context, &format!("EXPLAIN ANALYZE {sql}")).await;
    let has_run =
        |line: &&str| line.contains("mode=Partial, gby=[n@") && line.contains("output_rows");
    plan.lines().filter(has_run).count()
}

#[tokio::test]
async fn an_aggregate_that_is_read_twice_is_computed_once() {
    let [stock, ours] = contexts();
    for uses in [
        "SELECT * FROM t WHERE total = (SELECT max(total) FROM t)",
        "SELECT count(*), sum(a.total), sum(b.total) FROM t a FULL JOIN t b ON a.n = b.n + 1",
        "SELECT * FROM (SELECT * FROM t UNION ALL SELECT * FROM t) ORDER BY 3, 2, 1 LIMIT 9",
    ] {
        let sql = format!("{TOTALS} {uses}");
        agree(&sql).await;
        assert_eq!(computations(&stock, &sql).await, 2, "{sql}");
        assert_eq!(computations(&ours, &sql).await, 1, "{sql}");
    }
}

#[tokio::test]
async fn rows_that_are_too_large_to_keep_are_computed_for_each_use() {
    let [stock, ours] = contexts();
    let small = RuntimeEnvBuilder::new().with_memory_limit(40 << 20, 1.0);
    let state = SessionStateBuilder::new_from_existing(ours.state())
        .with_runtime_env(Arc::new(small.build().unwrap()));
    let ours = SessionContext::new_with_state(state.build());
    let sql = "WITH t AS (SELECT n, m, max(n) AS a, min(m) AS b FROM \
            (SELECT value / 7 AS n, value % 7 AS m FROM range(200000)) GROUP BY n, m) \
        SELECT count(*), sum(n), sum(m), sum(a), sum(b) FROM (SELECT * FROM t UNION ALL SELECT * FROM t)";
    assert_eq!(answer(&ours, sql).await, answer(&stock, sql).await);
    assert!(
        answer(&ours, &format!("EXPLAIN {sql}"))
            .await
            .contains("SharedExec")
    );
    assert_eq!(computations(&ours, sql).await, 2);
}

#[tokio::test]
async fn aggregates_that_only_look_alike_are_not_shared() {
    for [one, other] in [
        ["sum(value) FROM range(5)", "sum(value) FROM range(7)"],
        ["sum(id) FROM small", "sum(id) FROM large small"],
        ["count(*) FROM small WHERE random() < 2"; 2],
    ] {
        let plan = agree(&format!("SELECT {one} UNION ALL SELECT {other} ORDER BY 1")).await;
        assert!(!plan.contains("SharedExec"), "{plan}");
    }
}

#[tokio::test]
async fn subqueries_on_a_table_function_keep_their_arguments() {
    let [_, ours] = contexts();
    let [five, seven] = [5, 7].map(|end| format!("(SELECT sum(value) FROM range({end}))"));
    for select in [
        format!("{five} * 100 + {seven}"),
        format!("CASE WHEN {five} = {seven} THEN 0 ELSE 1021 END"),
        "(SELECT value FROM range(10, 11) t) * 100 + (SELECT value FROM range(21, 22) t)".into(),
    ] {
        let result = answer(&ours, &format!("SELECT {select} AS x")).await;
        assert!(result.contains("| 1021 |"), "{select}: {result}");
    }
}

#[tokio::test]
async fn each_use_gets_the_error() {
    let [_, ours] = contexts();
    let sql = "WITH t AS (SELECT n, max(1 / (id - 500)) FROM large GROUP BY n) \
        SELECT * FROM t UNION ALL SELECT * FROM t";
    let error = ours.sql(sql).await.unwrap().collect().await.unwrap_err();
    assert!(error.to_string().contains("Divide by zero"), "{error}");
}
