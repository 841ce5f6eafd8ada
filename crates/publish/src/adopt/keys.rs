//! Finds a file's keys among those that the owner named. A file only ever chooses between them.

use std::collections::BTreeMap;

use enclave_query_dataset::{Envelope, Key};
use enclave_query_owner::{KeyMetadata, Keyring, master_key_id};
use enclave_query_storage::Entry;

use crate::{Error, Publisher, Result};

const MAX_MATERIAL: u64 = 16 << 20;

pub(super) struct Keys<'a> {
    keyring: &'a Keyring,
    named: &'a [String],
    direct: Vec<&'a String>,
}

/// The `_KEY_MATERIAL_FOR_` companion of a file, fetched when first needed.
pub(super) struct Companion<'a> {
    publisher: &'a Publisher,
    entry: &'a Entry,
    materials: Option<BTreeMap<String, String>>,
}

impl<'a> Keys<'a> {
    pub(super) fn new(keyring: &'a Keyring, named: &'a [String]) -> Result<Self> {
        let known = keyring.keys()?;
        let mut direct = Vec::new();
        for id in named {
            let key = known.iter().find(|key| key.id == *id);
            if key
                .ok_or_else(|| enclave_query_owner::Error::UnknownKey(id.clone()))?
                .kind
                == "direct"
            {
                direct.push(id);
            }
        }
        Ok(Self {
            keyring,
            named,
            direct,
        })
    }

    /// The key that `metadata` stands for and that `opens` accepts, with its envelope. `what` is
    /// for messages.
    pub(super) fn find(
        &self,
        what: &str,
        metadata: &[u8],
        companion: &mut Companion,
        opens: impl Fn(&Key) -> bool,
    ) -> Result<(Envelope, Key)> {
        let url = &companion.entry.url;
        let material = match KeyMetadata::parse(metadata) {
            KeyMetadata::Internal(material) => material,
            KeyMetadata::External(reference) => companion.material(&reference)?,
            KeyMetadata::Other => return self.find_direct(what, metadata, url, opens),
        };
        let id = master_key_id(&material).map_err(|error| Error::input(url, error))?;
        if !self.named.contains(&id) {
            let cause = format!(
                "{what} is under the master key {id:?}. Import that key, and name it with --key"
            );
            return Err(Error::input(url, cause));
        }
        let envelope = Envelope::Pkmt1(material);
        let key = self
            .keyring
            .data_key(&envelope)
            .map_err(|error| Error::input(url, error))?;
        if key.expose().len() == 24 {
            let cause = "it has 192-bit data keys. Write it again with 128 or 256 bits, or decrypt it and `publish` it";
            return Err(Error::input(url, cause));
        }
        if !opens(&key) {
            return Err(Error::Integrity(format!(
                "{url}: {what} fails authentication, or the AAD prefix is wrong"
            )));
        }
        Ok((envelope, key))
    }

    /// Such a file may name its key in any way, or not at all, so each is tried.
    fn find_direct(
        &self,
        what: &str,
        metadata: &[u8],
        url: &str,
        opens: impl Fn(&Key) -> bool,
    ) -> Result<(Envelope, Key)> {
        for id in &self.direct {
            let envelope = Envelope::Direct(String::clone(id));
            let key = self.keyring.data_key(&envelope)?;
            if opens(&key) {
                return Ok((envelope, key));
            }
        }
        let called = match str::from_utf8(metadata) {
            Ok(name) if (1..=256).contains(&name.len()) => {
                format!(", which the file calls {name:?}")
            }
            _ => String::new(),
        };
        let cause = match self.direct.is_empty() {
            true => format!(
                "{what} is under a direct key{called}. Import it with --direct, and name it with --key"
            ),
            false => format!(
                "no direct key given with --key opens {what}. Its key{called} is another, the AAD prefix is wrong, or \
                 the file is damaged"
            ),
        };
        Err(Error::input(url, cause))
    }
}

impl<'a> Companion<'a> {
    pub(super) fn of(publisher: &'a Publisher, entry: &'a Entry) -> Self {
        Self {
            publisher,
            entry,
            materials: None,
        }
    }

    fn material(&mut self, reference: &str) -> Result<String> {
        let (folder, name) = self.entry.url.rsplit_once('/').unwrap_or_default();
        let url = format!("{folder}/_KEY_MATERIAL_FOR_{name}.json");
        if self.materials.is_none() {
            let Publisher {
                storage, runtime, ..
            } = self.publisher;
            let Some(size @ ..=MAX_MATERIAL) = runtime.block_on(storage.size(&url))? else {
                return Err(Error::input(
                    &self.entry.url,
                    format!("its key material, {url}, is missing or over 16 MiB"),
                ));
            };
            let json = runtime.block_on(storage.read(&url, 0..size))?;
            self.materials =
                Some(serde_json::from_slice(&json).map_err(|error| Error::input(&url, error))?);
        }
        let material = self
            .materials
            .as_ref()
            .and_then(|materials| materials.get(reference));
        material.cloned().ok_or_else(|| {
            Error::input(&url, format!("it has no key material named {reference:?}"))
        })
    }
}
