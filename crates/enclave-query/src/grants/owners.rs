//! The deployment's owners, as their brokers answer for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use enclave_query_dataset::{Digest, FileKeys, Manifest};
use enclave_query_protocol::broker::{self, Purpose, Reply, Request, TableSummary, WantedTable};
use enclave_query_protocol::{Kind, Name, PublicKey};
use futures::future::{join_all, select_ok, try_join_all};

use super::{Grant, GrantedTable, TableName};
use crate::host::Host;
use crate::{Error, Result};

/// How many files' keys one request asks for.
const FILES_PER_RELEASE: usize = 4096;

pub(crate) struct Owners {
    host: &'static Host,
    /// The last manifest of each table, so that a broker need only say that it is unchanged.
    held: Mutex<HashMap<TableName, (Digest, Arc<Manifest>)>>,
}

/// A table, and the last manifest of it that this enclave was given.
pub(super) type Held = (TableName, Option<(Digest, Arc<Manifest>)>);

impl Owners {
    pub(crate) fn new(host: &'static Host) -> Self {
        Self {
            host,
            held: Mutex::default(),
        }
    }

    /// Asks the owner of each of `tables`. With no tables, it is enough that one owner knows who
    /// asks.
    pub(crate) async fn grant(
        &self,
        analyst: Option<PublicKey>,
        sql: &str,
        purpose: &Purpose,
        tables: &BTreeSet<TableName>,
    ) -> Result<Grant> {
        let ask = |owner| self.grant_of(owner, analyst, sql, purpose, tables);
        if tables.is_empty() {
            return any_of(join_all(self.host.owners().map(ask)).await)?
                .into_iter()
                .next()
                .ok_or_else(no_owner);
        }
        let owners: BTreeSet<_> = tables.iter().map(|name| &name.owner).collect();
        let grants = try_join_all(owners.into_iter().map(ask)).await?;
        let time = grants
            .iter()
            .map(|grant| grant.time)
            .max()
            .unwrap_or_default();
        Ok(Grant {
            time,
            tables: grants.into_iter().flat_map(|grant| grant.tables).collect(),
        })
    }

    async fn grant_of(
        &self,
        owner: &Name,
        analyst: Option<PublicKey>,
        sql: &str,
        purpose: &Purpose,
        all: &BTreeSet<TableName>,
    ) -> Result<Grant> {
        let held = self.held_of(owner, all);
        let request = Request::Grant {
            analyst,
            sql: sql.to_owned(),
            purpose: purpose.clone(),
            tables: wanted(&held),
        };
        match self.ask(owner, request).await? {
            Reply::Granted(grant) => self.receive(owner, held, grant),
            _ => Err(unexpected(owner)),
        }
    }

    /// Those of `all` that are this owner's.
    pub(super) fn held_of(&self, owner: &Name, all: &BTreeSet<TableName>) -> Vec<Held> {
        let names = all.iter().filter(|name| name.owner == *owner);
        names
            .map(|name| (name.clone(), self.held().get(name).cloned()))
            .collect()
    }

    pub(super) fn receive(
        &self,
        owner: &Name,
        held: Vec<Held>,
        grant: broker::Grant,
    ) -> Result<Grant> {
        if grant.tables.len() != held.len() {
            return Err(unexpected(owner));
        }
        let mut tables = BTreeMap::new();
        for ((name, held), granted) in held.into_iter().zip(grant.tables) {
            let manifest = granted.manifest.or(held
                .filter(|held| held.0 == granted.digest)
                .map(|held| held.1));
            let manifest = manifest
                .filter(|manifest| manifest.table == name.table)
                .ok_or_else(|| unexpected(owner))?;
            self.held()
                .insert(name.clone(), (granted.digest, manifest.clone()));
            let table = GrantedTable {
                name: name.clone(),
                manifest,
                is_partial: granted.partial,
                grant: grant.id,
            };
            tables.insert(name.clone(), Arc::new(table));
        }
        Ok(Grant {
            time: grant.time,
            tables,
        })
    }

    /// The keys of these files of the table's manifest.
    pub(crate) async fn release(
        &self,
        table: &GrantedTable,
        files: &[usize],
    ) -> Result<Vec<FileKeys>> {
        let TableName { owner, table: name } = &table.name;
        let mut keys = Vec::with_capacity(files.len());
        for files in files.chunks(FILES_PER_RELEASE) {
            match self
                .ask(
                    owner,
                    Request::Release {
                        grant: table.grant,
                        table: name.clone(),
                        files: files.to_vec(),
                    },
                )
                .await?
            {
                Reply::Released(released) if released.len() == files.len() => keys.extend(released),
                _ => return Err(unexpected(owner)),
            }
        }
        Ok(keys)
    }

    /// Succeeds as soon as one owner knows who asks.
    pub(crate) async fn require_known(&self, analyst: Option<PublicKey>) -> Result<()> {
        let ask = |owner| Box::pin(self.ask(owner, Request::Tables { analyst }));
        select_ok(self.host.owners().map(ask)).await.map(drop)
    }

    /// Each owner's list of the tables that it would grant, or its refusal. An owner that cannot be
    /// asked is an error, since the host could otherwise shorten the list.
    pub(crate) async fn listings(
        &self,
        analyst: Option<PublicKey>,
    ) -> Result<Vec<Result<Vec<TableSummary>>>> {
        try_join_all(self.host.owners().map(|owner| async move {
            match self.host.ask(owner, Request::Tables { analyst }).await? {
                Reply::Tables(tables) if tables.iter().all(|table| table.owner == *owner) => {
                    Ok(Ok(tables))
                }
                Reply::Failed(failure) => Ok(Err(failure.into())),
                _ => Err(unexpected(owner)),
            }
        }))
        .await
    }

    /// Asks a question whose answer is yes, or a refusal.
    pub(crate) async fn require(&self, owner: &Name, request: Request) -> Result<()> {
        match self.ask(owner, request).await? {
            Reply::Allowed => Ok(()),
            _ => Err(unexpected(owner)),
        }
    }

    pub(crate) async fn ask(&self, owner: &Name, request: Request) -> Result<Reply> {
        match self.host.ask(owner, request).await? {
            Reply::Failed(failure) => Err(failure.into()),
            reply => Ok(reply),
        }
    }

    fn held(&self) -> std::sync::MutexGuard<'_, HashMap<TableName, (Digest, Arc<Manifest>)>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The answers of the owners that gave one or, if none did, the first owner's error.
pub(crate) fn any_of<T>(answers: Vec<Result<T>>) -> Result<Vec<T>> {
    if answers.iter().any(Result::is_ok) {
        Ok(answers.into_iter().flatten().collect())
    } else {
        answers.into_iter().collect()
    }
}

pub(super) fn wanted(held: &[Held]) -> Vec<WantedTable> {
    let want = |(name, held): &Held| WantedTable {
        name: name.table.clone(),
        held: held.as_ref().map(|held| held.0),
    };
    held.iter().map(want).collect()
}

fn no_owner() -> Error {
    Error::new(Kind::Refused, "the deployment has no owner")
}

pub(crate) fn unexpected(owner: &Name) -> Error {
    Error::new(
        Kind::Internal,
        format_args!("the broker of owner {owner} gave an answer that does not fit the request"),
    )
}
