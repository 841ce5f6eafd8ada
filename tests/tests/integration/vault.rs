//! Master keys in a real Vault and behind a program, and rotation between homes.

use std::fs;

use enclave_query_owner::Owner;
use enclave_query_tests::folder::{Folder, Outcome};
use enclave_query_tests::servers::Vault;

const ANSWER: &str = "s\n3\n";

#[test]
fn master_keys_move_into_vault_rotate_there_and_can_be_used_through_a_program() {
    let vault = Vault::start();
    let folder = Folder::simulated();
    let run =
        |arguments: &[&str]| Outcome::of(folder.command(arguments).envs(vault.variables.clone()));
    let sum = || run(&["sql", "--format", "csv", "SELECT sum(id) AS s FROM t"]);
    let manifest = || {
        Owner::open(folder.root())
            .unwrap()
            .catalog()
            .current(&"t".parse().unwrap())
            .unwrap()
            .unwrap()
            .1
    };
    let destroy = |key: &str| {
        vault.call(
            "POST",
            &format!("transit/keys/{key}/config"),
            r#"{"deletion_allowed":true}"#,
        );
        vault.call("DELETE", &format!("transit/keys/{key}"), "");
    };
    for key in ["first", "second"] {
        vault.call("POST", &format!("transit/keys/{key}"), "");
    }
    folder.write("a.csv", "id\n1\n");
    folder.write("b.csv", "id\n2\n");
    run(&["publish", "t", "a.csv"]).success();

    folder.write("token", "planted-token\n");
    let refused = run(&[
        "key",
        "import",
        "first",
        "--vault",
        &vault.url,
        "--vault-token-file",
        "token",
    ]);
    assert!(
        !refused
            .failure(1, "permission denied")
            .stderr
            .contains("planted")
    );
    run(&[
        "key",
        "import",
        "first",
        "--vault",
        &vault.url,
        "--vault-mount",
        "nowhere",
    ])
    .failure(1, "404");
    run(&["key", "import", "first", "--vault", &vault.url]).success();
    assert!(
        run(&["key", "rotate", "--to", "first"])
            .success()
            .contains("t: wrapped 1 data key again")
    );
    run(&["publish", "t", "b.csv", "--append"]).success();
    assert_eq!(sum().success(), ANSWER);
    run(&["key", "export", "first", "--file", "copy"]).failure(1, "only where it is");

    // Once the envelopes are rewrapped, the old key is not needed, and no stored file has changed.
    let files = manifest()
        .files
        .iter()
        .map(|file| (file.location.clone(), file.block_list_digest))
        .collect::<Vec<_>>();
    folder.write("token", &vault.variables[0].1);
    let second = [
        "key",
        "import",
        "next",
        "--vault",
        &vault.url,
        "--vault-key",
        "second",
        "--vault-token-file",
        "token",
    ];
    folder.run(second).success();
    run(&["key", "rotate"]).failure(1, "--to");
    assert!(
        run(&["key", "rotate", "--to", "next"])
            .success()
            .contains("2 data keys")
    );
    destroy("first");
    vault.call("POST", "transit/keys/second/rotate", "");
    assert_eq!(sum().success(), ANSWER);
    assert!(
        manifest()
            .files
            .iter()
            .map(|file| (file.location.clone(), file.block_list_digest))
            .eq(files)
    );
    let listed = run(&["key", "list"]).success();
    assert!(
        listed.contains("first     vault   retired")
            && listed.contains("next      vault   current"),
        "{listed}"
    );

    // Another owner, to whom this Vault is just some KMS with a command line, adopts a file.
    run(&["publish", "u", "b.csv", "--to", "handed-over"]).success();
    let mut handed_over = fs::read_dir(folder.path("handed-over"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let file = handed_over
        .find(|path| path.extension().unwrap() == "parquet")
        .unwrap();
    let other = Folder::simulated();
    let as_other = |arguments: &[&str]| {
        Outcome::of(
            other
                .command(arguments)
                .envs(vault.variables.clone())
                .env("VAULT_ADDR", &vault.url),
        )
    };
    let script = "vault write -field=plaintext transit/decrypt/second ciphertext=-";
    as_other(&[
        "key",
        "import",
        "next",
        "--program",
        "/bin/sh",
        "--",
        "-c",
        script,
    ])
    .success();
    as_other(&["adopt", "t", file.to_str().unwrap(), "--key", "next"]).success();
    assert_eq!(
        as_other(&["sql", "--format", "csv", "SELECT id FROM t"]).success(),
        "id\n2\n"
    );

    destroy("second");
    assert_eq!(sum().failure(3, "Vault").stdout, "");
}
