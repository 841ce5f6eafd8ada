use enclave_query_tests::folder::Folder;
use enclave_query_tests::probe::image;

const TABLES: [(&str, &str); 3] = [
    (
        "customer",
        "c_custkey,c_mktsegment\n1,BUILDING\n2,MACHINERY\n",
    ),
    (
        "orders",
        "o_custkey,o_orderpriority,o_totalprice\n1,1-URGENT,10.50\n1,1-URGENT,2.25\n2,1-URGENT,7.00\n2,2-HIGH,99.00\n",
    ),
    // As in the reference; with one mismatch; with many; and from the other strand.
    (
        "reads",
        "sample,bases\na,ACGTTGCAAGGC\na,ACGTTGCTAGGC\na,AAAAAAAAAAAA\nb,GCCTTGCAACGT\n",
    ),
];

#[test]
fn the_first_releases_embedding_programs_give_the_same_answers() {
    let folder = Folder::simulated();
    for (table, rows) in TABLES {
        folder.write("input.csv", rows);
        folder.run(["publish", table, "input.csv"]).success();
    }
    let run = |program: &str| {
        let printed = folder
            .run(["run", image("release-1.sgxs").to_str().unwrap(), program])
            .success();
        let lines = printed.lines().filter(|line| !line.starts_with('+'));
        lines
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        run("hello"),
        [
            "| o_orderpriority | orders |",
            "| 1-URGENT | 3 |",
            "| 2-HIGH | 1 |"
        ]
    );
    assert_eq!(
        run("dna"),
        [
            "| sample | reads | matched |",
            "| a | 3 | 2 |",
            "| b | 1 | 1 |"
        ]
    );
    assert_eq!(
        run("dataframe"),
        [
            "| c_mktsegment | urgent_sales |",
            "| BUILDING | 12.75 |",
            "| MACHINERY | 7.00 |",
            "from version 1 of local.customer",
            "from version 1 of local.orders",
        ]
    );
    assert_eq!(
        run("surface"),
        [
            "true true",
            "2 rows of o_custkey from local.orders 1",
            "4 rows loaded, and 4 counted",
            "true"
        ]
    );
}
