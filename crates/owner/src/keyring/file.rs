//! The keyring's stored form, and the rules that every change keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{KeyEntry, Wrapper, gcm};
use crate::disk::{self, Lock};
use crate::{Error, Result};

const FORMAT: u32 = 1;
const MAX_ID: usize = 256;
const MAX_SIZE: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KeyringFile {
    format: u32,
    pub(super) simulated: bool,
    pub(super) current: String,
    pub(super) retired: BTreeSet<String>,
    pub(super) keys: BTreeMap<String, KeyEntry>,
}

impl KeyringFile {
    pub(super) fn new(simulated: bool) -> Self {
        let mut file = Self {
            format: FORMAT,
            simulated,
            current: String::new(),
            retired: BTreeSet::new(),
            keys: BTreeMap::new(),
        };
        file.current = file.generate();
        file
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let json = Zeroizing::new(fs::read(path).map_err(Error::io(path))?);
        disk::check_format(path, &json, FORMAT)?;
        disk::parse(path, &json)
    }

    pub(super) fn write(&self, path: &Path, lock: &Lock) -> Result<()> {
        // A buffer that cannot grow leaves no outgrown copy unzeroed.
        let mut json = Zeroizing::new(vec![0; MAX_SIZE]);
        let mut room = &mut json[..];
        serde_json::to_writer_pretty(&mut room, self).map_err(|_| {
            Error::io(path)(std::io::Error::other(
                "a keyring holds at most 1 MiB, with UTF-8 paths",
            ))
        })?;
        let length = MAX_SIZE - room.len();
        lock.replace(path, &json[..length])
    }

    pub(super) fn get(&self, id: &str) -> Result<&KeyEntry> {
        self.keys
            .get(id)
            .ok_or_else(|| Error::UnknownKey(id.to_owned()))
    }

    pub(super) fn check_not_retired(&self, id: &str) -> Result<()> {
        if self.retired.contains(id) {
            Err(Error::key(id, "a rotation has retired it"))
        } else {
            Ok(())
        }
    }

    pub(super) fn insert(&mut self, id: &str, entry: KeyEntry) -> Result<()> {
        if id.is_empty()
            || id.len() > MAX_ID
            || id.starts_with('-')
            || id.contains(char::is_control)
        {
            return Err(Error::key(
                id,
                format!("an id is 1 to {MAX_ID} bytes of text, and does not start with -"),
            ));
        }
        entry.check(id)?;
        let same_bytes = |other: &KeyEntry| {
            entry
                .bytes()
                .zip(other.bytes())
                .is_some_and(|(a, b)| a.expose() == b.expose())
        };
        if let Some((other, _)) = self
            .keys
            .iter()
            .find(|(_, other)| same_bytes(other) && other.kind() != entry.kind())
        {
            let cause = format!(
                "it has the bytes of {other:?}. A direct key is released, so it is never a master key"
            );
            return Err(Error::key(id, cause));
        }
        if self.keys.get(id).is_some_and(|held| !same_bytes(held)) {
            return Err(Error::key(
                id,
                "the keyring has another key of this id, and never replaces one",
            ));
        }
        self.keys.insert(id.to_owned(), entry);
        Ok(())
    }

    pub(super) fn retire(&mut self, from: Option<&str>, to: Option<&str>) -> Result<String> {
        let from = from.unwrap_or(&self.current).to_owned();
        let leaving = self.get(&from)?;
        if matches!(leaving, KeyEntry::Direct(_)) {
            return Err(Error::key(
                &from,
                "a direct key encrypts files itself, so only publishing again replaces it",
            ));
        }
        match to {
            Some(to) => {
                // Proves that the new key wraps, before anything depends on it.
                Wrapper::new(to, self.get(to)?)?;
                self.retired.remove(to);
                self.current = to.to_owned();
            }
            None if from != self.current => {}
            None if leaving.bytes().is_some() => self.current = self.generate(),
            None => {
                return Err(Error::key(
                    &from,
                    "it is in Vault: import its successor, and name that with --to",
                ));
            }
        }
        if from != self.current {
            self.retired.insert(from);
        }
        Ok(self.current.clone())
    }

    fn generate(&mut self) -> String {
        let mut number = 1;
        while self.keys.contains_key(&format!("master-{number}")) {
            number += 1;
        }
        let id = format!("master-{number}");
        self.keys
            .insert(id.clone(), KeyEntry::Master(gcm::random_key(32)));
        id
    }
}
