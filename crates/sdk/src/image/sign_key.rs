//! The one sort of key that SGX accepts: RSA with 3072 bits and the exponent 3.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use openssl::bn::BigNum;
use openssl::hash::MessageDigest;
use openssl::pkey::{HasPublic, PKey, Private, Public};
use openssl::rsa::{Rsa, RsaRef};
use openssl::sign::{Signer, Verifier};
use zeroize::Zeroizing;

use crate::Cache;

const BITS: u32 = 3072;
const EXPONENT: u32 = 3;

/// A private key that signs images. OpenSSL zeroes it when it is dropped, and `Debug` does not show
/// it.
#[derive(Debug)]
pub struct SigningKey(Rsa<Private>);

/// The public half of a [`SigningKey`].
#[derive(Debug)]
pub struct VerifyingKey(Rsa<Public>);

impl SigningKey {
    /// The key for images that are approved by measurement, whose signer does not matter. It is
    /// made on first use.
    pub fn development(cache: &Cache) -> Result<Self> {
        const FILE: &str = "development.pem";
        let folder = cache.entry("signing-key", &[], |folder| {
            let key = Rsa::generate_with_e(BITS, &*BigNum::from_u32(EXPONENT)?)?;
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(folder.join(FILE))?;
            Ok(file.write_all(&Zeroizing::new(key.private_key_to_pem()?))?)
        })?;
        Self::read(&folder.join(FILE))
    }

    /// Reads an unencrypted PEM file, such as `openssl genrsa -3 3072` writes.
    pub fn read(path: &Path) -> Result<Self> {
        // Without a passphrase, OpenSSL would prompt for one.
        let key = Rsa::private_key_from_pem_passphrase(&read(path)?, b"").map_err(|_| {
            anyhow!(
                "{} is not an unencrypted RSA private key in PEM form",
                path.display()
            )
        })?;
        check(&key).with_context(|| format!("cannot sign with {}", path.display()))?;
        Ok(Self(key))
    }

    pub(super) fn verifying_key(&self) -> Result<VerifyingKey> {
        Ok(VerifyingKey(Rsa::from_public_components(
            self.0.n().to_owned()?,
            self.0.e().to_owned()?,
        )?))
    }

    pub(super) fn sign(&self, material: &[u8]) -> Result<Vec<u8>> {
        let key = PKey::from_rsa(self.0.clone())?;
        Ok(Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(material)?)
    }
}

impl VerifyingKey {
    /// Reads a PEM file, such as `openssl rsa -pubout` writes.
    pub fn read(path: &Path) -> Result<Self> {
        let key = Rsa::public_key_from_pem(&read(path)?)
            .map_err(|_| anyhow!("{} is not an RSA public key in PEM form", path.display()))?;
        check(&key).with_context(|| format!("cannot sign with {}", path.display()))?;
        Ok(Self(key))
    }

    pub(super) fn from_modulus(little_endian: &[u8]) -> Result<Self> {
        let modulus: Vec<u8> = little_endian.iter().rev().copied().collect();
        let key = Rsa::from_public_components(
            BigNum::from_slice(&modulus)?,
            BigNum::from_u32(EXPONENT)?,
        )?;
        check(&key)?;
        Ok(Self(key))
    }

    pub(super) fn verify(&self, material: &[u8], signature: &[u8]) -> Result<()> {
        let actual = signature.len();
        let expected = BITS as usize / 8;
        ensure!(
            actual == expected,
            "the signature has {actual} bytes, expected {expected} raw bytes"
        );
        let key = PKey::from_rsa(self.0.clone())?;
        ensure!(
            Verifier::new(MessageDigest::sha256(), &key)?
                .verify_oneshot(signature, material)
                .unwrap_or(false),
            "the signature is not this key's signature of this image; give both steps the same image and options"
        );
        Ok(())
    }

    pub(super) fn rsa(&self) -> &RsaRef<Public> {
        &self.0
    }
}

fn check(key: &RsaRef<impl HasPublic>) -> Result<()> {
    let bits = key.n().num_bits();
    let exponent = key.e();
    ensure!(
        bits == BITS as i32 && *exponent == BigNum::from_u32(EXPONENT)?,
        "the key has {bits} bits and exponent {exponent}, and SGX needs {BITS} bits and exponent {EXPONENT}; \
         make one with: openssl genrsa -3 -out signer.pem 3072"
    );
    Ok(())
}

fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    fs::read(path)
        .map(Zeroizing::new)
        .with_context(|| format!("cannot read {}", path.display()))
}
