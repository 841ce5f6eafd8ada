//! A join's keys, and a top-k's last row, spare a scan the decoding of row groups, but never a read.

use std::collections::BTreeSet;

use enclave_query_tests::pair::Pair;
use enclave_query_tests::probe::{Probe, Site, numbers};

/// Its ids rise through three row groups.
const ROWS: i64 = 300_000;

const JOIN: &str = "SELECT min(id), count(key) FROM numbers JOIN keys ON id = k";

fn publish_key(site: &Site, key: u64) {
    site.folder.write("keys.csv", format!("k\n{key}\n"));
    site.folder.run(["publish", "keys", "keys.csv"]).success();
}

fn only_file(site: &Site) -> String {
    let files = std::fs::read_dir(site.folder.path("storage")).unwrap();
    let mut names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    names.find(|name| name.ends_with(".parquet")).unwrap()
}

/// Whether the scan of `numbers` gave all its rows.
fn decodes_all(probe: &mut Probe, sql: &str) -> bool {
    let plan = probe.sql(&format!("EXPLAIN ANALYZE {sql}")).rows();
    let is_scan = |line: &&str| line.contains("VerifiedScanExec") && line.contains(".numbers,");
    let scan = plan.lines().find(is_scan).unwrap();
    assert!(scan.contains("output_rows="), "{scan}");
    scan.contains("output_rows=300.0 K")
}

#[test]
fn row_groups_are_skipped_only_where_all_tables_have_one_owner() {
    let pair = Pair::start();
    pair.news.folder.publish("numbers", &[numbers(ROWS)]);
    publish_key(&pair.news, 7);
    publish_key(&pair.shop, 7);
    let mut probe = pair.probe("none", &["cache=0"]);
    for (others, is_whole) in [
        ("news.keys ON id = k", false),
        ("shop.keys ON id = k", true),
        (
            "news.keys ON id = k WHERE k IN (SELECT k FROM shop.keys)",
            true,
        ),
        (
            "news.keys ON id = k + 6 * (SELECT count(*) FROM shop.keys) - 6",
            true,
        ),
    ] {
        let sql = format!("SELECT min(id), count(key) FROM news.numbers JOIN {others}");
        assert_eq!(probe.sql(&sql).rows(), "7,1");
        assert_eq!(decodes_all(&mut probe, &sql), is_whole, "{sql}");
    }
}

#[test]
fn the_ranges_that_are_read_do_not_depend_on_the_keys_even_through_the_cache() {
    let site = Site::with_numbers(ROWS);
    let name = only_file(&site);
    for settings in [&["cache=0"][..], &[]] {
        let [low, high] = [7, 299_000].map(|key| {
            publish_key(&site, key);
            let mut probe = site.probe_under("ranges", 0, settings);
            [(); 2].map(|()| {
                let record = || std::fs::read_to_string(site.folder.path("record"));
                probe.sql("SELECT count(*), max(k) FROM keys").rows();
                let before = record().unwrap().len();
                assert_eq!(probe.sql(JOIN).rows(), format!("{key},1"));
                let record = record().unwrap();
                let reads = record[before..].lines().filter(|it| it.contains(&name));
                reads.map(str::to_owned).collect::<BTreeSet<_>>()
            })
        });
        assert!(!low[0].is_empty());
        assert_eq!(low, high);
    }
}

#[test]
fn damage_to_a_skipped_row_group_is_found_as_anywhere_else() {
    let site = Site::with_numbers(ROWS);
    let file = site.folder.path("storage").join(only_file(&site));
    let mut bytes = std::fs::read(&file).unwrap();
    // In the first row group's ids.
    bytes[100] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    let mut probe = site.probe(&["cache=0"]);
    for key in [7, 299_000] {
        publish_key(&site, key);
        let answer = probe.sql(JOIN);
        answer.fails("integrity", "is not what the owner committed");
    }
}

#[test]
fn a_top_k_skips_the_row_groups_that_sort_after_its_last_row() {
    let site = Site::with_numbers(ROWS);
    let mut probe = site.probe(&["cache=0", "threads=1"]);
    let top = |order| format!("SELECT id, key FROM numbers ORDER BY {order} LIMIT 1 OFFSET 2");
    let row = |id: i64| format!("{id},{}", id * 1_000_003 % ROWS);
    assert_eq!(probe.sql(&top("id")).rows(), row(2));
    assert!(!decodes_all(&mut probe, &top("id")));
    assert_eq!(probe.sql(&top("id DESC")).rows(), row(ROWS - 3));
}

#[test]
fn columns_that_are_decoded_late_keep_in_step_with_those_of_the_filter() {
    let site = Site::with_numbers(ROWS);
    // They lie in the first batch of a row group, after some with no such row, and in a last one.
    let ids = [5, 40_000, 40_001, 131_072 + 100_000, ROWS - 1];
    let list = ids.map(|id| id.to_string()).join(", ");
    let sql = format!("SELECT id, key, text FROM numbers WHERE id + 0 IN ({list}) ORDER BY id");
    let expected = site.probe(&["path=plain"]).sql(&sql).rows();
    assert!(
        ids.iter()
            .all(|id| expected.contains(&format!("{id},{},", id * 1_000_003 % ROWS)))
    );
    assert_eq!(site.probe(&["cache=0"]).sql(&sql).rows(), expected);
}
