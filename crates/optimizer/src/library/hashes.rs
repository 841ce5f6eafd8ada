//! Hashes, with which two owners match people without naming them.

use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use md5::{Digest, Md5};
use ring::hmac;

use super::form::Form;
use super::row::{Row, bytes};

pub(super) const FORMS: &[Form] = &[
    Form::new("md5(data BYTEA) TEXT", "In hexadecimal.", |row| {
        in_hexadecimal(row, "md5")
    }),
    Form::new("sha1(data BYTEA) TEXT", "In hexadecimal.", |row| {
        in_hexadecimal(row, "sha1")
    }),
    Form::new(
        "sha256(data BYTEA) TEXT",
        "In hexadecimal. `encode(sha256(data), 'hex')` gives the same.",
        |row| in_hexadecimal(row, "sha256"),
    ),
    Form::new("sha384(data BYTEA) TEXT", "The same.", |row| {
        in_hexadecimal(row, "sha384")
    }),
    Form::new("sha512(data BYTEA) TEXT", "The same.", |row| {
        in_hexadecimal(row, "sha512")
    }),
    Form::new(
        "digest(data BYTEA, hash TEXT) BYTEA",
        "The bytes of one of those, by its name.",
        |row| digest(row.bytes(0), row.text(1)).map(bytes),
    ),
    Form::new(
        "hmac(data BYTEA, key BYTEA, hash TEXT?) BYTEA",
        "With `sha256`, unless another SHA is named. Owners see a statement's text, and so a key in it.",
        |row| {
            let hash = sha(row.given(2, Row::text).unwrap_or("sha256"))?;
            Ok(bytes(hmac::sign(
                &hmac::Key::new(hash, row.bytes(1)),
                row.bytes(0),
            )))
        },
    ),
    Form::new(
        "hex(data BYTEA) TEXT",
        "Two capital digits for each byte.",
        |row| Ok(hex::encode_upper(row.bytes(0)).into()),
    ),
];

fn in_hexadecimal(row: &Row, hash: &str) -> Result<ScalarValue> {
    Ok(hex::encode(digest(row.bytes(0), hash)?).into())
}

fn digest(data: &[u8], hash: &str) -> Result<Vec<u8>> {
    if hash.eq_ignore_ascii_case("md5") {
        return Ok(Md5::digest(data).to_vec());
    }
    let digest = ring::digest::digest(sha(hash)?.digest_algorithm(), data);
    Ok(digest.as_ref().to_vec())
}

fn sha(name: &str) -> Result<hmac::Algorithm> {
    match name.to_ascii_lowercase().as_str() {
        "sha1" => Ok(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
        "sha256" => Ok(hmac::HMAC_SHA256),
        "sha384" => Ok(hmac::HMAC_SHA384),
        "sha512" => Ok(hmac::HMAC_SHA512),
        _ => exec_err!("the hash must be sha1, sha256, sha384 or sha512, and not {name}"),
    }
}
