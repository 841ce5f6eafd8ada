//! Reads what the end of a file says about its encryption.

use std::fs::File;
use std::os::unix::fs::FileExt;

use enclave_query_pages::Trailer;

const MAX_FOOTER: u64 = 256 << 20;

const NOT_PARQUET: &str =
    "it is not a whole Parquet file. Move it out of the folder, or start its name with _";

/// Refuses, with what to do about it, each kind of file that the enclave cannot decrypt.
pub(super) fn read(file: &File, size: u64) -> Result<Trailer, &'static str> {
    let (encrypted_footer, bytes) = tail(file, size).ok_or(NOT_PARQUET)?;
    let trailer = Trailer::parse(encrypted_footer, bytes).map_err(|_| "its footer is damaged")?;
    match trailer.algorithm {
        None => Err("it is not encrypted. Use `publish` to encrypt it"),
        Some(1) if trailer.aad_file_unique.is_empty() => Err(
            "it has DuckDB's own variant of Parquet encryption, which only DuckDB reads. Copy it to plain Parquet \
                 with DuckDB, and `publish` that",
        ),
        Some(1) => Ok(trailer),
        Some(2) => Err(
            "it uses AES_GCM_CTR_V1, whose pages are not authenticated. Write it again with AES_GCM_V1, or \
                 decrypt it and `publish` it",
        ),
        Some(_) => Err("it uses an unknown encryption algorithm. Write it again with AES_GCM_V1"),
    }
}

/// Whether the footer is encrypted, and its bytes.
fn tail(file: &File, size: u64) -> Option<(bool, Vec<u8>)> {
    let mut head = [0; 4];
    let mut tail = [0; 8];
    file.read_exact_at(&mut head, 0)
        .and_then(|()| file.read_exact_at(&mut tail, size.saturating_sub(8)))
        .ok()?;
    let (length, magic) = tail.split_first_chunk()?;
    let length = u64::from(u32::from_le_bytes(*length));
    if magic != head || !matches!(&head, b"PAR1" | b"PARE") || length > MAX_FOOTER {
        return None;
    }
    let start = size.checked_sub(8 + length)?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start).ok()?;
    Some((&head == b"PARE", bytes))
}
