//! The memory that temporary tables take.

use std::sync::{Mutex, MutexGuard, PoisonError};

use enclave_query_protocol::PublicKey;

use crate::{Error, Result};

/// Each one's analyst and bytes. They cannot spill, so they get only part of the
/// memory.
#[derive(Default)]
pub(super) struct Stored(Mutex<Vec<(Option<PublicKey>, usize)>>);

impl Stored {
    fn tables(&self) -> MutexGuard<'_, Vec<(Option<PublicKey>, usize)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(
        &self,
        analyst: Option<PublicKey>,
        bytes: usize,
        memory: usize,
    ) -> Result<()> {
        let mut tables = self.tables();
        let all: usize = tables.iter().map(|(_, bytes)| bytes).sum();
        let own = tables.iter().filter(|(whose, _)| *whose == analyst);
        let own: usize = own.map(|(_, bytes)| bytes).sum();
        if own + bytes > memory / 4 || all + bytes > memory / 2 {
            return Err(Error::out_of_memory(
                "an analyst's temporary tables may take a quarter of the memory, and everyone's a \
                 half: drop one, or make a view",
            ));
        }
        tables.push((analyst, bytes));
        Ok(())
    }

    pub(super) fn remove(&self, analyst: Option<PublicKey>, bytes: usize) {
        let mut tables = self.tables();
        if let Some(index) = tables.iter().position(|it| *it == (analyst, bytes)) {
            tables.swap_remove(index);
        }
    }
}
