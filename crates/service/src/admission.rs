//! Decides how many queries run at once. The rest wait their turn, in order, in a bounded queue.

use enclave_query_protocol::{Failure, Kind};
use tokio::sync::{Semaphore, SemaphorePermit};

/// What a running query should have of the budget, for each of its threads.
const MEMORY_PER_THREAD: usize = 64 << 20;

/// More at once would only slow each other down.
const MAX_RUNNING: usize = 8;

const MAX_WAITING: usize = 64;

pub(crate) struct Admission {
    running: Semaphore,
    waiting: Semaphore,
}

impl Admission {
    pub(crate) fn new(memory: usize, threads: usize) -> Self {
        let running = (memory / (threads * MEMORY_PER_THREAD)).clamp(1, MAX_RUNNING);
        Self {
            running: Semaphore::new(running),
            waiting: Semaphore::new(MAX_WAITING),
        }
    }

    pub(crate) async fn admit(&self) -> Result<SemaphorePermit<'_>, Failure> {
        let full = || {
            Failure::new(
                Kind::Memory,
                format_args!("{MAX_WAITING} queries are waiting already: try again later"),
            )
        };
        let _place = self.waiting.try_acquire().map_err(|_| full())?;
        self.running.acquire().await.map_err(|_| full())
    }
}
