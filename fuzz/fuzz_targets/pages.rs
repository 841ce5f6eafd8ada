//! What we parse of Parquet ourselves: the end of a file, a module, and the packed encodings of a page.
#![no_main]

use enclave_query_dataset::Key;
use enclave_query_pages::{ChunkCipher, Module, Trailer, delta, hybrid, struct_length};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[choice, width, count], bytes)) = bytes.split_first_chunk() else { return };
    match choice % 4 {
        0 => check_hybrid(bytes, width, count.into()),
        1 => check_delta(bytes, count.into()),
        kind => check_sealed(kind == 2, bytes),
    }
});

/// Every value fits its width, and asking for fewer gives the first of the same.
fn check_hybrid(bytes: &[u8], width: u8, count: usize) {
    let (mut all, mut fewer) = (vec![u32::MAX; count], vec![0; count / 2]);
    if hybrid(bytes, width, &mut all).is_some() {
        assert!(all.iter().all(|value| value.checked_shr(width.into()).unwrap_or(0) == 0));
        hybrid(bytes, width, &mut fewer).unwrap();
        assert!(all.starts_with(&fewer));
    }
}

/// Every value is written, and none depends on what follows the page.
fn check_delta(bytes: &[u8], count: usize) {
    let (mut values, mut again) = (vec![-1; count], vec![0; count]);
    if delta(bytes, &mut values).is_some() {
        delta(&[bytes, &[0xff; 64]].concat(), &mut again).unwrap();
        assert_eq!(values, again);
    }
}

/// Nothing opens with a key that did not seal it, and a struct ends where it would without what follows.
fn check_sealed(encrypted_footer: bool, bytes: &[u8]) {
    let (key, mut plain) = (Key::new(vec![7; 16]), Vec::new());
    if let Some(trailer) = Trailer::parse(encrypted_footer, bytes.to_vec()) {
        assert!(bytes.ends_with(&trailer.footer) && !trailer.is_sealed_by(&key, &trailer.file_aad(None)));
    }
    if let Some(length) = struct_length(bytes) {
        assert_eq!(struct_length(&bytes[..length]), Some(length));
    }
    let opened = ChunkCipher::new(&key, b"file", 0, 0).unwrap().open(Module::DataPage(0), bytes, &mut plain);
    assert!(opened.is_none() && plain.is_empty());
}
