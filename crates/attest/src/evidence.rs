//! The certificate extension of Interoperable RA-TLS, in CBOR:
//!
//! ```text
//! evidence = #6.60000([quote: bytes, claims: bytes])
//! claims   = { "pubkey-hash": bytes .cbor [1, SHA-256 of the SubjectPublicKeyInfo],
//!              "enclave-query-deployment": bytes, the deployment as JSON,
//!              ? "enclave-query-enforces": bytes, the names of restrictions as a JSON array }
//! ```
//!
//! The quote's report data is the SHA-256 of the claims' bytes, and then zeros.

use ciborium::Value;
use enclave_query_protocol::{Deployment, Enforced};
use ring::digest::{SHA256, digest};

/// `tcg-dice-conceptual-message-wrapper`.
pub(crate) const OID: &[u64] = &[2, 23, 133, 5, 4, 9];
/// The CBOR tag of an Intel quote with its claims.
pub(crate) const INTEL_QUOTE: u64 = 60000;
pub(crate) const KEY_CLAIM: &str = "pubkey-hash";
pub(crate) const DEPLOYMENT_CLAIM: &str = "enclave-query-deployment";
/// A verifier ignores a claim that it does not know, so the first release's brokers accept this
/// one.
pub(crate) const ENFORCES_CLAIM: &str = "enclave-query-enforces";
/// In IANA's Named Information Hash Algorithm Registry.
const SHA_256_ID: u8 = 1;

pub(crate) fn encode(quote: &[u8], claims: &[u8]) -> Vec<u8> {
    cbor(&Value::Tag(
        INTEL_QUOTE,
        Box::new(Value::Array(vec![quote.into(), claims.into()])),
    ))
}

pub(crate) fn claims(
    public_key_info: &[u8],
    deployment: &Deployment,
    enforced: &Enforced,
) -> Vec<u8> {
    let enforced = serde_json::to_vec(enforced).expect("restrictions are a list of strings");
    let deployment = serde_json::to_vec(deployment).expect("a deployment is a map of strings");
    cbor(&Value::Map(vec![
        (KEY_CLAIM.into(), Value::Bytes(key_claim(public_key_info))),
        (DEPLOYMENT_CLAIM.into(), Value::Bytes(deployment)),
        (ENFORCES_CLAIM.into(), Value::Bytes(enforced)),
    ]))
}

pub(crate) fn key_claim(public_key_info: &[u8]) -> Vec<u8> {
    cbor(&Value::Array(vec![
        SHA_256_ID.into(),
        digest(&SHA256, public_key_info).as_ref().into(),
    ]))
}

pub(crate) fn report_data(claims: &[u8]) -> [u8; 64] {
    let mut data = [0; 64];
    data[..32].copy_from_slice(digest(&SHA256, claims).as_ref());
    data
}

fn cbor(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("writing to memory cannot fail");
    bytes
}
