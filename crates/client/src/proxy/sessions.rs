//! The enclave sessions behind one tool's connection.
//!
//! A session runs one request at a time, and a tool may ask again while a result is open. That
//! request gets a further session, which first repeats the statements that made the connection's
//! views and settings. So does the session that replaces one that ended, as when the service
//! restarts. A temporary table might come out differently, so a connection that has made one gets
//! an error instead.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::statement::Statement;
use super::status;
use crate::{Description, Identity, Profile, Result, Session, TableSummary};

/// The most requests that a connection may have open.
const MAX_OPEN: usize = 16;
/// The most changes that a connection may make to its views and settings.
const MAX_CHANGES: usize = 10_000;

pub(super) struct Sessions {
    profile: Profile,
    identity: Identity,
    open: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The statements that have changed its views and settings, in order.
    changes: Vec<Statement>,
    /// A session that has run all of them, and is free.
    idle: Option<Session>,
    /// Whether any of them made a temporary table.
    has_stored_rows: bool,
}

/// A session in use. Dropping it gives the session back, unless it has missed a change.
struct Lease {
    sessions: Arc<Sessions>,
    session: Option<Session>,
    changes: usize,
    _open: OwnedSemaphorePermit,
}

impl Sessions {
    pub(super) fn new(profile: Profile, identity: Identity) -> Self {
        Self {
            profile,
            identity,
            open: Arc::new(Semaphore::new(MAX_OPEN)),
            state: Mutex::default(),
        }
    }

    pub(super) async fn query(
        self: &Arc<Self>,
        statement: Statement,
    ) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch, Status>>), Status> {
        let mut lease = self.lease().await?;
        let mut rows = lease
            .session()
            .start(&statement.sql, statement.parameters.clone())
            .await
            .map_err(status)?;
        let schema = rows.schema();
        if schema.fields().is_empty() {
            while rows.try_next().await.map_err(status)?.is_some() {}
            if rows.trailer().and_then(|trailer| trailer.changed_session) != Some(false) {
                self.state().has_stored_rows |= rows.trailer().is_some_and(|it| it.stored_rows);
                lease.record(statement)?;
            }
            return Ok((schema, stream::empty().boxed()));
        }
        // The stream holds the lease until its last row, or until it is dropped.
        let batches = stream::unfold((rows, lease), |(mut rows, lease)| async move {
            Some((rows.next().await?.map_err(status), (rows, lease)))
        });
        Ok((schema, batches.boxed()))
    }

    pub(super) async fn describe(self: &Arc<Self>, sql: &str) -> Result<Description, Status> {
        self.lease()
            .await?
            .session()
            .describe(sql)
            .await
            .map_err(status)
    }

    pub(super) async fn tables(self: &Arc<Self>) -> Result<Vec<TableSummary>, Status> {
        self.lease().await?.session().tables().await.map_err(status)
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.state().changes.is_empty()
    }

    async fn lease(self: &Arc<Self>) -> Result<Lease, Status> {
        let open = self.open.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "a connection may have {MAX_OPEN} results open: read or close one"
            ))
        })?;
        let (idle, changes) = {
            let mut state = self.state();
            (
                state.idle.take().filter(Session::is_open),
                state.changes.len(),
            )
        };
        let session = match idle {
            Some(session) => session,
            None if self.state().has_stored_rows => {
                return Err(Status::failed_precondition(
                    "the session that has this connection's temporary tables is busy or has ended: \
                     read the open result to its end, or connect again",
                ));
            }
            None => self.connect(changes).await.map_err(status)?,
        };
        Ok(Lease {
            sessions: self.clone(),
            session: Some(session),
            changes,
            _open: open,
        })
    }

    async fn connect(&self, changes: usize) -> Result<Session> {
        let mut session = Session::connect(&self.profile, &self.identity).await?;
        let changes = self.state().changes[..changes].to_vec();
        for Statement {
            sql, parameters, ..
        } in changes
        {
            session
                .start(&sql, parameters)
                .await?
                .try_collect::<Vec<_>>()
                .await?;
        }
        Ok(session)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lease {
    fn session(&mut self) -> &mut Session {
        self.session
            .as_mut()
            .expect("a lease has its session until it ends")
    }

    fn record(mut self, change: Statement) -> Result<(), Status> {
        let mut state = self.sessions.state();
        if state.changes.len() == MAX_CHANGES {
            self.session = None;
            let limit = format!(
                "a connection may change its views and settings {MAX_CHANGES} times: connect again"
            );
            return Err(Status::resource_exhausted(limit));
        }
        state.changes.push(change);
        state.idle = None;
        self.changes += 1;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.sessions.state();
        if self.changes == state.changes.len() {
            state.idle = self.session.take();
        }
    }
}
