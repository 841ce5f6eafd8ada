//! An image's identity: its measurement, and the signature (SIGSTRUCT) that SGX launches it with.
//!
//! "Debug" is two switches. The signature's attribute lets the host read the enclave, and a quote
//! shows it. A byte in the image sends panic text to the host, and a policy that trusts a signer
//! cannot see it. So an image with that byte is only ever signed with that attribute.

#[path = "sign_key.rs"]
mod key;
#[path = "sign_measure.rs"]
mod measure;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use openssl::hash::Hasher;
use openssl::sha::sha256;
use sgx_isa::{AttributesFlags, Sigstruct};
use sgxs::sigstruct::{EnclaveHash, Signer};

pub use self::key::{SigningKey, VerifyingKey};
pub use self::measure::{Measured, measure};

/// The state of x87, SSE and AVX.
const XFRM_AVX: u64 = 0x07;
/// Those, and the three parts of AVX-512's.
const XFRM_AVX512: u64 = 0xe7;

/// What a signature says of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SignOptions {
    /// Lets the host read and change the enclave's memory.
    pub debug: bool,
    /// Enables AVX-512, without which a production image faults on hardware.
    pub avx512: bool,
    /// Tells apart the products of one signer.
    pub product: u16,
    /// Goes up with each fix of a security flaw.
    pub svn: u16,
}

/// An image that is measured and ready to be signed.
#[derive(Debug)]
pub struct Unsigned {
    path: PathBuf,
    signer: Signer,
}

/// What the signature beside an image says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signature {
    /// MRSIGNER.
    pub mrsigner: [u8; 32],
    /// What the signer chose.
    pub options: SignOptions,
}

/// Signs the image at `sgxs`, and writes the signature beside it, with the extension `sig`.
pub fn sign(sgxs: &Path, key: &SigningKey, options: &SignOptions) -> Result<()> {
    Unsigned::of(sgxs, measure(sgxs)?, options)?
        .sign(key)
        .map(drop)
}

impl Default for SignOptions {
    fn default() -> Self {
        Self {
            debug: false,
            avx512: true,
            product: 0,
            svn: 0,
        }
    }
}

impl Unsigned {
    /// The image at `sgxs`, which [`measure`] has measured.
    pub fn of(sgxs: &Path, measured: Measured, options: &SignOptions) -> Result<Self> {
        ensure!(
            options.debug || !measured.debug,
            "{} is a debug image, which sends panic text to the host; it can only be signed with --debug",
            sgxs.display()
        );
        let debug = if options.debug {
            AttributesFlags::DEBUG
        } else {
            AttributesFlags::empty()
        };
        let mut signer = Signer::new(EnclaveHash::new(measured.mrenclave));
        // The masks leave the host no choice of attributes. With no date, both steps of a signing
        // see the same bytes.
        signer
            .attributes_flags(AttributesFlags::MODE64BIT | debug, !0)
            .attributes_xfrm(
                if options.avx512 {
                    XFRM_AVX512
                } else {
                    XFRM_AVX
                },
                !0,
            )
            .isvprodid(options.product)
            .isvsvn(options.svn)
            .date(0, 0, 0);
        Ok(Self {
            path: sgxs.with_extension("sig"),
            signer,
        })
    }

    /// Signs with a key at hand, and writes the signature beside the image.
    pub fn sign(&self, key: &SigningKey) -> Result<Signature> {
        self.attach(&key.verifying_key()?, &key.sign(&self.material())?)
    }

    /// The 256 bytes that a key kept elsewhere must sign, with RSASSA-PKCS1-v1_5 and SHA-256.
    pub fn material(&self) -> Vec<u8> {
        let unsigned = self.signer.unsigned_sig();
        let (header, body) = unsigned.signature_data();
        [header, body].concat()
    }

    /// Checks a signature of [`Unsigned::material`], and writes it beside the image in the form
    /// that SGX takes.
    pub fn attach(&self, key: &VerifyingKey, signature: &[u8]) -> Result<Signature> {
        // This comes first, since the conversion panics on some numbers that are not signatures.
        key.verify(&self.material(), signature)?;
        let sigstruct = self.signer.cat_sign(key.rsa(), signature.to_vec())?;
        fs::write(&self.path, &sigstruct)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(Signature::of(&sigstruct))
    }
}

impl Signature {
    /// Reads and checks the signature beside the image at `sgxs`, if there is one.
    pub fn beside(sgxs: &Path, measured: &Measured) -> Result<Option<Self>> {
        let path = sgxs.with_extension("sig");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let path = path.display();
        let sigstruct = Sigstruct::try_copy_from(&bytes)
            .with_context(|| format!("{path} is not an SGX signature"))?;
        let key = VerifyingKey::from_modulus(&sigstruct.modulus)
            .with_context(|| format!("{path} is damaged"))?;
        ensure!(
            sgxs::sigstruct::verify::<_, Hasher>(&sigstruct, key.rsa()).is_ok(),
            "{path} is damaged"
        );
        ensure!(
            sigstruct.enclavehash == measured.mrenclave,
            "{path} is the signature of another image; sign again"
        );
        Ok(Some(Self::of(&sigstruct)))
    }

    fn of(sigstruct: &Sigstruct) -> Self {
        let options = SignOptions {
            debug: sigstruct.attributes.flags.contains(AttributesFlags::DEBUG),
            avx512: sigstruct.attributes.xfrm & XFRM_AVX512 == XFRM_AVX512,
            product: sigstruct.isvprodid,
            svn: sigstruct.isvsvn,
        };
        Self {
            mrsigner: sha256(&sigstruct.modulus),
            options,
        }
    }
}
