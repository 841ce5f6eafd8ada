//! A file's key metadata, as `adopt` reads it, and then as the broker unwraps it. No text may
//! unwrap to any key but those that the seeds wrap.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use enclave_query_dataset::Envelope;
use enclave_query_owner::{KeyMetadata, Keyring, master_key_id};

/// PKMT1 wraps both kinds alike under a master key, so a text can name either. `adopt` takes only
/// one that opens its file.
const KEYS: [&[u8]; 2] = [b"a key for a file", b"a key for keys.."];

/// It has one master key, which is no secret, and so never calls Vault or a program.
static KEYRING: LazyLock<Keyring> = LazyLock::new(|| {
    Keyring::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("keyring.json")).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = match KeyMetadata::parse(bytes) {
        KeyMetadata::Internal(text) => text,
        // A companion file's material is not looked at before it is unwrapped.
        KeyMetadata::External(_) | KeyMetadata::Other => {
            String::from_utf8_lossy(bytes).into_owned()
        }
    };
    if let Ok(key) = KEYRING.data_key(&Envelope::Pkmt1(text.clone())) {
        assert!(KEYS.contains(&key.expose()));
        assert_eq!(master_key_id(&text).unwrap(), "master-1");
    }
});
