//! `run`: where it approves a program and starts a broker, and where it does not.

use std::fs::File;

use enclave_query_tests::folder::{Folder, Outcome};
use enclave_query_tests::people;
use enclave_query_tests::probe::image;
use serde_json::{Value, json};

/// Has the probe count the people.
fn count(folder: &Folder, flags: &[&str]) -> Outcome {
    let job = folder.write(
        "job.json",
        json!({ "sql": "SELECT count(*) FROM people" }).to_string(),
    );
    let mut command = folder.command(["run"].iter().chain(flags));
    Outcome::of(
        command
            .arg(image("probe.sgxs"))
            .stdin(File::open(job).unwrap()),
    )
}

fn answer(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.success()).unwrap()
}

#[test]
fn a_simulated_owners_folder_approves_the_program_unless_told_not_to() {
    let folder = people::folder();
    let policy = folder.read("policy.toml");
    assert_eq!(
        answer(count(&folder, &["--no-approve"]))["error"],
        "refused"
    );
    assert_eq!(folder.read("policy.toml"), policy);

    let outcome = count(&folder, &[]);
    assert!(outcome.stderr.contains("protects nothing"));
    assert_eq!(answer(outcome)["rows"], json!([["4"]]));
    assert!(folder.read("policy.toml").contains("[programs.probe]"));
}

#[test]
fn a_host_uses_the_owners_broker_and_approves_nothing() {
    let owner = people::folder();
    let host = Folder::empty();
    let broker = owner.broker();
    host.run(["init", "--host", "--simulate"]).success();
    host.write(
        "owner.toml",
        owner
            .run(["owner", "export", "--broker", &broker.address])
            .success(),
    );
    host.run(["owner", "add", "owner.toml"]).success();
    assert_eq!(answer(count(&host, &[]))["error"], "refused");

    assert_eq!(
        answer(count(&owner, &["--broker", &broker.address]))["rows"],
        json!([["4"]])
    );
    assert!(broker.log().contains("not approved"), "{}", broker.log());
    assert_eq!(answer(count(&host, &[]))["rows"], json!([["4"]]));
}

#[test]
fn a_production_folder_never_simulates_or_approves() {
    let folder = Folder::empty();
    folder.run(["init"]).success();
    let policy = folder.read("policy.toml");
    let outcome = Outcome::of(folder.command(["run"]).arg(image("bare.sgxs")).arg("locks"));
    assert!(
        !outcome.stderr.contains("protects nothing"),
        "{}",
        outcome.stderr
    );
    assert_eq!(folder.read("policy.toml"), policy);
    if !std::path::Path::new("/dev/sgx_enclave").exists() {
        outcome.failure(1, "sgx_enclave");
    }
}

#[test]
fn flags_after_the_program_are_its_own() {
    let folder = Folder::simulated();
    let elsewhere = Folder::empty();
    let run = |before: &[&str], after: &[&str]| {
        let mut command = elsewhere.command(["run"].iter().chain(before));
        Outcome::of(
            command
                .env("ENCLAVE_QUERY_DIR", folder.root())
                .arg(image("bare.sgxs"))
                .args(after),
        )
    };
    assert_eq!(
        run(&[], &["--heap", "1GiB", "-C", "nowhere", "--help", "locks"]).success(),
        "120000\n"
    );
    run(&["--heap", "1GiB"], &["locks"]).failure(2, "are for an ELF file");
}

#[test]
fn each_build_of_an_elf_file_takes_the_last_ones_place_in_the_policy() {
    let folder = Folder::simulated();
    std::fs::copy(image("bare.elf"), folder.path("bare")).unwrap();
    let approved = |heap: &str, debug: &str| {
        let mut command = folder.command(["run", "--heap", heap, "bare", "locks"]);
        assert_eq!(
            Outcome::of(command.env("ENCLAVE_QUERY_DEBUG", debug)).success(),
            "120000\n"
        );
        let programs = enclave_query_broker::Policy::read(folder.root())
            .unwrap()
            .programs;
        assert_eq!(programs.keys().collect::<Vec<_>>(), ["bare"]);
        (programs["bare"].measurement, programs["bare"].debug)
    };
    let [small, large, debug] = [
        approved("32MiB", "0"),
        approved("64MiB", "0"),
        approved("32MiB", "1"),
    ];
    assert!(small.0 != large.0 && small.0 != debug.0);
    assert_eq!([small.1, large.1, debug.1], [false, false, true]);
}
