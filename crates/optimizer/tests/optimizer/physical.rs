use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::datasource::MemTable;

use crate::stock::{agree, contexts};

#[tokio::test]
async fn kernels_keep_the_rows_that_datafusion_keeps() {
    for (condition, has_kernel) in [
        ("s = ''", true),
        ("s = 'twelve bytes'", true),
        ("s = 'twelve bytes!' AND n > 3", true),
        ("s <> 'twelve bytes?' OR n < id", true),
        ("s NOT IN ('a', 'ab', 'twelve bytes!', 'aba', 'none')", true),
        ("s NOT IN ('a', 'ab', 'twelve bytes!', 'aba', NULL)", false),
        (
            "id % 2 = 0 AND (n = 1 OR n > 5 AND s = 'a') AND id < 900",
            true,
        ),
        ("s LIKE '%ab%é%'", true),
        ("s NOT LIKE '%ab%ba%'", true),
        ("s LIKE '%a_%é%'", false),
        ("s ILIKE '%AB%É%'", false),
    ] {
        let plan = agree(&format!(
            "SELECT count(*), sum(id) FROM large WHERE {condition}"
        ))
        .await;
        assert_eq!(plan.contains("kernel("), has_kernel, "{plan}");
    }
}

#[tokio::test]
async fn a_window_still_knows_that_a_column_is_constant() {
    agree("SELECT id, rank() OVER (PARTITION BY n ORDER BY id) FROM large WHERE n = 3 ORDER BY id")
        .await;
}

#[tokio::test]
async fn a_join_builds_on_the_side_that_its_filters_leave_smaller() {
    let join = "SELECT count(*), sum(b.id) FROM (SELECT id AS a, s FROM large WHERE FILTER) JOIN small b ON a = b.id";
    for (filter, keys) in [
        ("id IN (1, 2, 3, 5, 8)", "on=[(a@0, id@0)]"),
        ("s NOT LIKE '%a'", "on=[(id@0, a@0)]"),
    ] {
        let plan = agree(&join.replace("FILTER", filter)).await;
        assert!(plan.contains(keys), "{plan}");
    }
}

#[tokio::test]
async fn decimals_give_what_datafusion_gives_on_each_side_of_64_bits() {
    for most in [
        "999",
        "92233720368547758.07",
        "92233720368547758.08",
        "9223372036854775807000",
    ] {
        let rows = format!(
            "(SELECT CAST({most} - id AS DECIMAL(30, 2)) AS x, CAST(n AS DECIMAL(5, 0)) AS y FROM large)"
        );
        for sum in [
            "x + y",
            "y - x",
            "-x - 0.001",
            "x * (1 - y)",
            "CASE WHEN y > 3 THEN x * 2.5 END",
            "x * y + NULL",
        ] {
            agree(&format!(
                "SELECT {sum} AS z, arrow_typeof({sum}) FROM {rows} ORDER BY z"
            ))
            .await;
            agree(&format!(
                "SELECT y, sum({sum}), min({sum}) FROM {rows} GROUP BY y ORDER BY y"
            ))
            .await;
        }
        assert!(
            agree(&format!("SELECT x * y FROM {rows} ORDER BY 1"))
                .await
                .contains("decimal(")
        );
    }
    let [_, ours] = contexts();
    let overflowing =
        ours.sql("SELECT CAST(id + 9e19 AS DECIMAL(30)) * CAST(9e19 AS DECIMAL(30)) FROM small");
    assert!(
        overflowing
            .await
            .unwrap()
            .collect()
            .await
            .unwrap_err()
            .to_string()
            .contains("verflow")
    );
}

#[tokio::test]
async fn a_joins_output_lists_few_buffers_however_many_its_table_had() {
    let [_, ours] = contexts();
    let batch = |id: i64| {
        let text = StringViewArray::from(vec![format!("{id}, which is too long for a view")]);
        let columns: [(_, ArrayRef); 2] = [
            ("id", Arc::new(Int64Array::from(vec![id]))),
            ("s", Arc::new(text)),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let pieces = MemTable::try_new(batch(0).schema(), vec![(0..500).map(batch).collect()]).unwrap();
    ours.register_table("pieces", Arc::new(pieces)).unwrap();
    let joined = ours
        .sql("SELECT p.id, p.s FROM pieces p JOIN large l ON p.id = l.id")
        .await
        .unwrap();
    let batches = joined.collect().await.unwrap();
    let mut rows = 0;
    for joined in batches {
        assert!(joined.column(1).as_string_view().data_buffers().len() < 100);
        for row in (0..joined.num_rows()).map(|row| joined.slice(row, 1)) {
            assert_eq!(
                row.columns(),
                batch(row.column(0).as_primitive::<Int64Type>().value(0)).columns()
            );
            rows += 1;
        }
    }
    assert_eq!(rows, 500);
}

#[tokio::test]
async fn groups_by_an_integer_are_those_of_datafusion() {
    for key in [
        "value % 1000000 / 3",
        "nullif(value % 2, 0) * (value - 150000)",
        "value * 7919 % 50021",
        "(value * 7919 % 50021 - 25000) * 281474976710656",
        "CAST(nullif(value % 1000, 7) AS INT)",
        "CAST(CAST(value % 1000 AS INT) AS DATE)",
    ] {
        let groups = format!(
            "SELECT k, count(*) AS c, max(value) FILTER (WHERE value % 5 = 1) AS m, avg(value) AS a \
             FROM (SELECT {key} AS k, value FROM range(300000)) GROUP BY k"
        );
        let sql = format!(
            "SELECT count(*), count(k), min(k), max(k), sum(c * c), sum(c * m), max(a) FROM ({groups})"
        );
        assert!(agree(&sql).await.contains("GroupExec"), "{key}");
    }
}

#[tokio::test]
async fn a_range_join_gives_the_rows_of_a_nested_loop() {
    let ranges = [
        "a.id BETWEEN b.n AND b.id + 3",
        "a.n < b.id AND a.id > 9 * b.n AND a.s <> b.s",
        "a.s >= b.s AND a.s < b.s || 'é'",
        "a.n * -0.5 > b.n - 9.25 AND a.n * -0.5 <= b.id - 50.0",
        "a.id < b.id - 200 AND a.id > b.id",
    ];
    for range in ranges {
        for [left, right] in [["large", "small"], ["small", "large"]] {
            let pairs = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].map(|join| {
                format!("SELECT count(*), sum(a.id), sum(b.id), max(a.s || b.s) FROM {left} a {join} {right} b ON {range}")
            });
            let searches = ["", "NOT", "a.id = 7 OR"].map(|test| {
                format!("SELECT count(*), sum(id) FROM {left} a WHERE {test} EXISTS (SELECT 1 FROM {right} b WHERE {range})")
            });
            for sql in pairs.iter().chain(&searches) {
                let plan = agree(sql).await;
                assert!(plan.contains("RangeJoinExec"), "{plan}");
            }
        }
    }
}

#[tokio::test]
async fn a_side_that_is_only_tested_for_a_match_drops_its_repeats() {
    let many = "(SELECT a.n FROM small a JOIN large b ON a.s = b.s LIMIT 20000)";
    for test in ["EXISTS", "NOT EXISTS", "value = 7 OR EXISTS"] {
        let plan = agree(&format!(
            "SELECT count(*), sum(value) FROM (SELECT a.id AS value, a.n FROM large a, small b) r \
             WHERE {test} (SELECT 1 FROM {many} m WHERE m.n = r.n)"
        ))
        .await;
        assert!(plan.contains("GroupExec"), "{plan}");
    }
}
