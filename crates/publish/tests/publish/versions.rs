//! Appends, partitions, and publishers that meet.

use std::sync::Mutex;

use enclave_query_owner::Operation;
use enclave_query_publish::{Error, Progress, PublishOptions, Published, Result};

use crate::desk::{Desk, appending, assert_refused, table};

fn replacing(region: &str) -> PublishOptions {
    PublishOptions {
        partition: vec![("region".to_owned(), region.to_owned())],
        ..PublishOptions::default()
    }
}

/// North holds 1, and south holds 2. `3.csv` and `4.csv` are at hand.
fn two_regions() -> Desk {
    let desk = Desk::new();
    for (file, id) in [
        ("in/region=north/a.csv", 1),
        ("in/region=south/a.csv", 2),
        ("3.csv", 3),
        ("4.csv", 4),
    ] {
        desk.write(file, format!("id\n{id}\n"));
    }
    desk.publish(&["in"], &PublishOptions::default()).unwrap();
    desk
}

/// Publishes `input`, and runs `rival` between that command's first look at the table and its
/// commit.
fn overtaken(
    desk: &Desk,
    input: &str,
    options: &PublishOptions,
    rival: impl FnOnce() + Send,
) -> Result<Published> {
    struct Rival<F>(Mutex<Option<F>>);
    impl<F: FnOnce() + Send> Progress for Rival<F> {
        fn begin(&self, _: &'static str, _: u64) {
            if let Some(rival) = self.0.lock().unwrap().take() {
                rival();
            }
        }
    }
    desk.publisher.publish(
        &table(),
        &[desk.path(input)],
        options,
        &Rival(Mutex::new(Some(rival))),
    )
}

#[test]
fn appending_the_same_input_again_changes_nothing() {
    let desk = two_regions();
    assert_eq!(desk.publish(&["in"], &appending()).unwrap().version, None);
    assert_eq!(
        desk.publish(&["in/region=north/a.csv"], &appending())
            .unwrap()
            .version,
        None
    );
    assert_eq!((desk.manifest().version, desk.files_in_storage()), (1, 4));
    assert!(desk.notices().contains("t already holds"));

    // The same bytes in another partition are other rows.
    desk.write("in/region=west/a.csv", "id\n1\n");
    assert_eq!(desk.publish(&["in"], &appending()).unwrap().rows, 1);
    assert_eq!(desk.shown()[1..], ["1|north", "2|south", "1|west"]);
}

#[test]
fn replacing_a_partition_leaves_the_others_and_forgets_its_inputs() {
    let desk = two_regions();
    let south = desk.manifest().files[1].clone();
    desk.publish_csv("region,id\nnorth,5\n", &replacing("north"))
        .unwrap();
    assert_eq!(desk.shown()[1..], ["2|south", "5|north"]);
    assert_eq!(desk.manifest().files[0], south);
    assert_eq!(desk.publish(&["in"], &appending()).unwrap().rows, 1);
}

#[test]
fn rows_of_another_partition_are_refused() {
    let desk = two_regions();
    assert_refused(
        desk.publish_csv("region,id\nnorth,5\nsouth,6\n", &replacing("north")),
        &["not in its partition"],
    );
    assert_refused(
        desk.publish(&["in"], &replacing("north")),
        &["region=south", "--partition"],
    );
    desk.publish_csv("region,id\nnorth,5\n", &PublishOptions::default())
        .unwrap();
    assert_refused(
        desk.publish(&["3.csv"], &replacing("north")),
        &["not partitioned by \"region\""],
    );
}

#[test]
fn one_partition_value_in_two_spellings_is_one_partition() {
    let desk = Desk::new();
    desk.write("in/month=7/a.csv", "id\n1\n");
    desk.publish(&["in"], &PublishOptions::default()).unwrap();
    let month = |value: &str| PublishOptions {
        partition: vec![("month".into(), value.into())],
        ..Default::default()
    };
    desk.publish_csv("id\n2\n", &month("07")).unwrap();
    assert_eq!(desk.shown(), ["id bigint|month bigint", "2|7"]);
    assert_refused(
        desk.publish_csv("id\n2\n", &month("July")),
        &["month=July is not bigint"],
    );
}

#[test]
fn publishers_that_touch_different_rows_both_commit() {
    let desk = two_regions();
    overtaken(&desk, "3.csv", &replacing("north"), || {
        drop(desk.publish(&["4.csv"], &replacing("south")).unwrap())
    })
    .unwrap();
    assert_eq!(desk.shown()[1..], ["4|south", "3|north"]);

    let desk = Desk::new();
    std::thread::scope(|scope| {
        for id in 0..8 {
            let desk = &desk;
            let file = format!("{id}.csv");
            desk.write(&file, format!("id\n{id}\n"));
            scope.spawn(move || desk.publish(&[&file], &appending()).unwrap());
        }
    });
    let mut rows = desk.shown().split_off(1);
    rows.sort();
    assert_eq!(
        (rows.concat(), desk.manifest().version),
        ("01234567".to_owned(), 8)
    );
}

#[test]
fn a_publisher_that_would_lose_or_repeat_anothers_rows_is_refused() {
    let append_north = PublishOptions {
        append: true,
        ..replacing("north")
    };
    for (input, options) in [
        ("3.csv", PublishOptions::default()),
        ("3.csv", replacing("north")),
        ("4.csv", append_north.clone()),
    ] {
        let desk = two_regions();
        let outcome = overtaken(&desk, input, &options, || {
            drop(desk.publish(&["4.csv"], &append_north).unwrap())
        });
        assert!(matches!(outcome, Err(Error::Conflict(_))), "{outcome:?}");
        assert_eq!(desk.shown()[1..], ["1|north", "2|south", "4|north"]);
        assert_eq!(desk.files_in_storage(), 6);
    }
    let desk = two_regions();
    let outcome = overtaken(&desk, "3.csv", &append_north, || {
        drop(desk.publish_csv("id\nx\n", &Default::default()).unwrap())
    });
    assert!(matches!(outcome, Err(Error::Conflict(_))), "{outcome:?}");
}

#[test]
fn an_input_that_changes_meanwhile_is_refused() {
    struct Editor<'a>(&'a Desk);
    impl Progress for Editor<'_> {
        fn begin(&self, step: &'static str, _: u64) {
            if step == "encrypting" {
                self.0.write("3.csv", "id\n3\n33\n");
            }
        }
    }
    let desk = two_regions();
    let outcome = desk.publisher.publish(
        &table(),
        &[desk.path("3.csv")],
        &PublishOptions::default(),
        &Editor(&desk),
    );
    assert_refused(outcome, &["changed while"]);
}

#[test]
fn an_old_version_stays_readable_and_history_outlives_a_drop() {
    let desk = two_regions();
    let first = desk.manifest();
    let catalog = desk.publisher.owner().catalog();
    desk.publish(&["3.csv"], &replacing("north")).unwrap();
    catalog.drop_table(&table()).unwrap();
    assert_eq!(desk.rows(&first).num_rows(), 2);

    desk.publish(&["4.csv"], &appending()).unwrap();
    let history = catalog.history(&table()).unwrap();
    let history: Vec<_> = history
        .iter()
        .map(|version| (version.version, version.operation, version.rows))
        .collect();
    let expected = [
        (1, Operation::Publish, 2),
        (2, Operation::ReplacePartition, 2),
        (3, Operation::Drop, 0),
        (4, Operation::Append, 1),
    ];
    assert_eq!(history, expected);
}

#[test]
fn an_append_is_refused_if_an_input_that_it_left_out_has_gone_meanwhile() {
    let desk = two_regions();
    desk.write("in/region=west/a.csv", "id\n5\n");
    let outcome = overtaken(&desk, "in", &appending(), || {
        drop(desk.publish(&["3.csv"], &replacing("north")).unwrap())
    });
    assert!(matches!(outcome, Err(Error::Conflict(_))), "{outcome:?}");
    assert_eq!(desk.publish(&["in"], &appending()).unwrap().rows, 2);
}

#[test]
fn a_publisher_does_not_commit_under_a_key_that_was_retired_meanwhile() {
    let desk = two_regions();
    let rotate = || drop(desk.publisher.owner().keyring().retire(None, None).unwrap());
    let append_north = PublishOptions {
        append: true,
        ..replacing("north")
    };
    assert_refused(
        overtaken(&desk, "3.csv", &append_north, rotate),
        &["master-1", "retired"],
    );
    assert_eq!(desk.files_in_storage(), 4);
    assert_eq!(desk.publish(&["3.csv"], &append_north).unwrap().rows, 1);
}

#[test]
fn losing_partitions_or_counting_a_copy_gets_a_warning() {
    let desk = two_regions();
    desk.publish(&["in"], &PublishOptions::default()).unwrap();
    desk.publish(&["in/region=north"], &replacing("north"))
        .unwrap();
    assert_eq!(desk.notices(), "");
    desk.publish(&["in/region=north"], &PublishOptions::default())
        .unwrap();
    assert!(
        desk.notices()
            .contains("the inputs lack 1 of its partitions"),
        "{}",
        desk.notices()
    );

    desk.write("3 (1).csv", "id\n3\n");
    desk.publish(&["3.csv", "3 (1).csv"], &PublishOptions::default())
        .unwrap();
    assert!(
        desk.notices().contains("have the same bytes"),
        "{}",
        desk.notices()
    );
}
