//! The whole path on one machine. `cargo xtask test --hardware` runs it on SGX, and every other run
//! in the simulator.

use std::fs;

use enclave_query_tests::folder::Folder;
use enclave_query_tests::probe::{image, numbers};

const QUERY: &str =
    "SELECT count(*) AS n, sum(key) AS total, max(length(text)) AS width FROM numbers";
const ANSWER: &str = "n,total,width\n1000000,499999500000,32\n";

fn on_hardware() -> bool {
    std::env::var_os("ENCLAVE_QUERY_HARDWARE").is_some()
}

fn owner() -> Folder {
    let folder = Folder::empty();
    folder
        .run(
            ["init"]
                .into_iter()
                .chain((!on_hardware()).then_some("--simulate")),
        )
        .success();
    folder.publish("numbers", &[numbers(1_000_000)]);
    folder
}

#[test]
fn an_attested_query_is_answered_until_storage_or_the_policy_changes() {
    let folder = owner();
    let answered = folder.sql(QUERY);
    assert_eq!(answered.stderr.contains("protects nothing"), !on_hardware());
    assert_eq!(answered.success(), ANSWER);

    let spilled = "SELECT max(place) AS last FROM (SELECT text, row_number() OVER (ORDER BY text) AS place FROM numbers)";
    assert_eq!(
        folder
            .run([
                "sql",
                "--format",
                "csv",
                "--memory",
                "48MiB",
                "--threads",
                "2",
                spilled
            ])
            .success(),
        "last\n1000000\n"
    );

    let files = fs::read_dir(folder.path("storage"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let largest = files
        .max_by_key(|file| file.metadata().unwrap().len())
        .unwrap();
    let mut bytes = fs::read(&largest).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(largest, bytes).unwrap();
    folder
        .sql(QUERY)
        .failure(4, "is not what the owner committed");

    folder.run(["analyst", "revoke", "local"]).success();
    folder.sql("SELECT 1").failure(3, "analyst");
}

#[test]
fn a_program_reads_a_table_only_once_it_is_approved() {
    let folder = owner();
    let hello = image("hello.sgxs");
    folder.write("orders.csv", "o_orderpriority\n1-URGENT\n");
    folder.run(["publish", "orders", "orders.csv"]).success();
    let broker = folder.broker();
    let run = || {
        folder.run([
            "run",
            "--no-approve",
            "--broker",
            &broker.address,
            hello.to_str().unwrap(),
        ])
    };
    run().failure(1, "refused");
    folder
        .run([
            "policy",
            "approve",
            hello.to_str().unwrap(),
            "--tables",
            "orders",
        ])
        .success();
    assert!(run().success().contains("1-URGENT"));
}
