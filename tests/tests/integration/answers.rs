//! Answers that depend on how a table is stored, or on the plan that its size brings about.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, Int64Type};
use enclave_query_tests::folder::{Folder, Outcome};
use enclave_query_tests::probe::Site;

fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> [RecordBatch; 1] {
    [RecordBatch::try_from_iter(columns).unwrap()]
}

fn integers(rows: i64, value: fn(i64) -> i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..rows).map(value)))
}

#[test]
fn a_join_that_sorts_reads_the_right_columns_in_its_further_condition() {
    const ROWS: i64 = 30_000;
    let folder = Folder::simulated();
    let id = integers(ROWS, |id| id);
    let amount = integers(ROWS, |id| 100 + id % 7);
    folder.publish(
        "l",
        &table([
            ("id", id.clone()),
            ("flag", integers(ROWS, |id| id % 2)),
            ("amount", amount),
        ]),
    );
    folder.publish(
        "r",
        &table([
            ("id", id),
            ("w", integers(ROWS, |id| id % 5)),
            ("z", integers(ROWS, |_| 1)),
        ]),
    );
    let site = Site::new(folder);
    let mut probe = site.probe(&["path=low-memory"]);

    let never = "SELECT count(*) FROM l FULL JOIN r ON l.id = r.id AND CAST(NULL AS BOOLEAN)";
    assert_eq!(probe.sql(never).rows(), (2 * ROWS).to_string());

    let matching = (0..ROWS).filter(|id| id % 2 < id % 5);
    let sum: i64 = matching.clone().map(|id| 100 + id % 7).sum();
    let count = matching.clone().count();
    let last = matching.max().unwrap();
    // A filter on the first table has the sides swapped.
    for from in [
        "l JOIN r",
        "r JOIN l",
        "r JOIN (SELECT * FROM l WHERE amount > 0) l",
    ] {
        let sql = format!(
            "SELECT sum(l.amount), count(r.id), max(l.id), sum(r.z) FROM {from} ON l.id = r.id AND l.flag < r.w"
        );
        assert!(
            probe
                .sql(&format!("EXPLAIN {sql}"))
                .rows()
                .contains("SortMergeJoin")
        );
        assert_eq!(
            probe.sql(&sql).rows(),
            format!("{sum},{count},{last},{count}"),
            "{sql}"
        );
    }
}

#[test]
fn a_joins_filter_keeps_the_rows_that_match_a_nested_key() {
    let lists = |lists: Vec<Option<Vec<Option<i64>>>>| -> ArrayRef {
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))
    };
    let folder = Folder::simulated();
    folder.publish(
        "b",
        &table([(
            "k",
            lists(vec![Some(vec![Some(1)]), Some(vec![None]), None]),
        )]),
    );
    let keys = (0..3000).map(|row| Some(vec![Some(row % 3 + 1)])).collect();
    folder.publish(
        "p",
        &table([("k", lists(keys)), ("id", integers(3000, |id| id))]),
    );
    let answer = folder.sql("SELECT count(id) AS n FROM b JOIN p USING (k)");
    assert_eq!(answer.success(), "n\n1000\n");
}

#[test]
fn a_partitions_value_is_among_its_columns_bounds() {
    let folder = Folder::simulated();
    folder.publish(
        "t",
        &table([
            ("k", integers(2, |row| 1 + 4 * row)),
            ("v", integers(2, |row| row)),
        ]),
    );
    folder.write_parquet("more.parquet", &table([("v", integers(1, |_| 7))]));
    folder
        .run([
            "publish",
            "t",
            "more.parquet",
            "--append",
            "--partition",
            "k=9",
        ])
        .success();
    let site = Site::new(folder);
    let mut probe = site.probe(&["threads=1"]);
    assert_eq!(
        probe
            .sql("SELECT k FROM t WHERE k >= 5 ORDER BY k LIMIT 1")
            .rows(),
        "5"
    );
    assert_eq!(
        probe
            .sql("SELECT k FROM t WHERE k >= 5 ORDER BY k DESC LIMIT 1")
            .rows(),
        "9"
    );
}

#[test]
fn a_required_field_of_a_null_struct_is_null() {
    let fields = vec![
        Field::new("lat", DataType::Int64, false),
        Field::new("label", DataType::Utf8, true),
    ];
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(vec![48, 0, 52])),
        Arc::new(StringArray::from(vec![Some("x"), None, None])),
    ];
    let place = StructArray::new(fields.into(), columns, Some(vec![true, false, true].into()));
    let folder = Folder::simulated();
    folder.publish(
        "t",
        &table([
            ("n", integers(3, |row| row + 1)),
            ("place", Arc::new(place)),
        ]),
    );
    let site = Site::new(folder);
    let mut probe = site.probe(&[]);
    for (sql, expected) in [
        (
            "SELECT n, place['lat'] FROM t ORDER BY n",
            "1,48;2,NULL;3,52",
        ),
        (
            "SELECT count(place['lat']), avg(place.lat) FROM t",
            "2,50.0",
        ),
        ("SELECT n FROM t WHERE place['lat'] IS NULL", "2"),
        ("SELECT unnest(place) FROM t", "48,x;NULL,NULL;52,NULL"),
    ] {
        assert_eq!(probe.sql(sql).rows(), expected, "{sql}");
    }
}

#[test]
fn an_interval_keeps_its_months() {
    let folder = Folder::simulated();
    let write = |select: &str| {
        let script = format!("import duckdb; duckdb.sql(\"COPY ({select}) TO 't.parquet'\")");
        Outcome::of(folder.other_command("python3").args(["-c", &script])).success();
    };
    write(
        "FROM (VALUES (1, INTERVAL 14 MONTH), (2, INTERVAL '1 month 3 days'), (3, NULL)) v(n, term)",
    );
    folder.run(["publish", "t", "t.parquet"]).success();
    write("SELECT 4 AS n, INTERVAL 90 MINUTE AS term");
    folder
        .run(["publish", "t", "t.parquet", "--append"])
        .success();
    assert_eq!(
        folder
            .sql("SELECT n, TIMESTAMP '2020-01-01 00:00:00' + term AS due FROM t ORDER BY n")
            .success(),
        "n,due\n1,2021-03-01T00:00:00\n2,2020-02-04T00:00:00\n3,\n4,2020-01-01T01:30:00\n"
    );

    write("SELECT [INTERVAL 1 MONTH] AS terms");
    folder
        .run(["publish", "u", "t.parquet"])
        .failure(1, "intervals with months inside a list");
}
