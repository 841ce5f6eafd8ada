//! `sdk init` prepares a crate of the user's own.

use std::fs;

use enclave_query_tests::folder::{Folder, Outcome};

fn new_crate(more_manifest: &str) -> Folder {
    let folder = Folder::empty();
    let manifest = "[package]\nname = 'report'\nedition = '2024'\n";
    folder.write("Cargo.toml", format!("{manifest}{more_manifest}"));
    fs::create_dir(folder.path("src")).unwrap();
    folder.write("src/main.rs", "fn main() {}\n");
    folder
}

#[test]
fn init_works_in_the_current_crate_when_an_owners_folder_is_exported() {
    let owner = Folder::simulated();
    let project = new_crate("");
    Outcome::of(
        project
            .command(["sdk", "init"])
            .env("ENCLAVE_QUERY_DIR", owner.root()),
    )
    .success();
    assert!(project.path(".cargo/sdk.toml").is_file());
    assert!(!owner.path(".cargo").exists());
}

#[test]
fn init_works_in_the_crate_that_the_flag_names() {
    let project = new_crate("");
    Folder::empty()
        .run(["-C", project.root().to_str().unwrap(), "sdk", "init"])
        .success();
    assert!(project.path(".cargo/sdk.toml").is_file());
}

#[test]
fn init_adds_only_what_is_missing() {
    let project = new_crate("[profile.release.package.sqlparser]\nopt-level = 2\n");
    project.run(["sdk", "init"]).success();
    let first = project.read("Cargo.toml");
    let manifest: toml::Table = first.parse().unwrap();
    let packages = &manifest["profile"]["release"]["package"];
    assert_eq!(packages["sqlparser"]["opt-level"].as_integer(), Some(2));
    assert_eq!(
        packages["datafusion-sql"]["opt-level"].as_integer(),
        Some(1)
    );

    project.run(["sdk", "init"]).success();
    assert_eq!(project.read("Cargo.toml"), first);
}
