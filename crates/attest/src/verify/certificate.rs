//! Reads what an enclave's certificate claims.

use ciborium::Value;
use enclave_query_protocol::{Deployment, Enforced, PublicKey};
use rustls::pki_types::CertificateDer;

use super::Refusal;
use crate::evidence::{self, DEPLOYMENT_CLAIM, ENFORCES_CLAIM, INTEL_QUOTE, KEY_CLAIM};
use crate::tls;

/// A certificate's contents. They are anyone's word until `quote` is verified and found to hold
/// `report_data`.
pub(super) struct Claimed {
    pub(super) quote: Vec<u8>,
    pub(super) report_data: [u8; 64],
    pub(super) key: PublicKey,
    pub(super) deployment: Deployment,
    pub(super) enforced: Enforced,
}

impl Claimed {
    pub(super) fn read(der: &CertificateDer<'_>) -> Result<Self, Refusal> {
        let key = tls::key_of(der).map_err(|_| Refusal::Certificate("has no Ed25519 key"))?;
        let (_, certificate) = x509_parser::parse_x509_certificate(der)
            .map_err(|_| Refusal::Certificate("is not X.509"))?;
        let is_evidence = |oid: &x509_parser::asn1_rs::Oid<'_>| {
            oid.iter()
                .is_some_and(|arcs| arcs.eq(evidence::OID.iter().copied()))
        };
        let extension = certificate
            .extensions()
            .iter()
            .find(|extension| is_evidence(&extension.oid));
        let extension = extension.ok_or(Refusal::Certificate(
            "holds no quote, so the peer is not an enclave",
        ))?;
        let [quote, claims] =
            split(extension.value).ok_or(Refusal::Certificate("holds malformed evidence"))?;

        if claim(&claims, KEY_CLAIM) != Some(evidence::key_claim(certificate.public_key().raw)) {
            return Err(Refusal::OtherKey(key));
        }
        let deployment = claim(&claims, DEPLOYMENT_CLAIM)
            .and_then(|json| serde_json::from_slice::<Deployment>(&json).ok())
            .filter(|deployment| deployment.owners.len() <= Deployment::MAX_OWNERS)
            .ok_or(Refusal::Certificate("names no valid deployment"))?;
        let enforced = match find(&claims, ENFORCES_CLAIM) {
            None => Enforced::by_first_release(),
            Some(value) => value
                .as_bytes()
                .and_then(|json| serde_json::from_slice(json).ok())
                .ok_or(Refusal::Certificate("has a malformed list of restrictions"))?,
        };
        Ok(Self {
            quote,
            report_data: evidence::report_data(&claims),
            key,
            deployment,
            enforced,
        })
    }
}

fn split(evidence: &[u8]) -> Option<[Vec<u8>; 2]> {
    let Value::Tag(INTEL_QUOTE, parts) = decode(evidence)? else {
        return None;
    };
    let [quote, claims] = <[Value; 2]>::try_from(parts.into_array().ok()?).ok()?;
    Some([quote.into_bytes().ok()?, claims.into_bytes().ok()?])
}

fn claim(claims: &[u8], name: &str) -> Option<Vec<u8>> {
    find(claims, name)?.into_bytes().ok()
}

fn find(claims: &[u8], name: &str) -> Option<Value> {
    let mut claims = decode(claims)?.into_map().ok()?.into_iter();
    claims
        .find(|(key, _)| key.as_text() == Some(name))
        .map(|(_, value)| value)
}

fn decode(cbor: &[u8]) -> Option<Value> {
    ciborium::de::from_reader_with_recursion_limit(cbor, 8).ok()
}
