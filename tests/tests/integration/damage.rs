//! Damage stays where it is.

use std::fs;

use enclave_query_client::Kind;
use enclave_query_tests::folder::{Folder, Outcome, program};
use enclave_query_tests::probe::numbers;
use futures::TryStreamExt;

fn stored_files(folder: &Folder) -> usize {
    fs::read_dir(folder.path("storage")).unwrap().count()
}

/// The tables `t` and `u`, each with a version that is no longer used. The record of `u` is cut to
/// `length` bytes. Also gives that record as it was.
fn with_cut_record(length: usize) -> (Folder, String) {
    let folder = Folder::simulated();
    for table in ["t", "t", "u", "u"] {
        folder.publish(table, &[numbers(3)]);
    }
    let record = folder.read("catalog/u.jsonl");
    folder.write("catalog/u.jsonl", &record[..length]);
    (folder, record)
}

#[test]
fn a_damaged_record_affects_its_table_alone_and_can_be_restored() {
    let (folder, record) = with_cut_record(200);
    assert_eq!(folder.sql("SELECT sum(id) AS n FROM t").success(), "n\n3\n");
    folder
        .sql("SELECT * FROM u")
        .failure(1, "table u is damaged");
    assert!(folder.sql("SHOW TABLES").success().contains(",u,"));

    folder
        .run(["key", "rotate"])
        .failure(0, "table u is damaged");
    folder
        .run(["gc", "--grace", "0s"])
        .failure(0, "Its files are kept");
    assert_eq!(stored_files(&folder), 2 + 4);
    folder.write("catalog/u.jsonl", record);
    assert_eq!(folder.sql("SELECT sum(id) AS n FROM u").success(), "n\n3\n");
}

#[test]
fn a_damaged_table_can_be_dropped_or_published_again_and_its_record_is_kept() {
    for (length, command) in [(0, &["drop", "u"][..]), (40, &["publish", "u", "new.csv"])] {
        let (folder, _) = with_cut_record(length);
        folder.write("new.csv", "id\n7\n");
        let append = folder.run(["publish", "u", "new.csv", "--append"]);
        append.failure(1, "table u is damaged");
        folder.run(command).failure(0, ".damaged");
        folder.run(["publish", "u", "new.csv"]).success();
        assert_eq!(folder.sql("SELECT * FROM u").success(), "id\n7\n");

        let records = fs::read_dir(folder.path("catalog")).unwrap().flatten();
        let mut kept = records.filter(|it| it.path().extension().is_some_and(|it| it == "damaged"));
        assert_eq!(
            kept.next().unwrap().metadata().unwrap().len(),
            length as u64
        );
    }
}

#[test]
fn gc_keeps_the_files_of_a_writer_that_may_have_committed_to_a_damaged_table() {
    let (folder, _) = with_cut_record(200);
    folder.write("storage/a.parquet", "");
    folder.write(
        "catalog/journals/dead.journal",
        "{\"format\":1}\n[\"a.parquet\",\"a.blocks\"]\n",
    );
    for command in [
        &["gc", "--grace", "0s"][..],
        &["drop", "u"],
        &["gc", "--grace", "0s"],
    ] {
        folder.run(command).success();
        assert!(folder.path("storage/a.parquet").exists());
    }
}

/// Runs `publish` under a limit of the shell's.
fn publish_under(folder: &Folder, limit: &str, input: &str) -> Outcome {
    let script = format!("trap '' XFSZ; ulimit {limit}; exec \"$0\" publish t {input}");
    Outcome::of(
        folder
            .other_command("sh")
            .args(["-c", &script])
            .arg(program()),
    )
}

#[test]
fn a_publish_that_storage_has_no_room_for_leaves_nothing_there() {
    let folder = Folder::simulated();
    folder.write_parquet("large.parquet", &[numbers(100_000)]);
    publish_under(&folder, "-f 1000", "large.parquet").failure(1, "too large");
    assert_eq!(stored_files(&folder), 0);
}

#[test]
fn a_wide_file_is_published_in_bounded_memory_up_to_the_limit_and_refused_past_it() {
    let folder = Folder::simulated();
    let write = |columns, delimiter| {
        let row = |start| {
            (0..columns)
                .map(|it| format!("{start}{it}"))
                .collect::<Vec<_>>()
                .join(delimiter)
        };
        folder.write(
            "wide.csv",
            [row("c"), row("1"), row("2"), row("3")].join("\n"),
        );
    };
    write(5000, ",");
    publish_under(&folder, "-d 2000000", "wide.csv").success();
    for delimiter in [",", ";", "\t"] {
        write(10_001, delimiter);
        folder
            .run(["publish", "t", "wide.csv"])
            .failure(1, "10001 fields, and the limit is 10,000");
    }
    folder.write(
        "long.csv",
        format!("id,\"{}\"\n", "a note\n".repeat(3 << 20)),
    );
    folder
        .run(["publish", "t", "long.csv"])
        .failure(1, "over 16 MiB");
    assert_eq!(
        folder.sql("SELECT sum(c4999) AS n FROM t").success(),
        "n\n74997\n"
    );
}

#[tokio::test]
async fn a_file_that_gc_removed_under_a_query_is_not_taken_for_tampering() {
    let folder = Folder::simulated();
    folder.publish("t", &[numbers(3_000_000)]);
    // One thread reads less far ahead than the table is long.
    let deployed = folder.deploy_with(&["--threads", "1"]);
    let mut session = deployed.connect().await;
    let rows = session.query("SELECT * FROM t", None).await.unwrap();
    folder.publish("t", &[numbers(1)]);
    folder.run(["gc", "--grace", "0s"]).success();
    let error = rows.try_for_each(async |_| Ok(())).await.unwrap_err();
    assert_eq!(error.kind(), Kind::Storage, "{error}");
    assert!(
        error.to_string().contains("`gc` removed its files"),
        "{error}"
    );
}
