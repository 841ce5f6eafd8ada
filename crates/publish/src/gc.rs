use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use chrono::{DateTime, Utc};
use enclave_query_dataset::Name;
use enclave_query_owner::Journal;

use crate::{Publisher, Result, parallel};

/// What [`Publisher::gc`] found.
#[derive(Debug, Default)]
pub struct Collected {
    /// The URLs that it removed, or would remove.
    pub removed: Vec<String>,
    /// How many unused files are still within the grace period.
    pub waiting: usize,
    /// Why it kept files that it cannot account for.
    pub notices: Vec<String>,
}

/// How long storage that has just failed gets to show that it still answers.
const PATIENCE: Duration = Duration::from_secs(2);

/// What an owner should know of a damaged record that is now at `kept`.
pub fn set_aside_notice(kept: &Path) -> String {
    format!(
        "the table's damaged record is now {}. Its history starts again, and `gc` will not remove \
         its files",
        kept.display()
    )
}

impl Publisher {
    /// Removes the files that this software wrote and that no version has used for `grace`. It
    /// knows them from the catalog and never lists storage, so it cannot touch anyone else's file.
    pub fn gc(&self, grace: Duration, dry_run: bool) -> Result<Collected> {
        let catalog = self.owner.catalog();
        // Claimed first: a writer that died after its commit is then certain to show in the tables.
        let mut journals = catalog.abandoned_journals()?;
        // In this order, a file that a commit retires meanwhile shows in at least one of the two.
        let (names, damaged) = catalog.intact()?;
        let mut kept = self.used(&names)?;
        let unused = |name| Ok((catalog.table(&name)?.unused().clone(), name));
        let unused = names.into_iter().map(unused).collect::<Result<Vec<_>>>()?;

        let now = Utc::now();
        let expired = |since: &DateTime<Utc>| (now - *since).to_std().is_ok_and(|age| age >= grace);

        let mut notices: Vec<_> = damaged
            .iter()
            .map(|cause| format!("{cause}. Its files are kept"))
            .collect();
        for record in catalog
            .records_set_aside()?
            .iter()
            .filter(|_| !journals.is_empty())
        {
            notices.push(format!(
                "the files of interrupted commands are kept until {} is removed",
                record.display()
            ));
        }
        // A writer may have died just after its commit to such a table.
        if !notices.is_empty() {
            journals.clear();
        }

        let mut collected = Collected::default();
        let mut remove = |locations: &[String], kept: &HashSet<String>| -> Result<()> {
            collected
                .removed
                .extend(self.remove(locations, kept, dry_run)?);
            Ok(())
        };
        let mut waiting = HashSet::new();
        for (location, since) in unused.iter().flat_map(|(files, _)| files) {
            if !expired(since) {
                waiting.insert(self.storage.identity(location)?);
            }
        }
        collected.waiting = waiting.len();
        kept.extend(waiting);
        for (files, name) in &unused {
            let old: Vec<_> = files
                .iter()
                .filter(|(_, since)| expired(since))
                .map(|(old, _)| old.clone())
                .collect();
            remove(&old, &kept)?;
            if !dry_run && !old.is_empty() {
                catalog.forget(name, &old)?;
            }
        }
        for journal in journals {
            let locations = match journal.locations() {
                Ok(locations) => locations,
                Err(cause) => {
                    notices.push(format!("{cause}. Its files are kept"));
                    continue;
                }
            };
            if !expired(&journal.last_written()?) {
                collected.waiting += locations.len();
                continue;
            }
            remove(&locations, &kept)?;
            if !dry_run {
                journal.close()?;
            }
        }
        Ok(Collected {
            notices,
            ..collected
        })
    }

    /// Whether the storage of a journal's files answers. One that is full does, and asking a dead
    /// one about each file would take minutes.
    pub(crate) fn is_reachable(&self, journal: &Journal) -> bool {
        let Some(location) = journal.locations().ok().and_then(|mut all| all.pop()) else {
            return true;
        };
        let ask = async { tokio::time::timeout(PATIENCE, self.storage.size(&location)).await };
        matches!(self.runtime.block_on(ask), Ok(Ok(_)))
    }

    /// Removes what a failed command wrote. It may have failed just after its commit, so the tables
    /// are asked.
    pub(crate) fn discard(&self, journal: Journal) -> Result<()> {
        let locations = journal.locations()?;
        if !locations.is_empty() {
            let (names, _) = self.owner.catalog().intact()?;
            self.remove(&locations, &self.used(&names)?, false)?;
        }
        Ok(journal.close()?)
    }

    /// Strikes the files that `table` has adopted from every table's unused ones, so that `gc`
    /// keeps them even if the record of `table` is damaged.
    pub(crate) fn disown(&self, table: &Name) -> Result<()> {
        let catalog = self.owner.catalog();
        let adopted = self.used(std::slice::from_ref(table))?;
        for name in catalog.intact()?.0 {
            let mut struck = Vec::new();
            for location in catalog.table(&name)?.unused().keys() {
                if adopted.contains(&self.storage.identity(location)?) {
                    struck.push(location.clone());
                }
            }
            catalog.forget(&name, &struck)?;
        }
        Ok(())
    }

    /// The identities of the current versions' files. A table may have adopted what another once
    /// published.
    fn used(&self, tables: &[Name]) -> Result<HashSet<String>> {
        let mut used = HashSet::new();
        for name in tables {
            for file in self.owner.catalog().table(name)?.files() {
                used.extend([
                    self.storage.identity(&file.location)?,
                    self.storage.identity(&file.block_list)?,
                ]);
            }
        }
        Ok(used)
    }

    /// Returns the URLs of those that were there.
    fn remove(
        &self,
        locations: &[String],
        kept: &HashSet<String>,
        dry_run: bool,
    ) -> Result<Vec<String>> {
        let removed = parallel::map(locations, parallel::transfers(), |location| {
            if kept.contains(&self.storage.identity(location)?)
                || self
                    .runtime
                    .block_on(self.storage.size(location))?
                    .is_none()
            {
                return Ok(None);
            }
            if !dry_run {
                self.runtime.block_on(self.storage.delete(location))?;
            }
            Ok(Some(self.storage.url_of(location)?))
        })?;
        Ok(removed.into_iter().flatten().collect())
    }
}
