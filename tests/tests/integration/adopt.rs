//! Files that Parquet C++, parquet-java, pyarrow and DuckDB encrypted, adopted and then queried in
//! the enclave.

use std::fs;
use std::path::Path;

use arrow::util::display::array_value_to_string;
use enclave_query_client::Session;
use enclave_query_tests::folder::{Folder, Outcome, collect};
use enclave_query_tests::shared;
use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::file::metadata::ParquetMetaDataReader;

const KEYS: [(&str, &str); 3] = [
    ("kf", "0123456789012345"),
    ("kc1", "1234567890123450"),
    ("kc2", "1234567890123451"),
];

/// A folder with keys, each of which `adopt` is given. A key cannot be both master and direct in
/// one keyring.
struct Adopter {
    folder: Folder,
    ids: Vec<String>,
}

impl Adopter {
    fn with_master_keys() -> Self {
        Self::new(KEYS.map(|(id, key)| (id.to_owned(), key.to_owned())), &[])
    }

    fn with_direct_keys() -> Self {
        let columns = (2..=9).map(|last| {
            (
                format!("long-{last}"),
                format!("1234567890123456789012345678901{last}"),
            )
        });
        let footer = (
            "long-footer".to_owned(),
            "01234567890123456789012345678901".to_owned(),
        );
        let short = KEYS.map(|(id, key)| (id.to_owned(), key.to_owned()));
        Self::new(
            short.into_iter().chain([footer]).chain(columns),
            &["--direct"],
        )
    }

    fn new(keys: impl IntoIterator<Item = (String, String)>, flags: &[&str]) -> Self {
        let folder = Folder::simulated();
        let import = |(id, key): (String, String)| {
            folder.write("raw.key", key);
            folder
                .run(
                    ["key", "import", &id, "--file", "raw.key"]
                        .iter()
                        .chain(flags),
                )
                .success();
            id
        };
        Self {
            ids: keys.into_iter().map(import).collect(),
            folder,
        }
    }

    /// Makes `path` the table `t`.
    fn adopt(&self, path: &Path, aad_prefix: Option<&str>) -> Outcome {
        self.folder.run(["drop", "t"]);
        let mut command = self.folder.command(["adopt", "t"]);
        command
            .arg(path)
            .args(self.ids.iter().flat_map(|id| ["--key", id]));
        Outcome::of(
            command.args(
                aad_prefix
                    .into_iter()
                    .flat_map(|prefix| ["--aad-prefix", prefix]),
            ),
        )
    }
}

async fn row(session: &mut Session, sql: &str) -> Vec<Option<String>> {
    let batches = collect(session, sql).await.unwrap();
    let batch = batches.iter().find(|batch| batch.num_rows() > 0).unwrap();
    batch
        .columns()
        .iter()
        .map(|column| {
            column
                .is_valid(0)
                .then(|| array_value_to_string(column, 0).unwrap())
        })
        .collect()
}

fn refusal(name: &str) -> Option<&'static str> {
    let reasons = [
        ("ctr.", "AES_GCM_CTR_V1"),
        ("-192", "192-bit"),
        ("duckdb", "DuckDB"),
        ("not-encrypted", "not encrypted"),
    ];
    reasons
        .into_iter()
        .find_map(|(part, reason)| name.contains(part).then_some(reason))
}

#[tokio::test]
async fn each_writers_file_gives_its_result_or_a_named_refusal() {
    let Some(writers) = shared::data("writers") else {
        return;
    };
    let expected: serde_json::Value =
        serde_json::from_slice(&fs::read(writers.join("expected.json")).unwrap()).unwrap();
    let mut checked = 0;
    for (adopter, masters) in [
        (Adopter::with_master_keys(), true),
        (Adopter::with_direct_keys(), false),
    ] {
        let deployed = adopter.folder.deploy();
        let mut session = deployed.connect().await;
        for (name, file) in expected["files"].as_object().unwrap() {
            if (file["keys"] == "master keys") != masters {
                continue;
            }
            checked += 1;
            let outcome = adopter.adopt(
                &writers.join(name),
                name.contains("aad-supplied").then_some("people/0"),
            );
            if let Some(reason) = refusal(name) {
                outcome.failure(1, reason);
                continue;
            }
            if name == "column-keys.parquet" {
                assert!(
                    outcome
                        .stderr
                        .contains("not encrypted: hired, id, region, seen"),
                    "{}",
                    outcome.stderr
                );
            }
            assert!(outcome.success().contains("took "));
            let result = row(&mut session, expected["query"].as_str().unwrap()).await;
            assert_eq!(serde_json::json!(result), file["result"], "{name}");
            collect(&mut session, "SELECT * FROM t").await.unwrap();
            if name == "hive" {
                let escaped = row(
                    &mut session,
                    "SELECT count(id) FROM t WHERE region = 'São Paulo/SP'",
                )
                .await;
                assert_eq!(escaped, [Some("66".to_owned())]);
            }
        }
    }
    assert_eq!(checked, 25);
}

#[tokio::test]
async fn each_file_of_parquet_testing_gives_its_result_or_a_named_refusal() {
    let Some(folder) = shared::data("parquet-testing") else {
        return;
    };
    let listed = [folder.clone(), folder.join("aes256")]
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let mut files: Vec<_> = listed
        .map(|entry| entry.unwrap().path().display().to_string())
        .collect();
    files.retain(|file| file.ends_with(".encrypted"));
    assert_eq!(files.len(), 13);
    for (adopter, masters) in [
        (Adopter::with_master_keys(), true),
        (Adopter::with_direct_keys(), false),
    ] {
        let deployed = adopter.folder.deploy();
        let mut session = deployed.connect().await;
        for file in files
            .iter()
            .filter(|file| file.contains("external_key_material") == masters)
        {
            let name = file.rsplit('/').next().unwrap();
            let outcome = adopter.adopt(Path::new(file), name.contains("aad").then_some("tester"));
            if let Some(reason) = refusal(name) {
                outcome.failure(1, reason);
                continue;
            }
            outcome.success();
            let (sums, expected): (_, &[f64]) = match () {
                () if masters => ("sum(integers)", &[100.0, 4950.0]),
                () if name.contains("bloom") => ("sum(int32_field)", &[2000.0, 1_999_000.0]),
                () => (
                    "sum(double_field), sum(float_field)",
                    &[50.0, 1361.1110975, 1347.50003],
                ),
            };
            let result = row(&mut session, &format!("SELECT count(*), {sums} FROM t")).await;
            let close = |(found, expected): (&Option<String>, &f64)| {
                (found.as_ref().unwrap().parse::<f64>().unwrap() - expected).abs() < 1e-4
            };
            assert!(result.iter().zip(expected).all(close), "{file}: {result:?}");
            collect(&mut session, "SELECT * FROM t").await.unwrap();
        }
    }
}

#[test]
fn key_material_is_copied_so_its_file_can_go() {
    let Some(writers) = shared::data("writers") else {
        return;
    };
    let adopter = Adopter::with_master_keys();
    let [file, material] = [
        "external-material.parquet",
        "_KEY_MATERIAL_FOR_external-material.parquet.json",
    ]
    .map(|name| {
        adopter
            .folder
            .write(name, fs::read(writers.join(name)).unwrap())
    });
    adopter.adopt(&file, None).success();
    fs::remove_file(material).unwrap();
    assert_eq!(
        adopter
            .folder
            .sql("SELECT sum(salary) AS s FROM t")
            .success(),
        "s\n249750.00\n"
    );
    adopter.adopt(&file, None).failure(1, "its key material");
}

#[test]
fn a_bloom_filter_is_authenticated_though_no_query_reads_it() {
    let Some(folder) = shared::data("parquet-testing") else {
        return;
    };
    let original =
        fs::read(folder.join("encrypt_columns_and_footer_bloom_filter.parquet.encrypted")).unwrap();
    let keys = FileDecryptionProperties::builder(KEYS[0].1.into())
        .with_column_key("double_field", KEYS[1].1.into());
    let reader =
        ParquetMetaDataReader::new().with_decryption_properties(Some(keys.build().unwrap()));
    let footer = reader
        .parse_and_finish(&bytes::Bytes::from(original.clone()))
        .unwrap();
    let chunk = footer
        .row_group(0)
        .columns()
        .iter()
        .find(|chunk| chunk.column_path().string() == "double_field");
    let start = chunk.unwrap().bloom_filter_offset().unwrap() as usize;

    let adopter = Adopter::with_direct_keys();
    let adopt = |at: usize, bytes: &[u8]| {
        let mut changed = original.clone();
        changed[at..][..bytes.len()].copy_from_slice(bytes);
        adopter.adopt(&adopter.folder.write("changed.parquet", changed), None)
    };
    adopt(start + 200, b"changed").failure(4, "the bloom filter of the column \"double_field\"");
    let plain_header = adopt(start, &[0x15, 0x80, 0x20]);
    assert!(
        plain_header
            .stderr
            .contains("bloom filters are not encrypted: double_field"),
        "{}",
        plain_header.stderr
    );
    plain_header.success();
}
