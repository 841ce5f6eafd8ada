//! `init`, `identity`, `owner`, the configuration and the help.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use enclave_query_tests::folder::{Folder, Outcome};

const CONFIG: &str = "enclave-query.toml";

fn owner(name: &str) -> Folder {
    let folder = Folder::empty();
    folder.run(["init", "--simulate", "--name", name]).success();
    folder
}

fn host() -> Folder {
    let folder = Folder::empty();
    folder.run(["init", "--simulate", "--host"]).success();
    folder
}

#[test]
fn secret_files_have_mode_0600_under_any_umask() {
    let folder = Folder::empty();
    let script = r#"umask 0 && "$0" init --simulate && "$0" -C alice identity new"#;
    Outcome::of(
        folder
            .other_command("sh")
            .args(["-c", script])
            .arg(enclave_query_tests::folder::program()),
    )
    .success();
    for file in [
        "keyring.json",
        "owner.key",
        "analyst.key",
        "alice/analyst.key",
    ] {
        assert_eq!(
            fs::metadata(folder.path(file))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600,
            "{file}"
        );
    }
}

#[test]
fn init_never_overwrites_a_keyring() {
    let folder = Folder::simulated();
    let keyring = folder.read("keyring.json");
    folder
        .run(["init", "--simulate"])
        .failure(1, "keyring.json exists");
    for file in [CONFIG, "policy.toml", "owner.key", "analyst.key"] {
        fs::remove_file(folder.path(file)).unwrap();
    }
    folder.run(["init"]).failure(1, "keyring.json exists");
    assert_eq!(folder.read("keyring.json"), keyring);
    assert!(!folder.path("analyst.key").exists());
}

#[test]
fn an_identity_is_never_replaced() {
    let folder = Folder::empty();
    let key = folder.run(["identity", "new"]).success();
    folder
        .run(["identity", "new"])
        .failure(1, "analyst.key exists");
    folder.run(["init", "--simulate"]).success();
    assert_eq!(folder.run(["identity", "show"]).success(), key);
    assert!(folder.read("policy.toml").contains(key.trim()));
}

#[test]
fn a_mistyped_key_is_named_with_its_file_and_line() {
    let folder = Folder::simulated();
    folder.write("profile.toml", folder.profile("127.0.0.1:1"));
    folder.write(
        "owner.toml",
        owner("acme").run(["owner", "export"]).success(),
    );
    for (file, right, wrong, command) in [
        (CONFIG, "simulate", "simulat", &["owner", "export"][..]),
        (CONFIG, "storage", "storrage", &["owner", "export"]),
        ("policy.toml", "simulated", "simulatd", &["sql", "SELECT 1"]),
        (
            "profile.toml",
            "service",
            "servise",
            &["sql", "--profile", "profile.toml", "SELECT 1"],
        ),
        (
            "profile.toml",
            "measurement",
            "measurment",
            &["sql", "--profile", "profile.toml", "SELECT 1"],
        ),
        (
            "owner.toml",
            "broker",
            "brokr",
            &["owner", "add", "owner.toml"],
        ),
    ] {
        let text = folder.read(file);
        let line = 1 + text
            .lines()
            .position(|line| line.starts_with(&format!("{right} =")))
            .unwrap();
        folder.write(
            file,
            text.replace(&format!("\n{right} ="), &format!("\n{wrong} =")),
        );
        folder
            .run(command)
            .failure(1, &format!("`{wrong}`"))
            .failure(1, file)
            .failure(1, &format!("line {line}"));
        folder.write(file, text);
    }
}

#[test]
fn a_later_version_is_refused_as_that() {
    let folder = Folder::empty();
    folder.write(CONFIG, "version = 2\nnovelty = true\n");
    folder
        .run(["owner", "export"])
        .failure(1, "it has version 2, and this release reads version 1");
    folder
        .run(["sql", "--profile", CONFIG, "SELECT 1"])
        .failure(1, "it has version 2");
}

#[test]
fn a_configuration_saved_on_windows_means_the_same() {
    let folder = Folder::simulated();
    let exported = folder.run(["owner", "export"]).success();
    folder.write(
        CONFIG,
        format!("\u{feff}{}", folder.read(CONFIG).replace('\n', "\r\n")),
    );
    assert_eq!(folder.run(["owner", "export"]).success(), exported);
    folder.write(
        "acme.toml",
        owner("acme").run(["owner", "export"]).success(),
    );
    folder.run(["owner", "add", "acme.toml"]).success();
    assert!(folder.profile("127.0.0.1:1").contains("acme = "));
}

#[test]
fn a_private_key_in_a_public_files_place_is_not_shown() {
    let folder = Folder::simulated();
    let key = folder.read("owner.key");
    for command in [
        &["owner", "add", "owner.key"][..],
        &["sql", "--profile", "owner.key", "SELECT 1"],
    ] {
        let outcome = folder.run(command).failure(1, "it is a private key");
        assert!(key.lines().all(|line| !outcome.stderr.contains(line)));
    }
}

#[test]
fn a_known_owners_address_can_change_and_its_key_cannot() {
    let host = host();
    host.write(CONFIG, format!("# Ours.\n{}", host.read(CONFIG)));
    host.write(
        "acme.toml",
        owner("acme").run(["owner", "export"]).success(),
    );
    host.run(["owner", "add", "acme.toml"]).success();
    host.run(["owner", "add", "acme.toml", "--broker", "localhost:9"])
        .success();
    let config = host.read(CONFIG);
    assert!(
        config.starts_with("# Ours.\n")
            && config.contains("[owners.acme]")
            && config.contains("localhost:9")
    );

    host.write(
        "impostor.toml",
        owner("acme").run(["owner", "export"]).success(),
    );
    host.run(["owner", "add", "impostor.toml"])
        .failure(1, "has acme with the key");
    assert_eq!(host.read(CONFIG), config);
}

#[test]
fn an_address_that_nobody_can_reach_is_not_exported() {
    let folder = Folder::simulated();
    folder
        .run(["owner", "export", "--broker", "0.0.0.0:7401"])
        .failure(1, "cannot connect to 0.0.0.0:7401");
    folder
        .run(["profile", "export", "--service", "host.example"])
        .failure(2, "is not HOST:PORT");
}

#[test]
fn a_production_folder_cannot_be_edited_into_a_simulated_one() {
    let folder = Folder::empty();
    folder.run(["init"]).success();
    folder.write(CONFIG, format!("simulate = true\n{}", folder.read(CONFIG)));
    let policy = folder.read("policy.toml");
    folder.write("program.sgxs", "");
    folder
        .run(["run", "program.sgxs"])
        .failure(1, "simulation and production never mix");
    assert_eq!(folder.read("policy.toml"), policy);
}

#[test]
fn a_command_in_the_wrong_folder_says_what_it_needs() {
    Folder::empty()
        .run(["serve"])
        .failure(1, "run `enclave-query init`");
    Folder::empty().sql("SELECT 1").failure(1, "--profile");
    host()
        .run(["serve"])
        .failure(1, "`enclave-query owner add`");
    host()
        .run(["owner", "export"])
        .failure(1, "no [owner] table");
}

#[test]
fn a_mistyped_flag_is_named() {
    let folder = Folder::empty();
    folder
        .run(["sql", "--fromat", "csv"])
        .failure(2, "'--fromat'")
        .failure(2, "'--format'");
    folder.run(["sql", "--format", "xlsx"]).failure(2, "'xlsx'");
    folder
        .run(["sql", "--memory", "lots"])
        .failure(2, "'lots' for '--memory");
    folder
        .run(["sql", "--param", "day"])
        .failure(2, "it has no =");
    folder
        .run(["sql", "--profile", "p.toml", "--threads", "2"])
        .failure(2, "cannot be used with");
}

#[test]
fn every_command_has_examples_and_completions() {
    let folder = Folder::empty();
    let help = folder.run(["--help"]).success();
    let completions = folder.run(["completions", "bash"]).success();
    let listing = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<_> = listing
        .filter_map(|line| line[2..].split(' ').next())
        .filter(|name| !name.is_empty())
        .collect();
    assert!(commands.contains(&"sql"), "{help}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(
            folder
                .run([command, "--help"])
                .success()
                .contains("Example"),
            "{command} has no example"
        );
        assert!(
            completions.contains(&format!(",{command})")),
            "{command} is not completed"
        );
    }
    Outcome::of(
        folder
            .other_command("bash")
            .arg(folder.write("completions.bash", completions)),
    )
    .success();
}
