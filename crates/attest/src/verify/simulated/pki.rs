//! Keys, certificates and revocation lists, in the shape of Intel's.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use p256::elliptic_curve::sec1::ToSec1Point;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    CustomExtension, DnType, IsCa, KeyIdMethod, PKCS_ECDSA_P256_SHA256, RevokedCertParams,
    date_time_ymd,
};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair,
    EcdsaSigningAlgorithm,
};
use yasna::DERWriter;
use yasna::models::ObjectIdentifier;

use super::{Evaluation, FMSPC, PCE_SVN, Platform};

/// The extension of a PCK certificate that describes its platform.
const SGX_EXTENSION: &[u64] = &[1, 2, 840, 113741, 1, 13, 1];

pub(super) static PKI: LazyLock<Pki> =
    LazyLock::new(|| Pki::new().expect("the simulated authorities are constants"));

pub(super) struct Pki {
    pub(super) root: CertifiedIssuer<'static, Signer>,
    pck_issuer: CertifiedIssuer<'static, Signer>,
}

/// A P-256 key that anyone can derive from its name.
#[derive(Debug)]
pub struct Signer {
    private: Vec<u8>,
    public: Vec<u8>,
}

impl Pki {
    fn new() -> Result<Self> {
        let authority = |name: &str| {
            let (mut params, key) = subject(name)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            anyhow::Ok((params, key))
        };
        let (params, key) = authority("Root CA")?;
        let root = CertifiedIssuer::self_signed(params, key)?;
        let (params, key) = authority("PCK Platform CA")?;
        Ok(Self {
            pck_issuer: CertifiedIssuer::signed_by(params, key, &root)?,
            root,
        })
    }

    pub(super) fn certify(&self, platform: Platform) -> Result<(Signer, String)> {
        let (mut params, key) = subject("PCK Certificate")?;
        params.serial_number = Some((platform as u64).into());
        params.custom_extensions = vec![CustomExtension::from_oid_content(
            SGX_EXTENSION,
            describe(platform),
        )];
        let chain = params.signed_by(&key, &self.pck_issuer)?.pem() + &self.pck_issuer_chain();
        Ok((key, chain))
    }

    pub(super) fn pck_issuer_chain(&self) -> String {
        self.pck_issuer.pem() + &self.root.pem()
    }

    pub(super) fn tcb_signer(&self) -> Result<(Signer, String)> {
        let (params, key) = subject("TCB Signing")?;
        let chain = params.signed_by(&key, &self.root)?.pem() + &self.root.pem();
        Ok((key, chain))
    }

    /// The root's list, and the PCK issuer's.
    pub(super) fn revocation_lists(&self, evaluation: &Evaluation) -> Result<[Vec<u8>; 2]> {
        let list = |issuer: &CertifiedIssuer<'_, Signer>, revoked: &[Platform]| {
            let this_update = date_time_ymd(2000, 1, 1);
            let entry = |platform: &Platform| RevokedCertParams {
                serial_number: (*platform as u64).into(),
                revocation_time: this_update,
                reason_code: None,
                invalidity_date: None,
            };
            let params = CertificateRevocationListParams {
                this_update,
                next_update: evaluation.expires.into(),
                crl_number: u64::from(evaluation.number).into(),
                issuing_distribution_point: None,
                revoked_certs: revoked.iter().map(entry).collect(),
                key_identifier_method: KeyIdMethod::Sha256,
            };
            params.signed_by(issuer).map(|list| list.der().to_vec())
        };
        Ok([
            list(&self.root, &[])?,
            list(&self.pck_issuer, &evaluation.revoked)?,
        ])
    }
}

fn subject(role: &str) -> Result<(CertificateParams, Signer)> {
    let name = format!("enclave-query Simulated {role}");
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, name.as_str());
    (params.not_before, params.not_after) = (date_time_ymd(2000, 1, 1), date_time_ymd(2100, 1, 1));
    Ok((params, Signer::derive(&name)?))
}

/// The fields are those of Intel's PCK Certificate and CRL Profile Specification.
fn describe(platform: Platform) -> Vec<u8> {
    fn field(writer: DERWriter<'_>, arcs: &[u64], value: impl FnOnce(DERWriter<'_>)) {
        writer.write_sequence(|pair| {
            pair.next()
                .write_oid(&ObjectIdentifier::new([SGX_EXTENSION, arcs].concat()));
            value(pair.next());
        });
    }
    let tcb = |writer: DERWriter<'_>| {
        writer.write_sequence(|fields| {
            for (arc, svn) in (1..).zip(platform.cpu_svn()) {
                field(fields.next(), &[2, arc], |component| {
                    component.write_u8(svn)
                });
            }
            field(fields.next(), &[2, 17], |pce_svn| {
                pce_svn.write_u16(PCE_SVN)
            });
            field(fields.next(), &[2, 18], |cpu_svn| {
                cpu_svn.write_bytes(&platform.cpu_svn())
            });
        });
    };
    yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            field(fields.next(), &[1], |ppid| ppid.write_bytes(&[0; 16]));
            field(fields.next(), &[2], tcb);
            field(fields.next(), &[3], |pce_id| pce_id.write_bytes(&[0; 2]));
            field(fields.next(), &[4], |fmspc| fmspc.write_bytes(&FMSPC));
            field(fields.next(), &[5], |sgx_type| sgx_type.write_enum(1));
        });
    })
}

impl Signer {
    /// The key of that name.
    pub fn derive(name: &str) -> Result<Self> {
        let private = digest(&SHA256, name.as_bytes()).as_ref().to_vec();
        let secret = p256::SecretKey::from_slice(&private)
            .map_err(|_| anyhow!("{name:?} gives no P-256 key"))?;
        Ok(Self {
            public: secret.public_key().to_sec1_point(false).as_bytes().to_vec(),
            private,
        })
    }

    /// The public key as a quote holds it: both coordinates, with no prefix.
    pub fn public_key(&self) -> &[u8] {
        &self.public[1..]
    }

    /// A signature as quotes and collateral hold it: `r` and then `s`.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        self.sign_as(&ECDSA_P256_SHA256_FIXED_SIGNING, message)
            .ok_or_else(|| anyhow!("cannot sign"))
    }

    fn sign_as(&self, form: &'static EcdsaSigningAlgorithm, message: &[u8]) -> Option<Vec<u8>> {
        let random = SystemRandom::new();
        let key = EcdsaKeyPair::from_private_key_and_public_key(
            form,
            &self.private,
            &self.public,
            &random,
        )
        .ok()?;
        Some(key.sign(&random, message).ok()?.as_ref().to_vec())
    }
}

impl rcgen::PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.sign_as(&ECDSA_P256_SHA256_ASN1_SIGNING, message)
            .ok_or(rcgen::Error::RingUnspecified)
    }
}
