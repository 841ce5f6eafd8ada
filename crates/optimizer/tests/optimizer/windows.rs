use crate::stock::{agree, answer, contexts};

#[tokio::test]
async fn an_aggregate_of_whole_partitions_needs_no_sort() {
    for (call, is_hashed) in [
        ("sum(id) OVER (PARTITION BY n)", true),
        ("max(s) OVER (PARTITION BY n, id % 3)", true),
        ("count(n) OVER (PARTITION BY s)", true),
        ("median(id) OVER (PARTITION BY s, n > 4)", true),
        ("sum(id) FILTER (WHERE n > 3) OVER (PARTITION BY s)", false),
        ("sum(id) OVER (PARTITION BY s ORDER BY n)", false),
        ("sum(id) OVER (PARTITION BY [n])", false),
    ] {
        for rows in ["large", "large WHERE id % 2 > 5"] {
            let sql = format!("SELECT id, CAST({call} AS TEXT) AS w FROM {rows} ORDER BY w, id");
            let plan = agree(&sql).await;
            assert_eq!(plan.contains("HashWindowExec"), is_hashed, "{plan}");
            agree(&format!("{sql} LIMIT 7")).await;
        }
    }
}

#[tokio::test]
async fn rows_past_the_ranks_that_are_kept_go_before_the_sort() {
    for (calls, test, drops_rows) in [
        ("row_number() OVER w AS r", "r <= 2", true),
        ("row_number() OVER w AS r", "3 > r AND id > 100", true),
        (
            "row_number() OVER w AS r, rank() OVER w AS q",
            "r = 3",
            true,
        ),
        (
            "rank() OVER (PARTITION BY n ORDER BY s DESC) AS r",
            "r < 20",
            true,
        ),
        ("rank() OVER (ORDER BY n NULLS FIRST) AS r", "r <= 1", true),
        ("row_number() OVER w AS r", "r >= 2", false),
        ("row_number() OVER w AS r", "r <= 2 OR id = 999", false),
        ("dense_rank() OVER (ORDER BY n) AS r", "r <= 2", false),
        (
            "row_number() OVER w AS r, lead(id) OVER w AS q",
            "r <= 2",
            false,
        ),
    ] {
        let plan = agree(&format!(
            "SELECT * FROM (SELECT id, {calls} FROM large \
                WINDOW w AS (PARTITION BY s ORDER BY n DESC, id * 7 % 1000)) WHERE {test} ORDER BY id"
        ))
        .await;
        assert_eq!(plan.contains("TopRowsExec"), drops_rows, "{plan}");
    }
}

#[tokio::test]
async fn a_window_over_a_union_whose_first_branch_is_empty_has_its_names() {
    let [stock, ours] = contexts();
    let sql = |first| {
        format!(
            "SELECT a, count(*) OVER (PARTITION BY a) AS c FROM ({first} \
                SELECT DISTINCT n AS b FROM large UNION ALL SELECT id FROM small) t(a) ORDER BY a"
        )
    };
    let with_empty = sql("SELECT id AS a FROM small WHERE false UNION ALL");
    assert_eq!(
        answer(&ours, &with_empty).await,
        answer(&stock, &sql("")).await
    );
}
