//! A wait for a party that has stopped ends, and all works again once it is back.

use std::io::Read;
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Duration;

use enclave_query_tests::folder::{ENDLESS, Folder, Outcome};
use enclave_query_tests::servers::{Store, Vault};
use enclave_query_tests::signal::Frozen;

const SUM: &[&str] = &["sql", "--format", "csv", "SELECT sum(id) AS n FROM t"];
const PUBLISH: &[&str] = &["publish", "t", "t.csv"];

#[test]
fn a_frozen_store_ends_a_query_at_its_time_limit_or_else_is_named() {
    let store = Store::minio();
    let folder = Folder::empty();
    let run = |arguments: &[&str]| {
        let variables = store.access.variables.clone();
        Outcome::of(folder.command(arguments).envs(variables))
    };
    run(&["init", "--simulate", "--storage", &store.access.url]).success();
    folder.write("t.csv", "id\n1\n2\n");
    run(PUBLISH).success();

    let frozen = store.freeze();
    std::thread::scope(|scope| {
        scope.spawn(|| run(SUM).failure(1, "s3://lake"));
        run(&[SUM, &["--time-limit", "3s"]].concat()).failure(1, "ran for over 3s");
    });
    drop(frozen);
    assert_eq!(run(SUM).success(), "n\n3\n");
}

#[test]
fn a_frozen_vault_is_named() {
    let vault = Vault::start();
    vault.call("POST", "transit/keys/master", "");
    let folder = Folder::simulated();
    let run =
        |arguments: &[&str]| Outcome::of(folder.command(arguments).envs(vault.variables.clone()));
    run(&["key", "import", "master", "--vault", &vault.url]).success();
    run(&["key", "rotate", "--to", "master"]).success();
    folder.write("t.csv", "id\n1\n2\n");
    run(PUBLISH).success();

    let frozen = vault.freeze();
    std::thread::scope(|scope| {
        scope.spawn(|| run(PUBLISH).failure(1, "timed out"));
        run(SUM).failure(3, "Vault");
    });
    drop(frozen);
    assert_eq!(run(SUM).success(), "n\n3\n");
}

#[test]
fn a_frozen_client_holds_up_nobody_and_a_mute_one_is_cut_off() {
    let folder = Folder::simulated();
    let deployed = folder.deploy_with(&["--time-limit", "5s"]);
    let sql = |sql| folder.command(["sql", "--profile", "profile.toml", "--format", "csv", sql]);
    let mut reader = sql(ENDLESS)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let rows = reader.stdout.as_mut().unwrap();
    rows.read_exact(&mut [0]).unwrap();

    let frozen = Frozen::new(reader.id());
    assert_eq!(Outcome::of(&mut sql("SELECT 1 AS n")).success(), "n\n1\n");
    // The time for a handshake is longer than the frozen client's query may run.
    let mut mute = TcpStream::connect(&deployed.service.address).unwrap();
    mute.set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    assert_eq!(mute.read(&mut [0]).unwrap(), 0);
    drop(frozen);
    Outcome::from(reader.wait_with_output().unwrap()).failure(1, "ran for over 5s");
}
