use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Name;

/// The owners that an enclave works for. The host chooses them, so the quote binds them, and each
/// peer checks them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    /// Each owner's name, and the key of its broker.
    pub owners: BTreeMap<Name, PublicKey>,
}

/// The Ed25519 key by which an owner or an analyst is known. Its text form is hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PublicKey(#[serde(with = "hex")] pub [u8; 32]);

/// Text that is not a [`PublicKey`].
#[derive(Debug, thiserror::Error)]
#[error("a public key is 64 hexadecimal digits")]
pub struct InvalidKey;

impl Deployment {
    /// The most owners that a deployment may have.
    pub const MAX_OWNERS: usize = 32;
}

impl FromStr for PublicKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        hex::FromHex::from_hex(text)
            .map(Self)
            .map_err(|_| InvalidKey)
    }
}

impl TryFrom<String> for PublicKey {
    type Error = InvalidKey;

    fn try_from(text: String) -> Result<Self, InvalidKey> {
        text.parse()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
