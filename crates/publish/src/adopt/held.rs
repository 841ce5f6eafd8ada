//! A file has one table, and counts once in it. Whoever controls the store can copy a file as well
//! as link it.

use std::collections::HashMap;
use std::sync::Arc;

use enclave_query_dataset::{DataFile, Digest, Envelope, Manifest, Name};
use enclave_query_storage::Entry;

use super::examine::Examined;
use super::url_of;
use crate::{Error, Publisher, Result};

impl Publisher {
    /// A second table of the same files would go around the first one's grants.
    pub(super) fn check_not_held(&self, table: &Name, entries: &[Entry]) -> Result<()> {
        let wanted = |entry| Ok((self.storage.identity(url_of(entry))?, entry));
        let wanted = entries
            .iter()
            .map(wanted)
            .collect::<Result<HashMap<_, _>>>()?;
        for manifest in self.other_tables(table)? {
            let other = &manifest.table;
            for file in &manifest.files {
                if let Some(entry) = wanted.get(&self.storage.identity(&file.location)?) {
                    return Err(Error::input(
                        &entry.url,
                        format!("the table {other} holds it, and a file has one table"),
                    ));
                }
            }
        }
        Ok(())
    }

    /// A copy could be padded, and its key material respelled. Its rows and its data key cannot
    /// change.
    pub(super) fn check_not_copied(&self, table: &Name, files: &[Examined]) -> Result<()> {
        let mut by_rows: HashMap<u64, Vec<&DataFile>> = HashMap::new();
        for new in files.iter().filter(|examined| examined.is_new) {
            by_rows.entry(new.file.rows).or_default().push(&new.file);
        }
        let mut marks = HashMap::new();
        for manifest in self.other_tables(table)? {
            let other = &manifest.table;
            for held in &manifest.files {
                // Unwrapping may ask a KMS, so only files with a match in their number of rows are
                // marked.
                let Some(unmarked) = by_rows.get_mut(&held.rows) else {
                    continue;
                };
                for new in unmarked.drain(..) {
                    marks.insert(self.mark(new)?, new);
                }
                if let Some(new) = marks.get(&self.mark(held)?) {
                    let cause = format!(
                        "it is a copy of a file of the table {other}, and a file has one table"
                    );
                    return Err(Error::input(&new.location, cause));
                }
            }
        }
        Ok(())
    }

    /// It fails on a damaged table, which may hold any file.
    fn other_tables(&self, table: &Name) -> Result<Vec<Arc<Manifest>>> {
        let catalog = self.owner.catalog();
        let mut others = Vec::new();
        for other in catalog.names()?.iter().filter(|other| *other != table) {
            others.extend(catalog.current(other)?.map(|(_, manifest)| manifest));
        }
        Ok(others)
    }

    /// A direct key is shared by many files, so only their bytes tell them apart.
    fn mark(&self, file: &DataFile) -> Result<Digest> {
        Ok(match &file.envelopes.footer {
            Envelope::Direct(_) => file.block_list_digest,
            wrapped => Digest::of(self.owner.keyring().data_key(wrapped)?.expose()),
        })
    }
}

pub(super) fn check_distinct(files: &[Examined]) -> Result<()> {
    let mut seen = HashMap::new();
    for Examined {
        file, footer_tag, ..
    } in files
    {
        if let Some(other) = seen.insert(footer_tag, &file.location) {
            let cause = format!(
                "it is a copy of {other}, so its rows would count twice. Remove one of them"
            );
            return Err(Error::input(&file.location, cause));
        }
    }
    Ok(())
}
