//! What each table is now. A table is one file, and replacing that file is the commit.

mod journal;
mod provenance;
mod table;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use enclave_query_dataset::{Digest, Manifest, Name};

pub use self::journal::{Journal, ParkedJournal};
pub use self::provenance::Provenance;
pub use self::table::{Adoption, Change, Input, MAX_MANIFEST, Operation, Table, Version};
use crate::disk::{self, Lock};
use crate::{Error, Result};

const EXTENSION: &str = "jsonl";
const SET_ASIDE: &str = "damaged";

/// The start of a table's file holds the checksum of the rest, so it tells each commit from every
/// other.
type Start = Vec<u8>;
const START_BYTES: u64 = 96;

type Current = Option<(Digest, Arc<Manifest>)>;

/// The owner's tables. Clones share their cache.
#[derive(Debug, Clone)]
pub struct Catalog {
    folder: PathBuf,
    cache: Arc<Mutex<HashMap<Name, (Start, Current)>>>,
}

impl Catalog {
    /// The catalog in `folder`, which the first commit makes.
    pub fn open(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            cache: Arc::default(),
        }
    }

    /// A table's current manifest and its digest, unless it was never made or has been dropped. It
    /// sees a commit at once, and costs one short read when there has been none.
    pub fn current(&self, table: &Name) -> Result<Option<(Digest, Arc<Manifest>)>> {
        let path = self.path(table);
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(Error::io(&path))?,
        };
        let mut start = Start::new();
        let read = (&file).take(START_BYTES).read_to_end(&mut start);
        read.map_err(Error::io(&path))?;
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, current)) = cache().get(table).filter(|(cached, _)| *cached == start) {
            return Ok(current.clone());
        }
        let mut bytes = start.clone();
        file.read_to_end(&mut bytes).map_err(Error::io(&path))?;
        let (digest, stored) = Table::decode(table, &path, &bytes)?;
        let current = stored.manifest.map(|manifest| (digest, manifest));
        cache().insert(table.clone(), (start, current.clone()));
        Ok(current)
    }

    /// The tables that have a current version, in order.
    pub fn tables(&self) -> Result<Vec<Name>> {
        let live = |name: Name| {
            self.current(&name)
                .map(|current| current.map(|_| name))
                .transpose()
        };
        self.names()?.into_iter().filter_map(live).collect()
    }

    /// Every name that a table has or had, in order, apart from those whose records are damaged.
    /// For each of those it gives the error.
    pub fn intact(&self) -> Result<(Vec<Name>, Vec<Error>)> {
        let mut names = Vec::new();
        let mut damaged = Vec::new();
        for name in self.names()? {
            match self.current(&name) {
                Err(error @ Error::Damaged { .. }) => damaged.push(error),
                other => names.push(other.map(|_| name)?),
            }
        }
        Ok((names, damaged))
    }

    /// Frees the name of a table whose record is damaged, and returns where that record is kept. It
    /// does nothing to any other table.
    pub fn set_aside(&self, table: &Name) -> Result<Option<PathBuf>> {
        let _lock = self.lock()?;
        let Err(Error::Damaged { path, .. }) = self.table(table) else {
            return Ok(None);
        };
        let time = chrono::Utc::now().format("%Y%m%dT%H%M%S%.fZ");
        let kept = self.folder.join(format!("{table}.{time}.{SET_ASIDE}"));
        fs::rename(&path, &kept).map_err(Error::io(&path))?;
        Ok(Some(kept))
    }

    /// The records that have been set aside, and that their owner has not removed.
    pub fn records_set_aside(&self) -> Result<Vec<PathBuf>> {
        disk::list(&self.folder, SET_ASIDE)
    }

    /// Every name that a table has or had, in order.
    pub fn names(&self) -> Result<Vec<Name>> {
        let paths = disk::list(&self.folder, EXTENSION)?;
        Ok(paths
            .iter()
            .filter_map(|path| path.file_stem()?.to_str()?.parse().ok())
            .collect())
    }

    /// All that the catalog knows of a name. For one that was never used, that is an empty record.
    pub fn table(&self, table: &Name) -> Result<Table> {
        let path = self.path(table);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Table::default()),
            other => Ok(Table::decode(table, &path, &other.map_err(Error::io(&path))?)?.1),
        }
    }

    /// A table's versions, oldest first, those before a drop included.
    pub fn history(&self, table: &Name) -> Result<Vec<Version>> {
        let history = self.table(table)?.ledger.history;
        if history.is_empty() {
            Err(Error::UnknownTable(table.clone()))
        } else {
            Ok(history)
        }
    }

    /// Commits the change that `decide` returns, if any, as the table's next version. No table
    /// changes between the state that `decide` sees and the commit.
    pub fn commit<E: From<Error>>(
        &self,
        table: &Name,
        decide: impl FnOnce(&Table) -> Result<Option<Change>, E>,
    ) -> Result<Option<Version>, E> {
        self.edit(table, |stored| {
            Ok(decide(stored)?.map(|change| stored.apply(table, Some(change))))
        })
    }

    /// Commits an enclave's result with its provenance, unless `may_commit` fails, and returns the
    /// version's number.
    pub fn deliver(
        &self,
        table: &Name,
        change: Change,
        provenance: Provenance,
        may_commit: impl FnOnce() -> Result<()>,
    ) -> Result<u64> {
        let version = self.edit::<_, Error>(table, |stored| {
            may_commit()?;
            stored.apply(table, Some(change));
            Ok(stored.ledger.history.last_mut().map(|last| {
                last.provenance = Some(provenance);
                last.version
            }))
        });
        version?.ok_or_else(|| Error::UnknownTable(table.clone()))
    }

    /// Ends a table. Its history stays, and its files are left for `gc`.
    pub fn drop_table(&self, table: &Name) -> Result<()> {
        let dropped = self.edit::<_, Error>(table, |stored| {
            Ok(stored.manifest.is_some().then(|| stored.apply(table, None)))
        });
        dropped?
            .map(drop)
            .ok_or_else(|| Error::UnknownTable(table.clone()))
    }

    /// Strikes `locations` from the table's [unused files](Table::unused).
    pub fn forget(&self, table: &Name, locations: &[String]) -> Result<()> {
        let strike = |stored: &mut Table| {
            let struck = locations
                .iter()
                .filter(|location| stored.ledger.unused.remove(*location).is_some())
                .count();
            Ok((struck > 0).then_some(()))
        };
        self.edit(table, strike).map(drop)
    }

    /// Starts the record of files that are about to be written.
    pub fn journal(&self) -> Result<Journal> {
        let _lock = self.lock()?;
        Journal::create(&self.folder.join("journals"))
    }

    /// The journals whose writers have failed or died.
    pub fn abandoned_journals(&self) -> Result<Vec<Journal>> {
        // Without the lock, a journal could be seen between its creation and its writer's claim on
        // it.
        let _lock = self.lock()?;
        Journal::abandoned(&self.folder.join("journals"))
    }

    /// Stores the table if `edit` returns something.
    fn edit<T, E: From<Error>>(
        &self,
        table: &Name,
        edit: impl FnOnce(&mut Table) -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        let lock = self.lock()?;
        let mut stored = self.table(table)?;
        let outcome = edit(&mut stored)?;
        if outcome.is_some() {
            let path = self.path(table);
            lock.replace(&path, &stored.encode(table, &path)?)?;
        }
        Ok(outcome)
    }

    fn lock(&self) -> Result<Lock> {
        disk::create_folder(&self.folder)?;
        Lock::take(&self.folder.join("commit"))
    }

    fn path(&self, table: &Name) -> PathBuf {
        self.folder.join(format!("{table}.{EXTENSION}"))
    }
}
