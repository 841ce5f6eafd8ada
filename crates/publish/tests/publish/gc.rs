use std::fs;
use std::time::Duration;

use enclave_query_publish::{AdoptOptions, PublishOptions};

use crate::desk::{Desk, table};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn only_published_files_that_are_past_their_grace_are_removed() {
    let desk = Desk::new();
    let elsewhere = PublishOptions {
        to: Some(desk.path("else where#1").to_str().unwrap().to_owned()),
        ..Default::default()
    };
    desk.publish_csv("id\n1\n", &elsewhere).unwrap();
    let old = desk.stored(&desk.manifest().files[0].location);
    desk.publish_csv("id\n2\n", &PublishOptions::default())
        .unwrap();
    let foreign = desk.write(
        &format!("storage/{}.parquet", "0".repeat(32)),
        "another tool's",
    );

    let early = desk.publisher.gc(HOUR, false).unwrap();
    assert_eq!((early.removed.len(), early.waiting), (0, 2));
    assert_eq!(
        desk.publisher
            .gc(Duration::ZERO, true)
            .unwrap()
            .removed
            .len(),
        2
    );
    assert!(old.exists());
    assert_eq!(
        desk.publisher
            .gc(Duration::ZERO, false)
            .unwrap()
            .removed
            .len(),
        2
    );
    assert!(!old.exists() && foreign.exists());
    assert_eq!(desk.shown()[1..], ["2"]);
    assert!(
        desk.publisher
            .owner()
            .catalog()
            .table(&table())
            .unwrap()
            .unused()
            .is_empty()
    );
}

#[test]
fn a_dead_writers_files_are_removed_and_a_live_ones_are_not() {
    let desk = Desk::new();
    let journal = desk.publisher.owner().catalog().journal().unwrap();
    let file = desk.write(
        &format!("storage/{}", journal.new_locations(None).unwrap().0),
        "half",
    );
    assert_eq!(
        desk.publisher
            .gc(Duration::ZERO, false)
            .unwrap()
            .removed
            .len(),
        0
    );
    drop(journal);
    assert_eq!(desk.publisher.gc(HOUR, false).unwrap().removed.len(), 0);
    assert_eq!(
        desk.publisher
            .gc(Duration::ZERO, false)
            .unwrap()
            .removed
            .len(),
        1
    );
    assert!(!file.exists());
}

#[test]
fn a_writer_that_died_just_after_its_commit_loses_nothing() {
    let desk = Desk::new();
    desk.publish_csv("id\n1\n", &PublishOptions::default())
        .unwrap();
    let file = &desk.manifest().files[0];
    desk.write(
        "catalog/journals/dead.journal",
        format!(
            "{{\"format\":1}}\n[{:?},{:?}]\n[\"cut",
            file.location, file.block_list
        ),
    );
    assert_eq!(
        desk.publisher
            .gc(Duration::ZERO, false)
            .unwrap()
            .removed
            .len(),
        0
    );
    desk.publish_csv("id\n2\n", &PublishOptions::default())
        .unwrap();
    assert_eq!(desk.files_in_storage(), 4);
    assert_eq!(
        fs::read_dir(desk.path("catalog/journals")).unwrap().count(),
        0
    );
}

#[test]
fn an_adopted_file_is_never_removed_even_if_publish_wrote_it() {
    let desk = Desk::new();
    desk.publish_csv("id\n1\n", &PublishOptions::default())
        .unwrap();
    let file = desk.stored(&desk.manifest().files[0].location);
    let catalog = desk.publisher.owner().catalog();
    catalog.drop_table(&table()).unwrap();
    let options = AdoptOptions {
        keys: vec!["master-1".to_owned()],
        ..AdoptOptions::default()
    };
    desk.publisher
        .adopt(&table(), file.to_str().unwrap(), &options, &())
        .unwrap();
    // So `gc` needs no record to know that the file is in use.
    assert_eq!(catalog.table(&table()).unwrap().unused().len(), 1);
    desk.publisher.gc(Duration::ZERO, false).unwrap();
    assert_eq!(desk.shown()[1..], ["1"]);

    catalog.drop_table(&table()).unwrap();
    desk.publisher.gc(Duration::ZERO, false).unwrap();
    assert!(file.exists() && desk.files_in_storage() == 1);
}
