//! No key and no plaintext reaches anything that the host can see.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use enclave_query_owner::Owner;
use enclave_query_tests::folder::Folder;
use enclave_query_tests::probe::{Site, numbers};

const PLANTED: &str = "planted-7f3a9c41e8b2d605-value";
const PAGE: usize = 4096;

#[test]
fn a_planted_value_and_the_keys_appear_nowhere() {
    let folder = Folder::simulated();
    let elsewhere = Folder::empty();
    let rows = numbers(600_000);
    let secret: ArrayRef = Arc::new(StringArray::from_iter_values(
        (0..rows.num_rows()).map(|row| format!("{PLANTED}{row}")),
    ));
    let plain = elsewhere.write_parquet(
        "plain.parquet",
        &[
            RecordBatch::try_from_iter([("key", rows.column(1).clone()), ("secret", secret)])
                .unwrap(),
        ],
    );
    let published = folder.run([
        "publish",
        "patients",
        plain.to_str().unwrap(),
        "--codec",
        "none",
    ]);
    let site = Site::new(folder);

    let mut probe = site.probe_under("record", 0, &["memory=48000000"]);
    let answers = [
        probe.discreetly("SELECT * FROM patients"),
        probe.discreetly("SELECT secret FROM patients ORDER BY key"),
        probe.discreetly("SELECT CAST(secret AS INT) FROM patients"),
        probe.discreetly("SELECT panic_on(secret) FROM patients"),
    ];
    assert_eq!(
        answers.each_ref().map(|answer| answer.0["error"].as_str()),
        [None, None, Some("sql"), Some("internal")]
    );
    assert!(
        answers[2].0["shown"]
            .as_str()
            .unwrap()
            .contains("Error::detail()")
    );

    let (host_memory, enclave_memory) = memory(probe.id(), &site.folder.read("record.enclave"));
    let ring = fs::read(site.folder.path("record")).unwrap();
    let stored = all_files(&site.folder.path("storage"));
    // The table went over the ring twice, and the sort spilled it and read it back.
    assert!(ring.len() > 3 * stored.len());
    let logs = [
        published.stdout,
        published.stderr,
        site.broker.log(),
        site.folder.read("host.log"),
        site.folder.read("audit.jsonl"),
    ];
    let seen = [
        ("storage", stored),
        (
            "the ring, with the sockets' bytes and the spill files",
            ring,
        ),
        ("the host's memory", host_memory),
        ("the logs", logs.concat().into_bytes()),
        (
            "what the program printed",
            format!("{answers:?}").into_bytes(),
        ),
    ];
    let (master, data) = keys(&site.folder);
    for (place, bytes) in &seen {
        for (what, secret) in [
            ("the value", PLANTED.as_bytes()),
            ("the master key", &master),
            ("the data key", &data),
        ] {
            assert!(!holds(bytes, secret), "{what} is in {place}");
        }
    }

    // The same search finds each where it does belong.
    assert!(holds(&fs::read(plain).unwrap(), PLANTED.as_bytes()));
    assert!(holds(&enclave_memory, PLANTED.as_bytes()) && holds(&enclave_memory, &data));
    assert!(
        holds(site.folder.read("keyring.json").as_bytes(), &master)
            && !holds(&enclave_memory, &master)
    );
    probe
        .sql("SELECT CAST(secret AS INT) FROM patients")
        .fails("sql", PLANTED);
}

/// Looks for the bytes themselves, their hexadecimal, and their base64 at each of its three
/// alignments.
fn holds(haystack: &[u8], secret: &[u8]) -> bool {
    let base64 = (0..3).map(|skip| {
        BASE64_STANDARD_NO_PAD.encode(&secret[skip..][..(secret.len() - skip) / 3 * 3])
    });
    let forms = base64
        .chain([hex::encode(secret), hex::encode_upper(secret)])
        .map(String::into_bytes);
    forms
        .chain([secret.to_vec()])
        .any(|form| memchr::memmem::find(haystack, &form).is_some())
}

fn keys(folder: &Folder) -> (Vec<u8>, Vec<u8>) {
    let owner = Owner::open(folder.root()).unwrap();
    let (_, manifest) = owner
        .catalog()
        .current(&"patients".parse().unwrap())
        .unwrap()
        .unwrap();
    let data = owner
        .keyring()
        .unwrap(&manifest.files[0].envelopes)
        .unwrap()
        .footer;
    let exported = Folder::empty();
    owner
        .keyring()
        .export(
            &owner.keyring().keys().unwrap()[0].id,
            &exported.path("key"),
        )
        .unwrap();
    (
        fs::read(exported.path("key")).unwrap(),
        data.expose().to_vec(),
    )
}

fn all_files(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| all_files(&entry.unwrap().path()))
            .collect::<Vec<_>>()
            .concat(),
        Err(_) => fs::read(path).unwrap(),
    }
}

/// The writable pages of a process that are not blank: those outside the enclave, and those inside
/// it.
fn memory(process: u32, enclave: &str) -> (Vec<u8>, Vec<u8>) {
    let (start, end) = enclave.split_once(' ').unwrap();
    let enclave = start.parse::<u64>().unwrap()..end.parse().unwrap();
    let mut outside = Vec::new();
    let mut inside = Vec::new();
    let memory = File::open(format!("/proc/{process}/mem")).unwrap();
    let mut buffer = vec![0; 1 << 20];
    for line in fs::read_to_string(format!("/proc/{process}/maps"))
        .unwrap()
        .lines()
        .filter(|line| line.contains(" rw"))
    {
        let [start, end] = [0, 1].map(|part| {
            u64::from_str_radix(line.split([' ', '-']).nth(part).unwrap(), 16).unwrap()
        });
        let pages = if enclave.contains(&start) {
            &mut inside
        } else {
            &mut outside
        };
        for at in (start..end).step_by(buffer.len()) {
            let bytes = &mut buffer[..(end - at).min(1 << 20) as usize];
            // A mapping may go away while it is read.
            if memory.read_exact_at(bytes, at).is_ok() {
                bytes
                    .chunks(PAGE)
                    .filter(|page| **page != [0; PAGE])
                    .for_each(|page| pages.extend_from_slice(page));
            }
        }
    }
    (outside, inside)
}
