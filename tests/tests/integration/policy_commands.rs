//! `policy`, `analyst` and `broker`.

use enclave_query_broker::{Policy, Tables};
use enclave_query_tests::folder::Folder;
use enclave_query_tests::tiny_image;

use crate::sign::fortanix_measurement;

fn policy(folder: &Folder) -> Policy {
    Policy::read(folder.root()).unwrap()
}

#[test]
fn two_versions_of_a_program_are_approved_from_their_files_and_retired_one_by_one() {
    let folder = Folder::simulated();
    let mut measurements = Vec::new();
    for version in [1, 2] {
        tiny_image::write(&folder.path("report.sgxs"), version, false);
        measurements.push(fortanix_measurement(&folder.path("report.sgxs")));
        let approved = folder.run([
            "policy",
            "approve",
            "report.sgxs",
            "--tables",
            "people, orders",
        ]);
        approved.failure(0, "warning: there is no table orders yet");
    }
    let shown = folder.run(["policy", "check"]).success();
    assert!(
        measurements
            .iter()
            .all(|measurement| shown.contains(&format!("{measurement}: orders, people"))),
        "{shown}"
    );

    folder.run(["policy", "retire", "report.sgxs"]).success();
    assert!(
        policy(&folder)
            .programs
            .values()
            .map(|program| program.measurement.to_string())
            .eq([&*measurements[0]])
    );
    folder
        .run(["policy", "retire", &measurements[0].to_uppercase()])
        .success();
    folder
        .run(["policy", "retire", &measurements[0]])
        .failure(1, "the policy has no measurement");
    assert!(policy(&folder).programs.is_empty());
}

#[test]
fn a_service_is_approved_by_measurement_or_by_signer() {
    let folder = Folder::simulated();
    let hash = "ab".repeat(32);
    folder
        .run(["policy", "approve", "--service", &hash])
        .success();
    folder
        .run([
            "policy",
            "approve",
            "--service",
            "--signer",
            &hash,
            "--product",
            "2",
            "--min-svn",
            "5",
        ])
        .success();
    let shown = folder.run(["policy", "check"]).success();
    assert!(
        shown.contains(&format!(
            "service     {hash}\nservice     signer {hash} product 2 from SVN 5\n"
        )),
        "{shown}"
    );
}

#[test]
fn a_debug_image_is_approved_only_when_asked_and_never_for_production() {
    let simulated = Folder::simulated();
    let production = Folder::empty();
    production.run(["init"]).success();
    for folder in [&simulated, &production] {
        tiny_image::write(&folder.path("loud.sgxs"), 1, true);
        folder
            .run(["policy", "approve", "loud.sgxs", "--tables", "*"])
            .failure(1, "is a debug image");
    }
    let insist = [
        "policy",
        "approve",
        "loud.sgxs",
        "--tables",
        "*",
        "--name",
        "loud",
        "--debug",
    ];
    production
        .run(insist)
        .failure(1, "only a simulated policy allows");
    simulated.run(insist).success();
    assert!(policy(&simulated).programs["loud"].debug && policy(&production).programs.is_empty());
}

#[test]
fn an_analyst_is_added_changed_and_revoked() {
    let folder = Folder::simulated();
    let key = "cd".repeat(32);
    folder
        .run(["analyst", "add", "finance", &key, "--tables", "people"])
        .success();
    assert_eq!(
        policy(&folder).analysts["finance"].tables,
        "people".parse().unwrap()
    );
    folder
        .run(["analyst", "add", "finance", &key, "--tables", "*"])
        .success();
    assert_eq!(policy(&folder).analysts["finance"].tables, Tables::All);
    folder.run(["analyst", "revoke", "finance"]).success();
    folder
        .run(["analyst", "revoke", "finance"])
        .failure(1, "has no analyst \"finance\"");
}

#[test]
fn a_mistaken_command_names_its_fault_and_changes_nothing() {
    let folder = Folder::simulated();
    let hash = "ab".repeat(32);
    let before = folder.read("policy.toml");
    folder
        .run(["policy", "approve", &hash])
        .failure(2, "--service");
    folder
        .run(["policy", "approve", "--tables", "people"])
        .failure(2, "<ENCLAVE>");
    folder
        .run([
            "policy",
            "approve",
            &hash,
            "--service",
            "--tables",
            "people",
        ])
        .failure(2, "cannot be used with");
    folder
        .run(["policy", "approve", &hash[1..], "--service"])
        .failure(1, "neither a file nor a measurement");
    folder
        .run(["policy", "approve", &hash, "--service", "--heap", "1GiB"])
        .failure(2, "cannot be resized");
    folder
        .run(["policy", "approve", "--service", "--signer", &hash])
        .failure(2, "--min-svn");
    folder
        .run(["analyst", "add", "finance", &hash, "--tables", "People"])
        .failure(2, "\"People\" is not a valid name");
    folder
        .run(["analyst", "add", "finance", &hash[2..], "--tables", "*"])
        .failure(2, "64 hexadecimal digits");
    assert_eq!(folder.read("policy.toml"), before);
}

#[test]
fn an_invalid_policy_stops_check_and_the_broker_with_the_file_and_line() {
    let folder = Folder::simulated();
    let sound = folder.read("policy.toml");
    for (to, reason) in [
        ("simulatd = true", "line 7"),
        ("simulated = false", "the keyring is simulated"),
    ] {
        folder.write("policy.toml", sound.replace("simulated = true", to));
        folder
            .run(["policy", "check"])
            .failure(1, reason)
            .failure(1, "policy.toml");
        folder
            .run(["broker", "--listen", "127.0.0.1:0"])
            .failure(1, reason)
            .failure(1, "policy.toml");
    }
}

#[test]
fn a_broker_says_that_it_is_simulated_and_names_an_address_that_is_taken() {
    let folder = Folder::simulated();
    let broker = folder.broker();
    assert!(
        broker.log().contains("protects nothing"),
        "{}",
        broker.log()
    );
    folder
        .run(["broker", "--listen", &broker.address])
        .failure(1, &format!("cannot listen on {}", broker.address));
}
