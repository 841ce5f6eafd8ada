//! Our aggregates, sorts and windows give DataFusion's answers, whether they keep their rows or hand
//! them over.

use std::fmt;
use std::sync::Arc;

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::stock::{agree, answer, contexts, contexts_with};

const GROUP: &str = "GroupExec";
const SORT: &str = "RadixSortExec";
const WINDOW: &str = "SortedWindowExec";

/// A key of each kind of type, with nulls, ties, and both signs or the ends of its range.
const KEYS: [&str; 15] = [
    "n",
    "s",
    "n > 5",
    "CAST(s AS VARCHAR) || 'x'",
    "arrow_cast(s, 'LargeUtf8')",
    "CAST(n - 6 AS TINYINT)",
    "CAST(n * 1000 - 6000 AS SMALLINT)",
    "CAST(n * 20 AS TINYINT UNSIGNED)",
    "CAST(CAST(n - 6 AS INT) AS DATE)",
    "to_timestamp_seconds(id % 17 - 8)",
    "(n - 6) * 1537228672809129301",
    "CAST(n - 6 AS REAL) + CAST(0.5 AS REAL)",
    "CAST(id % 19 - 9 AS DOUBLE) * 1e300",
    "CAST(n - 6 AS DECIMAL(9, 2))",
    "CAST(repeat('9', id % 5 * 9 + 1) AS DECIMAL(37)) - CAST(repeat('9', n + 10) AS DECIMAL(37))",
];

/// Gives each of our operators so many bytes, and DataFusion's any number.
#[derive(Debug)]
struct Tight(usize);

impl MemoryPool for Tight {
    fn name(&self) -> &str {
        "tight"
    }

    fn grow(&self, _: &MemoryReservation, _: usize) {}

    fn shrink(&self, _: &MemoryReservation, _: usize) {}

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let is_ours = [GROUP, SORT, WINDOW].contains(&reservation.consumer().name());
        match is_ours && reservation.size() + bytes > self.0 {
            true => resources_err!("there is no room"),
            false => Ok(()),
        }
    }

    fn reserved(&self) -> usize {
        0
    }
}

impl fmt::Display for Tight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Stock DataFusion, and ours with several threads, batch sizes and limits.
struct Engines(SessionContext, [SessionContext; 4]);

impl Engines {
    fn new() -> Self {
        let ours = |(threads, batch_size, bytes)| {
            let config = SessionConfig::new()
                .with_target_partitions(threads)
                .with_batch_size(batch_size);
            let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(Tight(bytes)));
            let [_, ours] = contexts_with(config, &runtime.build_arc().unwrap());
            ours
        };
        let [stock, _] = contexts();
        let settings = [
            (1, 8192, usize::MAX),
            (3, 50, usize::MAX),
            (1, 50, 16_000),
            (2, 50, 0),
        ];
        Self(stock, settings.map(ours))
    }

    /// Returns whether our plan has that operator.
    async fn agree(&self, sql: &str, operator: &str) -> bool {
        let expected = answer(&self.0, sql).await;
        for (index, ours) in self.1.iter().enumerate() {
            assert_eq!(answer(ours, sql).await, expected, "engine {index}: {sql}");
        }
        let plan = answer(&self.1[0], &format!("EXPLAIN {sql}")).await;
        plan.contains(operator)
    }
}

/// Each key alone, and with others.
fn key_lists() -> impl Iterator<Item = Vec<&'static str>> {
    let pairs = KEYS.iter().zip(KEYS.iter().cycle().skip(4));
    let pairs = pairs.map(|(&first, &second)| vec![first, second]);
    KEYS.map(|key| vec![key])
        .into_iter()
        .chain(pairs)
        .chain([KEYS.to_vec()])
}

/// `large` with the keys as `k0` and so on, and the list of those names, each with `suffix`.
fn with_keys(keys: &[&str], suffix: &str) -> (String, String) {
    let numbered = || keys.iter().enumerate();
    let columns: Vec<_> = numbered()
        .map(|(at, key)| format!("{key} AS k{at}"))
        .collect();
    let names: Vec<_> = numbered().map(|(at, _)| format!("k{at}{suffix}")).collect();
    let table = format!("(SELECT id, n, s, {} FROM large)", columns.join(", "));
    (table, names.join(", "))
}

#[tokio::test]
async fn groups_of_every_type_of_key() {
    let engines = Engines::new();
    for keys in key_lists() {
        let (table, keys) = with_keys(&keys, "");
        let sql = format!(
            "SELECT {keys}, count(*), sum(id) FILTER (WHERE n > 3), max(s), median(id) \
             FROM {table} GROUP BY {keys} ORDER BY min(id)"
        );
        assert!(engines.agree(&sql, GROUP).await, "{sql}");
    }
}

#[tokio::test]
async fn grouping_sets_with_rows_and_without() {
    let engines = Engines::new();
    for sets in [
        "ROLLUP (s, n, m)",
        "CUBE (s, n, m)",
        "GROUPING SETS ((s), (n, m), (), (s), ())",
        "GROUPING SETS ((s, m), (n))",
    ] {
        for rows in ["id >= 0", "id % 2 > 5"] {
            let sql = format!(
                "SELECT s, n, m, grouping(s, n, m), count(*), sum(id) FILTER (WHERE id > 900) \
                 FROM (SELECT *, id % 3 AS m FROM large WHERE {rows}) GROUP BY {sets} ORDER BY 1, 2, 3, 4"
            );
            assert!(engines.agree(&sql, GROUP).await, "{sql}");
        }
    }
}

#[tokio::test]
async fn many_groups_whose_keys_come_often_or_seldom() {
    for keys in [
        "value / 2 * 2, value % 2",
        "'a text of over twelve bytes ' || (value % 90001), value / 200000",
        "value % 7, CAST(value / 3 AS VARCHAR)",
    ] {
        for groups in ["a, b", "ROLLUP (a, b)"] {
            agree(&format!(
                "SELECT count(*), count(a), sum(c * c), sum(m % 1000) FROM ( \
                   SELECT a, count(*) AS c, max(value) FILTER (WHERE value % 5 = 1) AS m \
                   FROM (SELECT {keys}, value FROM range(150000)) t(a, b, value) GROUP BY {groups})"
            ))
            .await;
        }
    }
}

#[tokio::test]
async fn texts_that_come_again_as_the_same_views() {
    agree(
        "SELECT substr(t, 1 + value % 3, 13 + value % 2) AS a, t, count(*) FROM range(60000) \
         JOIN (SELECT id, arrow_cast('thirteen and more ' || (id % 40), 'Utf8View') AS t FROM small) \
         ON id = value * value % 101 GROUP BY 1, 2 ORDER BY 1, 2",
    )
    .await;
}

#[tokio::test]
async fn sorts_by_every_type_of_key() {
    let engines = Engines::new();
    let directions = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
    for (keys, direction) in key_lists().zip(directions.iter().cycle()) {
        let (table, keys) = with_keys(&keys, direction);
        let sql = format!("SELECT id, s FROM {table} ORDER BY {keys}, id * 7919 % 1000");
        assert!(engines.agree(&sql, SORT).await, "{sql}");
    }
    for sql in [
        "SELECT id FROM large WHERE id % 2 > 5 ORDER BY n",
        "SELECT id FROM large ORDER BY nullif(n, n), id DESC",
    ] {
        assert!(engines.agree(sql, SORT).await, "{sql}");
    }
}

#[tokio::test]
async fn a_sort_of_many_rows_or_many_texts() {
    for (rows, order) in [
        (90_000, "value * value * value % 1000003, value"),
        (
            90_000,
            "value % 3 * 4611686018427387903 DESC, value * value * value % 70000000001, value",
        ),
        (600_000, "CAST(value * 7919 % 600000 AS VARCHAR)"),
    ] {
        agree(&format!(
            "SELECT sum(r * value % 1009) FROM (SELECT value, \
               CAST(row_number() OVER (ORDER BY {order}) AS BIGINT) AS r FROM range({rows}))"
        ))
        .await;
    }
}

#[tokio::test]
async fn ranks_and_shifts_within_partitions() {
    let engines = Engines::new();
    for window in [
        "",
        "PARTITION BY s",
        "PARTITION BY n, s",
        "PARTITION BY id / 2",
    ] {
        for (calls, order) in [
            ("rank() OVER w, dense_rank() OVER w", "id % 9 > 2, n DESC"),
            (
                "row_number() OVER w, lag(s) OVER w, lead(n, 3, -1) OVER w",
                "id * 7 % 1000",
            ),
            ("lag(n, 2) IGNORE NULLS OVER w", "id * 7 % 1000 DESC"),
        ] {
            let sql = format!(
                "SELECT id, c FROM (SELECT id, concat_ws(' ', {calls}) AS c FROM large \
                 WINDOW w AS ({window} ORDER BY {order})) ORDER BY id"
            );
            assert!(engines.agree(&sql, WINDOW).await, "{sql}");
        }
    }
}

#[tokio::test]
async fn aggregates_of_every_kind_of_frame() {
    let engines = Engines::new();
    let calls = "count(*) OVER w AS a, count(s) OVER w AS b, sum(n) OVER w AS c, \
        sum(inexact) OVER w AS d, sum(exact) OVER w AS e, \
        min(n) OVER w AS f, max(inexact) OVER w AS g, max(narrow) OVER w AS h, \
        min(day) OVER w AS i, min(exact) OVER w AS j";
    for frame in [
        "u",
        "k",
        "u ROWS 3 PRECEDING",
        "u ROWS BETWEEN 2 FOLLOWING AND 9 FOLLOWING",
        "u DESC ROWS BETWEEN 200 PRECEDING AND 1 PRECEDING",
        "u ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
        "k RANGE CURRENT ROW",
        "k RANGE 10 PRECEDING",
        "k DESC RANGE BETWEEN 3 PRECEDING AND 7 FOLLOWING",
        "k NULLS FIRST RANGE BETWEEN UNBOUNDED PRECEDING AND 5 PRECEDING",
        "k DESC NULLS LAST RANGE BETWEEN 4 FOLLOWING AND UNBOUNDED FOLLOWING",
        "k GROUPS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    ] {
        let sql = format!(
            "SELECT id, {calls} FROM (SELECT *, id * 7 % 1000 AS u, nullif(id * id % 101, 4) - 50 AS k, \
             CAST(n AS DOUBLE) AS inexact, CAST(n AS DECIMAL(9, 2)) AS exact, CAST(n AS INT) AS narrow, \
             CAST(CAST(n AS INT) AS DATE) AS day \
             FROM large WHERE id < 400) WINDOW w AS (PARTITION BY id / 150 ORDER BY {frame}) ORDER BY id"
        );
        assert!(engines.agree(&sql, WINDOW).await, "{sql}");
    }
}

#[tokio::test]
async fn other_windows_stay_datafusions() {
    let engines = Engines::new();
    for call in [
        "sum(n) FILTER (WHERE id > 30) OVER (ORDER BY s)",
        "count(n) FILTER (WHERE id > 30) OVER (ORDER BY s, id ROWS 2 PRECEDING)",
        "count(DISTINCT n) OVER (ORDER BY s)",
        "sum(id) OVER (ORDER BY n GROUPS 1 PRECEDING)",
        "sum(id) OVER (ORDER BY CAST(n AS DOUBLE) RANGE 1 PRECEDING)",
        "row_number() OVER ()",
    ] {
        let sql = format!("SELECT {call} AS w FROM small ORDER BY w");
        assert!(!engines.agree(&sql, WINDOW).await, "{sql}");
    }
}

#[tokio::test]
async fn a_windows_sum_that_overflows_fails() {
    let [_, ours] = contexts();
    let sql = "SELECT sum(id + 9223372036854775000) OVER (ORDER BY n) FROM small";
    let error = ours.sql(sql).await.unwrap().collect().await.unwrap_err();
    assert!(error.to_string().contains("a sum does not fit"), "{error}");
}

#[tokio::test]
async fn sums_of_one_column_and_a_constant_share_one() {
    let plan = agree(
        "SELECT s, sum(m + 1), sum(m - 70), sum(m + 2) FILTER (WHERE id < 9), sum(DISTINCT m + 3) \
         FROM (SELECT id, s, CAST(n AS INT) AS m FROM large) GROUP BY s ORDER BY s",
    )
    .await;
    assert!(plan.contains("$checked($part"), "{plan}");
}

#[tokio::test]
async fn a_constant_key_does_not_keep_an_aggregate_datafusions() {
    let engines = Engines::new();
    let sql = "SELECT n, s, id % 9 AS m, sum(id) FROM large WHERE n = 3 GROUP BY n, s, m ORDER BY 1, 2, 3";
    assert!(
        engines
            .agree(sql, "GroupExec for AggregateExec: mode=Single")
            .await
    );
}
