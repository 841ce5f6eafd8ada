use std::path::Path;

use enclave_query_attest as attest;
use zeroize::Zeroizing;

use crate::{Error, Result};

/// An analyst's private key. `Debug` shows only its public half.
#[derive(Debug, Clone)]
pub struct Identity(pub(crate) attest::Identity);

impl Identity {
    /// Reads the file that `enclave-query identity new` wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let pem = Zeroizing::new(
            std::fs::read_to_string(path).map_err(|error| Error::unreadable(path, error))?,
        );
        let identity = attest::Identity::from_pem(pem.trim_start_matches('\u{feff}'));
        identity
            .map(Self)
            .map_err(|error| Error::unreadable(path, error))
    }

    /// What an owner gives to `enclave-query analyst add`, as hexadecimal.
    pub fn public_key(&self) -> String {
        self.0.public_key().to_string()
    }
}
