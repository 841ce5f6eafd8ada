//! Decides whose query runs now. An analyst waits first for a turn of their own share, and then for
//! one of the service's, so nobody's queue stands in front of another's.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use enclave_query_protocol::{Failure, Kind, PublicKey};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// What a running query should have of the budget, for each of its threads.
const MEMORY_PER_THREAD: usize = 64 << 20;

/// More at once would only slow each other down.
const MAX_RUNNING: usize = 8;

/// Connections of analysts whom an owner knows.
pub(crate) const MAX_CONNECTIONS: usize = 320;

/// One analyst's connections, waiting queries, and queries that wait for their readers.
const MAX_OWN_CONNECTIONS: usize = 256;
const MAX_OWN_WAITING: usize = 128;
const MAX_OWN_PAUSED: usize = 16;

pub(crate) struct Admission {
    running: Arc<Semaphore>,
    /// How many of those turns one analyst may have.
    share: usize,
    connections: Arc<Semaphore>,
    analysts: Mutex<HashMap<PublicKey, Weak<Share>>>,
}

/// What one analyst's connections have together.
struct Share {
    connections: Arc<Semaphore>,
    waiting: Semaphore,
    running: Semaphore,
    paused: Semaphore,
}

/// A connection's leave to ask for turns.
pub(crate) struct Admitted {
    share: Arc<Share>,
    running: Arc<Semaphore>,
    _connection: [OwnedSemaphorePermit; 2],
}

/// A query's leave to run.
pub(crate) struct Turn<'a> {
    _permits: [SemaphorePermit<'a>; 2],
}

impl Admission {
    pub(crate) fn new(memory: usize, threads: usize) -> Self {
        let running = (memory / (threads * MEMORY_PER_THREAD)).clamp(1, MAX_RUNNING);
        Self {
            running: Semaphore::new(running).into(),
            share: (running * 3 / 4).max(1),
            connections: Semaphore::new(MAX_CONNECTIONS).into(),
            analysts: Mutex::default(),
        }
    }

    /// Takes an analyst whom an owner knows.
    pub(crate) fn admit(&self, analyst: PublicKey) -> Result<Admitted, Failure> {
        let mut analysts = self.analysts.lock().unwrap_or_else(PoisonError::into_inner);
        analysts.retain(|_, share| share.strong_count() > 0);
        let share = analysts
            .get(&analyst)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                Arc::new(Share {
                    connections: Semaphore::new(MAX_OWN_CONNECTIONS).into(),
                    waiting: Semaphore::new(MAX_OWN_WAITING),
                    running: Semaphore::new(self.share),
                    paused: Semaphore::new(MAX_OWN_PAUSED),
                })
            });
        analysts.insert(analyst, Arc::downgrade(&share));
        let own = share.connections.clone().try_acquire_owned();
        let own =
            own.map_err(|_| overloaded(&format!("you have {MAX_OWN_CONNECTIONS} connections")))?;
        let any = self.connections.clone().try_acquire_owned();
        let any = any.map_err(|_| overloaded("the service has no room for another connection"))?;
        Ok(Admitted {
            share,
            running: self.running.clone(),
            _connection: [own, any],
        })
    }
}

impl Admitted {
    /// Waits for a new query's turn, unless too many of the analyst's wait already.
    pub(crate) async fn turn(&self) -> Result<Turn<'_>, Failure> {
        let full = |_| overloaded(&format!("{MAX_OWN_WAITING} of your queries are waiting"));
        let _waiting = self.share.waiting.try_acquire().map_err(full)?;
        Ok(self.resume().await)
    }

    /// Leave to keep a query without a turn, while its reader is slow.
    pub(crate) fn pause(&self) -> Option<SemaphorePermit<'_>> {
        self.share.paused.try_acquire().ok()
    }

    /// Waits for the turn of a query that has begun.
    pub(crate) async fn resume(&self) -> Turn<'_> {
        const OPEN: &str = "nothing closes the semaphore";
        let own = self.share.running.acquire().await.expect(OPEN);
        let any = self.running.acquire().await.expect(OPEN);
        Turn {
            _permits: [own, any],
        }
    }
}

pub(crate) fn overloaded(cause: &str) -> Failure {
    Failure::new(Kind::Overloaded, format_args!("{cause}: try again later"))
}
