//! A service's threads. Each query gets a *lane*: a pool with a thread for each core. The operating
//! system shares the cores among the lanes, so a step that never yields holds up only its own.
//! Connections and timers have the main thread to themselves.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use enclave_query_optimizer::Cancellation;
use enclave_query_protocol::PublicKey;
use enclave_query_ring::abi::Operation;
use enclave_query_ring::enclave::Ring;
use tokio::runtime::{Handle, Runtime};
use tokio::time::{sleep, timeout};

use super::threads;
use crate::Result;
use crate::host::task::Task;

/// As many as there may be running queries.
const MAX_LANES: usize = 8;

const HEARTBEAT: Duration = Duration::from_secs(2);

/// How long a step may go on after its query has ended, before the enclave gives up: if no other
/// query can run, if none is running, and in any case.
const PATIENCE_IF_STUCK: Duration = Duration::from_secs(5);
const PATIENCE_IF_IDLE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(600);

/// All the threads that an enclave has room for.
pub struct Lanes {
    ring: &'static Ring,
    control: Runtime,
    lanes: Vec<Handle>,
    has_heartbeat: bool,
    occupants: Mutex<Occupants>,
}

#[derive(Default)]
struct Occupants {
    next_id: u64,
    all: Vec<Occupant>,
}

/// A query that is running, or one that has ended and left a step running.
struct Occupant {
    id: u64,
    lane: usize,
    party: PublicKey,
    cancellation: Cancellation,
    is_paused: bool,
    ended: Option<Instant>,
}

/// One query's use of a lane. Dropping it cancels the query.
pub struct Lease {
    lanes: &'static Lanes,
    id: u64,
    lane: usize,
    cancellation: Cancellation,
}

impl Lanes {
    /// `most_threads` includes those of `first`. An older runner does not say how many there are.
    pub(super) fn open(
        ring: &'static Ring,
        first: &Runtime,
        most_threads: Option<usize>,
    ) -> Result<&'static Self> {
        let width = first.metrics().num_workers();
        let mut unused = most_threads.unwrap_or(0).saturating_sub(width);
        let mut lanes = vec![first.handle().clone()];
        while unused > 0 && lanes.len() < MAX_LANES {
            let threads = unused.min(width);
            lanes.push(
                Box::leak(Box::new(threads::pool(ring, threads)?))
                    .handle()
                    .clone(),
            );
            unused -= threads;
        }
        Ok(Box::leak(Box::new(Self {
            ring,
            control: threads::borrowed(ring)?,
            lanes,
            has_heartbeat: most_threads.is_some(),
            occupants: Mutex::default(),
        })))
    }

    /// Runs `service` on the calling thread, with all that it spawns. It gives up, with `None`, on
    /// a step that does not end.
    pub fn run<T>(&self, service: impl Future<Output = T>) -> Option<T> {
        self.control.block_on(async {
            tokio::select! {
                outcome = service => Some(outcome),
                () = self.watch() => None,
            }
        })
    }

    /// A lane for a query of `party`, which is an analyst or a coordinator.
    pub fn lease(&'static self, party: PublicKey) -> Lease {
        self.change(|occupants| {
            let id = occupants.next_id;
            let lane = self.best_lane(&occupants.all, Some(party));
            let cancellation = Cancellation::default();
            occupants.next_id += 1;
            occupants.all.push(Occupant {
                id,
                lane,
                party,
                cancellation: cancellation.clone(),
                is_paused: false,
                ended: None,
            });
            Lease {
                lanes: self,
                id,
                lane,
                cancellation,
            }
        })
    }

    /// A free lane, or else one that the party shares only with itself. The last free one is kept
    /// for a party that has none.
    fn best_lane(&self, occupants: &[Occupant], party: Option<PublicKey>) -> usize {
        let on = |lane| {
            occupants
                .iter()
                .filter(move |it| it.lane == lane && it.is_active())
        };
        let is_own = |occupant: &Occupant| Some(occupant.party) == party;
        let lanes = 0..self.lanes.len();
        let free = lanes
            .clone()
            .filter(|&lane| on(lane).next().is_none())
            .count();
        let must_share = free == 1 && occupants.iter().any(|it| is_own(it) && it.is_active());
        let cost = |&lane: &usize| {
            let count = on(lane).count();
            let others = || on(lane).filter(|it| !is_own(it));
            let is_stuck = |occupant: &Occupant| occupant.ended.is_some();
            let for_others = (
                others().any(is_stuck),
                others().count(),
                must_share && count == 0,
            );
            (for_others, on(lane).any(is_stuck), count)
        };
        lanes.min_by_key(cost).unwrap_or(0)
    }

    /// Tells the host that a query could run, for as long as one could. Returns once the enclave
    /// should be restarted.
    async fn watch(&self) {
        loop {
            let lane = self.change(|occupants| self.best_lane(&occupants.all, None));
            let is_responsive = timeout(HEARTBEAT, self.lanes[lane].spawn(async {}))
                .await
                .is_ok();
            if is_responsive && self.has_heartbeat {
                self.ring.call_detached(Operation::Heartbeat);
            }
            let is_overdue = self.change(|Occupants { all, .. }| {
                let patience = match all.iter().all(|it| it.ended.is_some()) {
                    _ if !is_responsive => PATIENCE_IF_STUCK,
                    true => PATIENCE_IF_IDLE,
                    false => PATIENCE,
                };
                all.iter()
                    .filter_map(|it| it.ended)
                    .any(|ended| ended.elapsed() > patience)
            });
            if is_overdue {
                return;
            }
            sleep(HEARTBEAT).await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Occupants) -> T) -> T {
        let mut occupants: MutexGuard<'_, Occupants> = self
            .occupants
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        occupants
            .all
            .retain(|it| it.ended.is_none() || it.cancellation.is_running());
        let outcome = change(&mut occupants);
        let is_spare = |lane| {
            !occupants
                .all
                .iter()
                .any(|it| it.lane == lane && it.ended.is_none())
        };
        let spare = self
            .lanes
            .iter()
            .enumerate()
            .filter(|(lane, _)| is_spare(*lane));
        let spare: usize = spare.map(|(_, lane)| lane.metrics().num_workers()).sum();
        // The main thread waits only for sockets, for which the host wakes the enclave anyway.
        self.ring.set_spare_threads(spare + 1);
        outcome
    }
}

impl Occupant {
    fn is_active(&self) -> bool {
        !self.is_paused || self.cancellation.is_running()
    }
}

impl Lease {
    /// Runs `work` on the lane, with all that it spawns. Dropping what it returns aborts it.
    pub fn spawn<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work = self.cancellation.clone().scope(work);
        Task::from(self.lanes.lanes[self.lane].spawn(work))
    }

    /// Says whether the query waits for its reader, and so leaves its lane free.
    pub fn set_paused(&self, is_paused: bool) {
        self.update(|occupant| occupant.is_paused = is_paused);
    }

    /// Cancels the query.
    pub(crate) fn end(&self) {
        self.cancellation.cancel();
        self.update(|occupant| _ = occupant.ended.get_or_insert_with(Instant::now));
    }

    fn update(&self, update: impl FnOnce(&mut Occupant)) {
        self.lanes.change(|occupants| {
            occupants
                .all
                .iter_mut()
                .find(|it| it.id == self.id)
                .map(update)
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end();
    }
}
