//! Runs blocking reads and writes of local files.
//!
//! Most are copies to or from the page cache, which end sooner than another thread could be woken.
//! So the ring's own thread does them, until one is slow. A pool then keeps many in flight, until
//! they are quick again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

const THREADS: usize = 16;

/// Longer than a copy of one slot takes.
const SLOW: Duration = Duration::from_micros(700);

/// Each slow job adds this to the score, and each quick one takes one off. One slow job may only
/// have been preempted.
const SLOW_SCORE: u32 = 4;
const POOL_SCORE: u32 = 3 * SLOW_SCORE;

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Disk {
    pool: Sender<Job>,
    score: Arc<AtomicU32>,
}

impl Disk {
    pub(crate) fn new() -> Result<Self> {
        let (pool, jobs) = channel();
        let jobs = Arc::new(Mutex::new(jobs));
        let score = Arc::new(AtomicU32::new(0));
        for _ in 0..THREADS {
            let jobs = jobs.clone();
            let score = score.clone();
            std::thread::Builder::new()
                .name("disk".to_owned())
                .spawn(move || work(&jobs, &score))?;
        }
        Ok(Self { pool, score })
    }

    pub(crate) fn run(&self, job: impl FnOnce() + Send + 'static) {
        if self.score.load(Relaxed) < POOL_SCORE {
            timed(job, &self.score);
        } else if let Err(unsent) = self.pool.send(Box::new(job)) {
            (unsent.0)();
        }
    }
}

fn work(jobs: &Mutex<Receiver<Job>>, score: &AtomicU32) {
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok(job) = next() {
        timed(job, score);
    }
}

fn timed(job: impl FnOnce(), score: &AtomicU32) {
    let start = Instant::now();
    job();
    let is_slow = start.elapsed() > SLOW;
    score.update(Relaxed, Relaxed, |old| {
        if is_slow {
            (old + SLOW_SCORE).min(2 * POOL_SCORE)
        } else {
            old.saturating_sub(1)
        }
    });
}
