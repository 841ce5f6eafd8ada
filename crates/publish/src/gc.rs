use std::collections::HashSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use enclave_query_owner::Journal;

use crate::{Publisher, Result, parallel};

/// What [`Publisher::gc`] found.
#[derive(Debug, Default)]
pub struct Collected {
    /// The URLs that it removed, or would remove.
    pub removed: Vec<String>,
    /// How many unused files are still within the grace period.
    pub waiting: usize,
}

impl Publisher {
    /// Removes the files that this software wrote and that no version has used for `grace`. It
    /// knows them from the catalog and never lists storage, so it cannot touch anyone else's file.
    pub fn gc(&self, grace: Duration, dry_run: bool) -> Result<Collected> {
        let catalog = self.owner.catalog();
        // Claimed first: a writer that died after its commit is then certain to show in the tables.
        let journals = catalog.abandoned_journals()?;
        // In this order, a file that a commit retires meanwhile shows in at least one of the two.
        let mut kept = self.used()?;
        let unused = |name| Ok((catalog.table(&name)?.unused().clone(), name));
        let unused = catalog
            .names()?
            .into_iter()
            .map(unused)
            .collect::<Result<Vec<_>>>()?;

        let now = Utc::now();
        let expired = |since: &DateTime<Utc>| (now - *since).to_std().is_ok_and(|age| age >= grace);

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
            let locations = journal.locations()?;
            if !expired(&journal.last_written()?) {
                collected.waiting += locations.len();
                continue;
            }
            remove(&locations, &kept)?;
            if !dry_run {
                journal.close()?;
            }
        }
        Ok(collected)
    }

    /// Removes what a failed command wrote. It may have failed just after its commit, so the tables
    /// are asked.
    pub(crate) fn discard(&self, journal: Journal) -> Result<()> {
        let locations = journal.locations()?;
        if !locations.is_empty() {
            self.remove(&locations, &self.used()?, false)?;
        }
        Ok(journal.close()?)
    }

    /// The identities of the current versions' files. A table may have adopted what another once
    /// published.
    fn used(&self) -> Result<HashSet<String>> {
        let mut used = HashSet::new();
        for name in self.owner.catalog().tables()? {
            for file in self.owner.catalog().table(&name)?.files() {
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
