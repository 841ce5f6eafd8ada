//! The files in which the enclave keeps, encrypted, what does not fit its memory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

/// The spill files, by the numbers that the enclave gave them. They have no names, so not even a
/// crash leaves one.
pub(crate) struct SpillFiles {
    directory: PathBuf,
    files: HashMap<u64, Arc<File>>,
}

impl SpillFiles {
    pub(crate) fn new(directory: PathBuf) -> Self {
        // A query may have thousands open. If the limit stays low, that query's error says so.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        Self {
            directory,
            files: HashMap::new(),
        }
    }

    /// Returns the file, which the first call creates.
    pub(crate) fn get(&mut self, number: u64) -> Result<Arc<File>> {
        Ok(match self.files.entry(number) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let file = tempfile::tempfile_in(&self.directory).with_context(|| {
                    format!("cannot create a spill file in {}", self.directory.display())
                })?;
                entry.insert(Arc::new(file)).clone()
            }
        })
    }

    pub(crate) fn remove(&mut self, number: u64) {
        self.files.remove(&number);
    }
}
