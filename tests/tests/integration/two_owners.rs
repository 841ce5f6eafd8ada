//! One query over two owners' tables.

use std::collections::BTreeSet;

use enclave_query_tests::folder::{Folder, Outcome, program};
use enclave_query_tests::pair::Pair;
use enclave_query_tests::probe::numbers;

#[test]
fn the_demo_agrees_with_duckdb_and_pyarrow_reads_its_delivery() {
    let folder = Folder::empty();
    let mut demo = folder.other_command(program().with_file_name("enclave-query-bench-driver"));
    let shown =
        Outcome::of(demo.args(["two-owners", "--users", "20000", "--folder", "demo"])).success();
    let answer = folder.read("demo/analyst/answer.csv");
    let users: Vec<u64> = answer
        .lines()
        .skip(1)
        .map(|row| row.split(',').nth(1).unwrap().parse().unwrap())
        .collect();
    assert!(
        (2..12).contains(&users.len()) && users.iter().all(|users| *users >= 50),
        "{answer}"
    );
    assert_eq!(answer, folder.read("demo/plain/duckdb.csv"));
    assert_eq!(answer, folder.read("demo/advertiser/pyarrow.csv"));
    assert!(
        shown.contains("input        publisher.impressions version 1"),
        "{shown}"
    );
}

#[test]
fn a_join_needs_both_owners_grants_and_both_brokers() {
    let mut pair = Pair::start();
    let service = pair.serve();
    let join = ["SELECT count(*) AS n FROM shop.purchases JOIN news.views USING (person)"];
    let grant = |owner: &Folder, tables| {
        owner.run(["analyst", "add", "alice", &service.key, "--tables", tables])
    };
    grant(&pair.shop.folder, "purchases.person").success();
    service
        .sql(&join)
        .failure(3, "owner news: table views is not granted");
    grant(&pair.news.folder, "views.campaign").success();
    service.sql(&join).failure(1, "no column named");
    grant(&pair.news.folder, "views").success();

    for (name, site) in [("shop", &mut pair.shop), ("news", &mut pair.news)] {
        assert_eq!(service.sql(&join).success(), "n\n4\n");
        site.without_broker(|| {
            service
                .sql(&join)
                .failure(3, &format!("cannot ask the broker of owner {name}"))
        });
        let policy = site.folder.read("policy.toml");
        site.folder.run(["analyst", "revoke", "alice"]).success();
        service
            .sql(&join)
            .failure(3, &format!("owner {name}: analyst"));
        let shown = service.sql(&["SHOW TABLES"]);
        let notice = format!("the tables of owner {name} are not listed");
        assert!(shown.stderr.contains(&notice), "{}", shown.stderr);
        let listed = service.sql(&["\\d"]).stderr;
        assert!(
            listed.contains(&format!("owner {name} lists no table")),
            "{listed}"
        );
        site.folder.write("policy.toml", policy);
        assert!(!service.sql(&["SHOW TABLES"]).stderr.contains("not listed"));
    }
}

#[test]
fn the_ranges_read_from_one_owners_table_do_not_depend_on_the_others_keys() {
    let pair = Pair::start();
    // Its ids rise through three row groups, so a key would rule out two of them.
    pair.news.folder.publish("numbers", &[numbers(300_000)]);
    let shop = &pair.shop.folder;
    let mut probe = pair.probe("ranges", &["cache=0"]);
    let mut ranges = |sql: &str| {
        let before = std::fs::read_to_string(shop.path("record"))
            .unwrap_or_default()
            .len();
        let answer = probe
            .sql(&format!(
                "SELECT min(id), count(key) FROM news.numbers {sql}"
            ))
            .rows();
        let record = shop.read("record");
        let reads = record[before..]
            .lines()
            .filter(|read| read.starts_with("news/"))
            .map(str::to_owned);
        (answer, reads.collect::<BTreeSet<_>>())
    };
    let mut with_key = |key: u64| {
        shop.write("keys.csv", format!("k\n{key}\n"));
        shop.run(["publish", "keys", "keys.csv"]).success();
        let reads = [
            &format!("WHERE id = {key}"),
            "JOIN shop.keys ON id = k",
            "RIGHT JOIN shop.keys ON id = k",
            "JOIN shop.keys ON id BETWEEN k AND k",
            "WHERE id IN (SELECT k FROM shop.keys)",
            "WHERE EXISTS (SELECT 1 FROM shop.keys WHERE id = k)",
            "WHERE id = (SELECT max(k) FROM shop.keys)",
        ]
        .map(&mut ranges);
        assert!(
            reads
                .iter()
                .all(|(answer, _)| *answer == format!("{key},1")),
            "{reads:?}"
        );
        reads.map(|(_, reads)| reads)
    };
    let [literal_low, low @ ..] = with_key(7);
    let [literal_high, high @ ..] = with_key(299_000);
    assert_eq!(low, high);
    // A key that is in the SQL does show.
    assert_ne!(literal_low, literal_high);
    assert!(low.iter().all(|reads| reads.len() > literal_low.len()));
}
