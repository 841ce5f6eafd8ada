//! Storage that lies, against one running service enclave.
//!
//! The enclave caches what it has verified, which would hide a change. So each change is made to
//! new files, and the query needs every block of them: whatever alters a committed byte must be
//! detected, not just survived.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use enclave_query_client::Kind;
use enclave_query_dataset::{DataFile, Key, Name};
use enclave_query_owner::{KeyEntry, Owner};
use enclave_query_publish::{AdoptOptions, Codec, PublishOptions, Publisher};
use enclave_query_tests::folder::{Folder, collect};
use parquet::arrow::ArrowWriter;
use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::encryption::encrypt::FileEncryptionProperties;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::WriterProperties;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const CHANGES: usize = 1_020;
const ROWS: i64 = 9_000;
const KEY: [u8; 16] = [3; 16];
const SQL: &str = "SELECT sum(id * value * part) AS checksum FROM t";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Change {
    FlipAnywhere,
    FlipMagic,
    FlipFooter,
    FlipTail,
    FlipBlockList,
    ForgeModuleLength,
    CutFile,
    CutBlockList,
    SwapFiles,
    SwapFilesAndBlockLists,
    SwapRowGroups,
    DeleteFile,
    DeleteBlockList,
    OlderVersion,
    PlainFile,
    AddFile,
    AppendBytes,
}

const KINDS: [Change; 17] = {
    use Change::*;
    [
        FlipAnywhere,
        FlipMagic,
        FlipFooter,
        FlipTail,
        FlipBlockList,
        ForgeModuleLength,
        CutFile,
        CutBlockList,
        SwapFiles,
        SwapFilesAndBlockLists,
        SwapRowGroups,
        DeleteFile,
        DeleteBlockList,
        OlderVersion,
        PlainFile,
        AddFile,
        AppendBytes,
    ]
};

/// A table of two partitions that is made anew for each change, by turns published and adopted.
struct Victim {
    folder: Folder,
    publisher: Publisher,
    table: Name,
    random: StdRng,
    answer: i64,
    /// The last version's first file and its block list.
    older: [Vec<u8>; 2],
}

impl Change {
    fn alters_a_committed_byte(self) -> bool {
        !matches!(self, Self::AddFile | Self::AppendBytes)
    }
}

impl Victim {
    fn new() -> Self {
        let folder = Folder::simulated();
        let owner = Owner::open(folder.root()).unwrap();
        owner
            .keyring()
            .import("direct", KeyEntry::Direct(Key::new(KEY.into())))
            .unwrap();
        let publisher = Publisher::new(owner).unwrap();
        let random = StdRng::seed_from_u64(1000);
        let mut victim = Self {
            folder,
            publisher,
            table: "t".parse().unwrap(),
            random,
            answer: 0,
            older: Default::default(),
        };
        victim.renew(false, ROWS);
        victim
    }

    /// An adopted table has `value` in the clear, so that only the digests protect it.
    fn renew(&mut self, adopted: bool, rows: i64) {
        if let Some(file) = self.files().first() {
            self.older = self
                .paths(file)
                .map(|path| fs::read(path).unwrap_or_default());
            // Unlike a drop, this does not let the table's history grow with every change.
            fs::remove_file(self.folder.path("catalog/t.jsonl")).unwrap();
            fs::read_dir(self.folder.path("storage"))
                .unwrap()
                .for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
        }
        let input = self.folder.path("in");
        let offset = self.random.random_range(0..100_000);
        let _ = fs::remove_dir_all(&input);
        self.answer = 0;
        for part in [1, 2] {
            let value = |id| (id * 7919 + offset + part) % 100_003;
            self.answer += (0..rows).map(|id| id * value(id) * part).sum::<i64>();
            let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
            let values: ArrayRef = Arc::new(Int64Array::from_iter_values((0..rows).map(value)));
            let batch = RecordBatch::try_from_iter([("id", ids), ("value", values)]).unwrap();
            fs::create_dir_all(input.join(format!("part={part}"))).unwrap();
            fs::write(
                input.join(format!("part={part}/a.parquet")),
                parquet(&batch, adopted),
            )
            .unwrap();
        }
        if adopted {
            let options = AdoptOptions {
                keys: vec!["direct".to_owned()],
                ..AdoptOptions::default()
            };
            self.publisher
                .adopt(&self.table, input.to_str().unwrap(), &options, &())
                .unwrap();
        } else {
            let options = PublishOptions {
                codec: Codec::None,
                ..PublishOptions::default()
            };
            self.publisher
                .publish(&self.table, &[input], &options, &())
                .unwrap();
        }
    }

    /// Makes new files that `change` can be made to. A published file has one row group unless it
    /// is large.
    fn renew_for(&mut self, change: Change) {
        let large = change == Change::SwapRowGroups && self.random.random_bool(0.1);
        let adopted = !large && (change == Change::SwapRowGroups || self.random.random_bool(0.4));
        if change == Change::OlderVersion {
            self.renew(adopted, ROWS);
        }
        self.renew(adopted, if large { 2 << 17 } else { ROWS });
    }

    fn apply(&mut self, change: Change) {
        let files = self.files();
        let first = self.random.random_range(0..2);
        let [file, list] = self.paths(&files[first]);
        let [other_file, other_list] = self.paths(&files[1 - first]);
        let mut bytes = fs::read(&file).unwrap();
        let mut digests = fs::read(&list).unwrap();
        let size = bytes.len();
        let footer =
            size - 8 - u32::from_le_bytes(bytes[size - 8..size - 4].try_into().unwrap()) as usize;
        let mut flip = |bytes: &mut [u8]| {
            bytes[self.random.random_range(0..bytes.len())] ^= 1 << self.random.random_range(0..8)
        };
        let swap = |bytes: &mut Vec<u8>, other| {
            fs::write(&other, std::mem::replace(bytes, fs::read(&other).unwrap())).unwrap()
        };
        match change {
            Change::FlipAnywhere => flip(&mut bytes),
            Change::FlipMagic => flip(&mut bytes[..4]),
            Change::FlipFooter => flip(&mut bytes[footer..size - 8]),
            Change::FlipTail => flip(&mut bytes[size - 8..]),
            Change::FlipBlockList => flip(&mut digests),
            Change::ForgeModuleLength => bytes[[4, size - 8][first]..][..4].fill(0xfe),
            Change::CutFile => bytes.truncate(self.random.random_range(0..size)),
            Change::CutBlockList => digests.truncate(self.random.random_range(0..digests.len())),
            Change::SwapFiles => swap(&mut bytes, other_file),
            Change::SwapFilesAndBlockLists => {
                swap(&mut bytes, other_file);
                swap(&mut digests, other_list);
            }
            Change::SwapRowGroups => {
                let [a, b] = self.first_row_groups(&files[first]);
                bytes[a.start..b.end].rotate_left(b.start - a.start);
            }
            Change::DeleteFile => return fs::remove_file(file).unwrap(),
            Change::DeleteBlockList => return fs::remove_file(list).unwrap(),
            Change::OlderVersion => [bytes, digests] = self.older.clone(),
            Change::PlainFile => {
                let ones: ArrayRef = Arc::new(Int64Array::from(vec![1; ROWS as usize]));
                bytes = parquet(
                    &RecordBatch::try_from_iter([("id", ones.clone()), ("value", ones)]).unwrap(),
                    false,
                );
                // Padded to the committed size, so that more than the size has to give it away.
                bytes.splice(4..4, vec![0; size.saturating_sub(bytes.len())]);
            }
            Change::AddFile => fs::write(file.with_file_name("added.parquet"), &bytes).unwrap(),
            Change::AppendBytes => bytes.extend(fs::read(other_file).unwrap()),
        }
        fs::write(file, bytes)
            .and_then(|()| fs::write(list, digests))
            .unwrap();
    }

    fn files(&self) -> Vec<DataFile> {
        self.publisher
            .owner()
            .catalog()
            .table(&self.table)
            .unwrap()
            .files()
            .to_vec()
    }

    fn paths(&self, file: &DataFile) -> [PathBuf; 2] {
        [&file.location, &file.block_list].map(|at| {
            self.folder
                .path("storage")
                .join(at.trim_start_matches("file://"))
        })
    }

    fn first_row_groups(&self, file: &DataFile) -> [Range<usize>; 2] {
        let keys = self
            .publisher
            .owner()
            .keyring()
            .unwrap(&file.envelopes)
            .unwrap();
        let decryption = FileDecryptionProperties::builder(keys.footer.expose().into())
            .with_column_key("id", KEY.into());
        let reader = ParquetMetaDataReader::new()
            .with_decryption_properties(Some(decryption.build().unwrap()));
        let footer = reader
            .parse_and_finish(&fs::File::open(&self.paths(file)[0]).unwrap())
            .unwrap();
        [0, 1].map(|group| {
            let [(start, _), (last, length)] =
                [0, 1].map(|column| footer.row_group(group).column(column).byte_range());
            start as usize..(last + length) as usize
        })
    }
}

fn parquet(batch: &RecordBatch, encrypted: bool) -> Vec<u8> {
    let mut properties = WriterProperties::builder().set_dictionary_enabled(false);
    if encrypted {
        let encryption = FileEncryptionProperties::builder(KEY.into())
            .with_column_key("id", KEY.into())
            .build()
            .unwrap();
        properties = properties
            .set_max_row_group_row_count(Some(3000))
            .with_file_encryption_properties(encryption);
    }
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_thousand_changes_each_give_the_right_answer_or_an_integrity_failure() {
    let mut victim = Victim::new();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let deployed = victim.folder.deploy();
    let mut session = runtime.block_on(deployed.connect());
    // Whether the change was detected. If it was not, the answer is right.
    let mut detected =
        |victim: &Victim, what: &str| match runtime.block_on(collect(&mut session, SQL)) {
            Ok(batches) => {
                assert_eq!(
                    batches[0].column(0).as_primitive::<Int64Type>().value(0),
                    victim.answer,
                    "{what}"
                );
                false
            }
            Err(error) => {
                assert_eq!(error.kind(), Kind::Integrity, "{what}: {error}");
                true
            }
        };
    for (number, change) in KINDS.into_iter().cycle().take(CHANGES).enumerate() {
        victim.renew_for(change);
        victim.apply(change);
        let what = format!("change {number}, {change:?}");
        assert_eq!(
            detected(&victim, &what),
            change.alters_a_committed_byte(),
            "{what}"
        );
    }
    // Now with a cache that holds the files as they were.
    for change in KINDS {
        victim.renew_for(change);
        assert!(!detected(&victim, "no change"));
        victim.apply(change);
        detected(&victim, &format!("{change:?} after a query"));
    }
    assert!(
        !deployed.service.log().contains("panic"),
        "{}",
        deployed.service.log()
    );
}

#[test]
fn each_kind_of_change_is_exit_status_4_from_sql_and_from_verify() {
    let mut victim = Victim::new();
    let deployed = victim.folder.deploy();
    for change in KINDS {
        victim.renew_for(change);
        victim.apply(change);
        let outcome = victim.folder.run([
            "sql",
            "--profile",
            deployed.profile.to_str().unwrap(),
            "--format",
            "csv",
            SQL,
        ]);
        if change.alters_a_committed_byte() {
            assert_eq!(outcome.failure(4, "integrity").stdout, "", "{change:?}");
        } else {
            assert_eq!(outcome.success(), format!("checksum\n{}\n", victim.answer));
        }
        let damaged = change != Change::AddFile;
        assert_eq!(
            victim.folder.run(["verify", "t"]).status,
            Some(if damaged { 4 } else { 0 }),
            "{change:?}"
        );
    }
}
