use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use enclave_query_publish::PublishOptions;

use crate::desk::{Desk, assert_refused, batch, numbers};

fn sorting(columns: &[&str]) -> PublishOptions {
    PublishOptions {
        sort_by: columns.iter().map(|&name| name.to_owned()).collect(),
        ..PublishOptions::default()
    }
}

fn column(desk: &Desk, name: &str) -> Vec<i64> {
    let rows = desk.rows(&desk.manifest());
    rows[name].as_primitive::<Int64Type>().values().to_vec()
}

#[test]
fn rows_are_sorted_across_inputs_and_row_groups() {
    const ROWS: i64 = 300_000;
    let desk = Desk::new();
    for (file, rows) in [("a.parquet", 0..1000), ("b.parquet", 1000..ROWS)] {
        let keys = rows.map(|row| row * 1_000_003 % ROWS);
        let negated = keys.clone().map(|key| -key);
        let rows = batch([("key", numbers(keys)), ("negated", numbers(negated))]);
        desk.write_parquet(file, &rows, None);
    }
    desk.publish(&["a.parquet", "b.parquet"], &sorting(&["key"]))
        .unwrap();
    assert!(column(&desk, "key").into_iter().eq(0..ROWS));
    assert!(
        column(&desk, "negated")
            .into_iter()
            .eq((0..ROWS).map(|key| -key))
    );
}

#[test]
fn each_partition_is_sorted_by_typed_values_with_nulls_last_and_ties_in_order() {
    let desk = Desk::new();
    desk.write(
        "in/p=1/a.csv",
        "id,name,n\n1,b,10\n2,,1\n3,b,9\n4,a,\n5,b,9\n6,a,7\n",
    );
    desk.write("in/p=2/a.csv", "id,name,n\n7,z,1\n8,a,1\n");
    desk.publish(&["in"], &sorting(&["p", "name", "n"]))
        .unwrap();
    assert_eq!(column(&desk, "id"), [6, 4, 3, 5, 1, 2, 8, 7]);
}

#[test]
fn an_unknown_column_is_refused_before_anything_is_written() {
    let desk = Desk::new();
    let outcome = desk.publish_csv("id\n1\n", &sorting(&["day"]));
    assert_refused(outcome, &["--sort-by", "\"day\"", "id"]);
    assert_eq!(desk.files_in_storage(), 0);
}
