//! Adopts files that the Rust writer encrypted. Those of other writers are tested in the enclave.

use std::fs;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use enclave_query_dataset::Key;
use enclave_query_owner::KeyEntry;
use enclave_query_publish::{AdoptOptions, Adopted, Error, Result};
use parquet::encryption::encrypt::{EncryptionPropertiesBuilder, FileEncryptionProperties};
use parquet::file::properties::WriterProperties;

use crate::desk::{Desk, appending, assert_refused, batch, flip, numbers, table};

const KEY: [u8; 16] = [7; 16];

fn desk() -> Desk {
    let desk = Desk::new();
    desk.publisher
        .owner()
        .keyring()
        .import("direct", KeyEntry::Direct(Key::new(KEY.into())))
        .unwrap();
    desk
}

fn encryption() -> EncryptionPropertiesBuilder {
    FileEncryptionProperties::builder(KEY.into())
}

fn write(
    desk: &Desk,
    file: &str,
    batch: &RecordBatch,
    encryption: EncryptionPropertiesBuilder,
) -> PathBuf {
    let properties =
        WriterProperties::builder().with_file_encryption_properties(encryption.build().unwrap());
    desk.write_parquet(file, batch, Some(properties.build()))
}

fn write_id(desk: &Desk, file: &str, id: i64) -> PathBuf {
    write(desk, file, &batch([("id", numbers([id]))]), encryption())
}

fn options() -> AdoptOptions {
    AdoptOptions {
        keys: vec!["direct".to_owned()],
        ..AdoptOptions::default()
    }
}

fn adopt(desk: &Desk, source: &str, options: &AdoptOptions) -> Result<Adopted> {
    desk.publisher
        .adopt(&table(), desk.path(source).to_str().unwrap(), options, desk)
}

#[test]
fn added_columns_and_partitions_are_merged_and_nothing_is_written_there() {
    let desk = desk();
    write_id(&desk, "lake/day=2024-01-01/a 100%.parquet", 1);
    write(
        &desk,
        "lake/day=2024-01-02/b.parquet",
        &batch([("added", numbers([9])), ("id", numbers([2]))]),
        encryption(),
    );
    let adopted = adopt(&desk, "lake", &options()).unwrap();
    let taken: Vec<_> = adopted
        .taken
        .iter()
        .map(|file| (&*file.path, file.rows))
        .collect();
    assert_eq!(
        taken,
        [
            ("day=2024-01-01/a 100%.parquet", 1),
            ("day=2024-01-02/b.parquet", 1)
        ]
    );
    assert_eq!(
        desk.shown(),
        [
            "id bigint|added bigint|day date",
            "1|null|2024-01-01",
            "2|9|2024-01-02"
        ]
    );
    assert_eq!(
        desk.notices(),
        "stored in the clear, since these columns' values are in the names of folders: day\n"
    );
    let entries = ["lake", "lake/day=2024-01-01", "storage"]
        .map(|folder| fs::read_dir(desk.path(folder)).unwrap().count());
    assert_eq!(entries, [2, 1, 2]);
    assert_eq!(desk.publisher.verify(&table(), &()).unwrap().damaged, []);
}

#[test]
fn whatever_is_in_the_clear_is_named() {
    let desk = desk();
    let encryption = encryption()
        .with_plaintext_footer(true)
        .with_column_key("secret", KEY.into())
        .build()
        .unwrap();
    let properties = WriterProperties::builder().with_file_encryption_properties(encryption);
    desk.write_parquet(
        "a.parquet",
        &batch([("open", numbers([1])), ("secret", numbers([2]))]),
        Some(properties.build()),
    );
    adopt(&desk, "a.parquet", &options()).unwrap();
    for warning in ["columns are not encrypted: open\n", "footers are not"] {
        assert!(desk.notices().contains(warning), "{}", desk.notices());
    }
}

#[test]
fn a_change_to_any_byte_is_refused_unless_it_changes_no_row() {
    let desk = desk();
    let rows = batch([("id", numbers([1, 2, 2]))]);
    for plaintext_footer in [false, true] {
        let file = write(
            &desk,
            "a.parquet",
            &rows,
            encryption().with_plaintext_footer(plaintext_footer),
        );
        let size = fs::metadata(&file).unwrap().len() as usize;
        let mut accepted = 0;
        for offset in 0..size {
            flip(&file, offset);
            if adopt(&desk, "a.parquet", &options()).is_ok() {
                assert_eq!(desk.shown()[1..], ["1", "2", "2"]);
                desk.publisher
                    .owner()
                    .catalog()
                    .drop_table(&table())
                    .unwrap();
                accepted += 1;
            }
            flip(&file, offset);
        }
        // Only the footer's own length, which is redundant, and the framing before it are outside
        // every module.
        assert!(
            accepted <= if plaintext_footer { 0 } else { 8 },
            "{accepted} of {size}"
        );
    }
    adopt(&desk, "a.parquet", &options()).unwrap();
}

#[test]
fn a_forged_module_length_is_an_integrity_failure() {
    let desk = desk();
    let file = write_id(&desk, "a.parquet", 1);
    let mut bytes = fs::read(&file).unwrap();
    bytes[4..8].fill(0xff);
    fs::write(file, bytes).unwrap();
    let outcome = adopt(&desk, "a.parquet", &options());
    assert!(outcome.as_ref().is_err_and(Error::is_integrity));
    assert_refused(outcome, &["a page of the column \"id\" in row group 0"]);
}

#[test]
fn refresh_takes_new_files_and_refuses_changed_or_missing_ones() {
    let desk = desk();
    let refresh = AdoptOptions {
        refresh: true,
        ..options()
    };
    let accept = AdoptOptions {
        accept_changes: true,
        ..refresh.clone()
    };
    let first = write_id(&desk, "lake/a.parquet", 1);
    assert_refused(adopt(&desk, "lake", &refresh), &["no table t"]);
    adopt(&desk, "lake", &options()).unwrap();
    assert_refused(adopt(&desk, "lake", &options()), &["--refresh"]);
    assert_refused(desk.publish_csv("id\n9\n", &appending()), &["is adopted"]);
    assert_eq!(adopt(&desk, "lake", &refresh).unwrap().version, None);

    write_id(&desk, "lake/b.parquet", 2);
    assert_eq!(adopt(&desk, "lake/", &refresh).unwrap().taken.len(), 1);
    write_id(&desk, "lake/b.parquet", 3);
    assert_refused(
        adopt(&desk, "lake", &refresh),
        &["b.parquet has changed", "--accept-changes"],
    );
    adopt(&desk, "lake", &accept).unwrap();
    assert_eq!(desk.shown()[1..], ["1", "3"]);

    fs::remove_file(first).unwrap();
    assert_refused(
        adopt(&desk, "lake", &refresh),
        &["has lost", "a.parquet", "--accept-changes"],
    );
    adopt(&desk, "lake", &accept).unwrap();
    assert_eq!(desk.shown()[1..], ["3"]);
}

#[test]
fn a_file_that_another_table_holds_is_refused_by_any_path() {
    let desk = desk();
    let file = write_id(&desk, "lake/a.parquet", 1);
    let other = "other".parse().unwrap();
    desk.publisher
        .adopt(&other, file.to_str().unwrap(), &options(), &())
        .unwrap();
    fs::create_dir(desk.path("links")).unwrap();
    std::os::unix::fs::symlink(&file, desk.path("links/b.parquet")).unwrap();
    for source in ["lake", "links/../lake/a.parquet", "links"] {
        assert_refused(
            adopt(&desk, source, &options()),
            &["the table other holds it"],
        );
    }
    desk.publisher.owner().catalog().drop_table(&other).unwrap();
    adopt(&desk, "lake", &options()).unwrap();
}

#[test]
fn folders_that_cannot_be_adopted_are_named() {
    let desk = desk();
    for folder in ["delta/day=1", "iceberg/data", "mixed", "plain"] {
        write_id(&desk, &format!("{folder}/a.parquet"), 1);
    }
    desk.write("delta/_delta_log/00000000000000000000.json", "{}");
    desk.write("iceberg/metadata/v1.metadata.json", "{}");
    let text = std::sync::Arc::new(arrow::array::StringArray::from(vec!["x"]));
    write(
        &desk,
        "mixed/b.parquet",
        &batch([("id", text)]),
        encryption(),
    );
    desk.write_parquet("plain/b.parquet", &batch([("id", numbers([1]))]), None);
    let cases = [
        ("delta", "Delta Lake"),
        ("delta/day=1", "Delta Lake"),
        ("iceberg", "Iceberg"),
        ("iceberg/data", "Iceberg"),
        ("mixed", "\"id\" is text here, and bigint"),
        ("plain", "b.parquet: it is not encrypted"),
        ("absent", "no data file"),
        ("", "holds the owner's storage"),
    ];
    for (source, reason) in cases {
        assert_refused(adopt(&desk, source, &options()), &[reason]);
    }
    assert_eq!(desk.files_in_storage(), 0);
}

#[test]
fn only_named_keys_are_used_and_a_files_kms_url_is_not() {
    let desk = desk();
    let kms = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    kms.set_nonblocking(true).unwrap();
    let (key, material) = desk
        .publisher
        .owner()
        .keyring()
        .wrapper(None)
        .unwrap()
        .new_file_key()
        .unwrap();
    let material = material.replace("DEFAULT", &format!("http://{}", kms.local_addr().unwrap()));
    let enveloped = FileEncryptionProperties::builder(key.expose().into())
        .with_footer_key_metadata(material.into());
    write(
        &desk,
        "a.parquet",
        &batch([("id", numbers([1]))]),
        enveloped,
    );
    write_id(&desk, "b.parquet", 2);

    let master = AdoptOptions {
        keys: vec!["master-1".to_owned()],
        ..AdoptOptions::default()
    };
    assert_refused(
        adopt(&desk, "a.parquet", &options()),
        &["master key \"master-1\"", "--key"],
    );
    assert_refused(adopt(&desk, "b.parquet", &master), &["--direct"]);
    adopt(&desk, "a.parquet", &master).unwrap();
    assert_eq!(desk.shown()[1..], ["1"]);
    assert_eq!(
        kms.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
}

#[test]
fn an_aad_prefix_must_match_whether_it_is_stored_or_not() {
    let prefixed = |prefix: &str| AdoptOptions {
        aad_prefix: Some(prefix.to_owned()),
        ..options()
    };
    for stored in [true, false] {
        let desk = desk();
        let encryption = encryption()
            .with_aad_prefix("people".into())
            .with_aad_prefix_storage(stored);
        write(
            &desk,
            "a.parquet",
            &batch([("id", numbers([1]))]),
            encryption,
        );
        assert_refused(
            adopt(&desk, "a.parquet", &prefixed("orders")),
            &["AAD prefix"],
        );
        adopt(&desk, "a.parquet", &prefixed("people")).unwrap();
        assert_eq!(desk.shown()[1..], ["1"]);
    }
}

/// The same file, with bytes before its footer that no module covers.
fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    let end = bytes.len() - 8;
    let footer = end - u32::from_le_bytes(bytes[end..end + 4].try_into().unwrap()) as usize;
    bytes.splice(footer..footer, [0; 9]);
    bytes
}

#[test]
fn a_copy_of_another_tables_file_is_refused_even_if_padded_or_rotated() {
    let desk = desk();
    let owner = desk.publisher.owner();
    let secret = "secret".parse().unwrap();
    desk.publisher
        .publish(
            &secret,
            &[desk.write("secret.csv", "id\n7\n")],
            &Default::default(),
            &(),
        )
        .unwrap();
    let bytes = fs::read(desk.stored(&owner.catalog().table(&secret).unwrap().files()[0].location))
        .unwrap();
    let direct = write_id(&desk, "direct.parquet", 8);
    desk.publisher
        .adopt(
            &"direct".parse().unwrap(),
            direct.to_str().unwrap(),
            &options(),
            &(),
        )
        .unwrap();
    write_id(&desk, "lake/a.parquet", 1);
    adopt(&desk, "lake", &options()).unwrap();
    owner.keyring().retire(None, None).unwrap();
    owner.rewrap().unwrap();

    let refresh = AdoptOptions {
        refresh: true,
        keys: vec!["direct".into(), "master-1".into()],
        ..options()
    };
    for (copy, holder) in [
        (fs::read(direct).unwrap(), "direct"),
        (bytes.clone(), "secret"),
        (padded(bytes), "secret"),
    ] {
        desk.write("lake/b.parquet", copy);
        assert_refused(
            adopt(&desk, "lake", &refresh),
            &["b.parquet: it is a copy", &format!("the table {holder}")],
        );
    }
    owner.catalog().drop_table(&secret).unwrap();
    adopt(&desk, "lake", &refresh).unwrap();
    assert_eq!(desk.shown()[1..], ["1", "7"]);
}

#[test]
fn a_copy_within_the_folder_does_not_count_twice() {
    let desk = desk();
    let bytes = fs::read(write_id(&desk, "lake/a.parquet", 1)).unwrap();
    adopt(&desk, "lake", &options()).unwrap();
    let refresh = AdoptOptions {
        refresh: true,
        ..options()
    };
    desk.write("lake/b.parquet", padded(bytes));
    assert_refused(
        adopt(&desk, "lake", &refresh),
        &["b.parquet: it is a copy of", "a.parquet"],
    );
    write_id(&desk, "lake/b.parquet", 1);
    adopt(&desk, "lake", &refresh).unwrap();
    assert_eq!(desk.shown()[1..], ["1", "1"]);
}
