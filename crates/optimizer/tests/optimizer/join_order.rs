use enclave_query_optimizer::plan_as_written;

use crate::stock::{agree, answer, contexts};

/// `a` and `b` have many pairs, and `c` leaves few rows of `a`.
const COSTLY: &str = "large a JOIN large b ON a.n = b.n";
const FEW: &str = "(SELECT * FROM small WHERE id IN (1, 2, 3, 5, 8)) c";

/// The keys of the join that comes last.
fn last_keys(plan: &str) -> &str {
    let (_, keys) = plan.split_once(" on=[").unwrap();
    keys.split_once(']').unwrap().0
}

#[tokio::test]
async fn the_join_that_drops_rows_comes_first_however_it_is_written() {
    for from in [
        format!("{COSTLY} JOIN {FEW} ON a.id = c.id"),
        format!("{FEW} JOIN large a ON a.id = c.id JOIN large b ON a.n = b.n"),
        format!("large b, large a, {FEW} WHERE a.id = c.id AND a.n = b.n"),
    ] {
        let plan = agree(&format!("SELECT count(*), sum(b.id), max(c.s) FROM {from}")).await;
        assert!(!last_keys(&plan).contains("id@"), "{plan}");
    }
}

#[tokio::test]
async fn every_condition_is_kept() {
    for (first, second) in [
        ("AND a.s < b.s", "a.id = c.id"),
        ("AND a.id = b.n", "a.id = c.id"),
        ("AND a.s = b.s", "a.id = c.id AND b.n = c.n"),
        ("AND a.id + b.id > 500", "a.id = c.id AND b.id > 9 * c.n"),
        ("", "a.id = c.id AND a.n = c.id"),
        ("", "a.id = c.id AND (b.s = c.s OR b.id < a.id)"),
        ("", "b.n = c.n"),
    ] {
        for outputs in ["count(*)", "sum(a.id), sum(b.id), sum(c.n), max(b.s)"] {
            agree(&format!(
                "SELECT {outputs} FROM {COSTLY} {first} JOIN {FEW} ON {second}"
            ))
            .await;
        }
    }
}

#[tokio::test]
async fn a_condition_that_may_fail_meets_no_row_that_an_earlier_join_dropped() {
    // The divisor is zero only where `a.n` is null, which matches no row of `b`.
    let sevens = "(SELECT id, 7 AS seven FROM small WHERE id IN (7, 8)) c";
    let sql = format!(
        "SELECT count(*) FROM {COSTLY} JOIN {sevens} ON a.id = c.id AND 9 / (coalesce(a.n, 7) - c.seven) > 0"
    );
    let plan = agree(&sql).await;
    assert!(!last_keys(&plan).contains("id@"), "{plan}");
}

#[tokio::test]
async fn many_tables_are_ordered_greedily() {
    let [_, ours] = contexts();
    let more: Vec<_> = (0..12)
        .map(|it| format!("JOIN large t{it} ON t{it}.id = b.id"))
        .collect();
    let sql = |more: &str| {
        format!("SELECT count(*), sum(b.id) FROM {COSTLY} {more} JOIN {FEW} ON a.id = c.id")
    };
    // Each of the further joins finds one row.
    let [stock, _] = contexts();
    let long = sql(&more.join(" "));
    assert_eq!(answer(&ours, &long).await, answer(&stock, &sql("")).await);
    let plan = answer(&ours, &format!("EXPLAIN {long}")).await;
    let (_, physical) = plan.split_once("physical_plan").unwrap();
    let last_join = physical.lines().position(|it| it.contains("HashJoinExec"));
    let indent = |line: &str| line.find(|it: char| it.is_ascii_uppercase()).unwrap();
    let depth = |found: Option<usize>| indent(physical.lines().nth(found.unwrap()).unwrap());
    let few = physical.lines().position(|it| it.contains(" IN ("));
    assert!(depth(few) > depth(last_join) + 8, "{plan}");
}

#[tokio::test]
async fn a_plan_as_written_keeps_its_order_and_shares_nothing() {
    let [_, ours] = contexts();
    let sql = format!(
        "EXPLAIN WITH t AS (SELECT sum(b.id) FROM {COSTLY} JOIN {FEW} ON a.id = c.id) \
        SELECT * FROM t UNION ALL SELECT * FROM t"
    );
    for is_as_written in [false, true] {
        let plan = answer(&ours, &sql).await;
        assert_eq!(last_keys(&plan).contains("id@"), is_as_written, "{plan}");
        assert_eq!(plan.contains("SharedExec"), !is_as_written, "{plan}");
        plan_as_written(ours.state_ref().write().config_mut().options_mut());
    }
}

#[tokio::test]
async fn tables_that_only_a_later_one_links_make_no_product() {
    // The subquery's join comes between the tables and their conditions.
    for more in ["", "AND a.n + b.n > 7"] {
        let plan = agree(&format!(
            "SELECT count(*), sum(b.n) FROM small a, small b, large c WHERE a.id = c.id AND b.id = c.n {more} \
             AND (a.s = 'a' OR b.n IN (SELECT id FROM small WHERE id < 5))"
        ))
        .await;
        assert!(
            !plan.contains("CrossJoinExec") && !plan.contains("NestedLoop"),
            "{plan}"
        );
    }
}

#[tokio::test]
async fn a_join_on_a_range_keeps_its_index() {
    let plan = agree(
        "WITH x AS (SELECT a.n AS m, b.n FROM large a JOIN small b ON a.id BETWEEN b.id AND b.id + 2) \
         SELECT count(*) FROM x JOIN (SELECT * FROM small WHERE id = 4) c ON c.id = x.m AND c.n = x.n",
    )
    .await;
    assert!(plan.contains("RangeJoinExec"), "{plan}");
}
