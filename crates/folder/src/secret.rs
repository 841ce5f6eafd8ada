//! Files that only their owner may read.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use enclave_query_attest::{Identity, PublicKey};
use tempfile::NamedTempFile;

/// Makes a new identity, and keeps its private key at `path`.
pub fn create_identity(path: &Path) -> Result<PublicKey> {
    let identity = Identity::generate()?;
    create(path, identity.to_pem().as_bytes())?;
    Ok(identity.public_key())
}

/// Writes a file with mode 0600, whole or not at all. It never replaces one.
pub fn create(path: &Path, secret: &[u8]) -> Result<()> {
    let write = || {
        let absolute = std::path::absolute(path)?;
        let mut draft = NamedTempFile::new_in(absolute.parent().unwrap_or(&absolute))?;
        draft.write_all(secret)?;
        draft.as_file().sync_all()?;
        draft
            .persist_noclobber(path)
            .map(drop)
            .map_err(|failed| failed.error)
    };
    match write() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists, and a key is never overwritten", path.display())
        }
        outcome => outcome.with_context(|| format!("cannot write {}", path.display())),
    }
}
