//! The runner's end of the ring.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::task::AtomicWaker;

use crate::abi::{self, Completion, Control, Operation, SLOTS, Submission, Word};

/// How often the host looks for submissions while the enclave is too busy to wake it.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// How long after the last submission the host goes on polling.
const POLL_PATIENCE: Duration = Duration::from_millis(100);

/// How long a completion may wait for a busy enclave to come by. Its threads may all be at work
/// that reads nothing.
const COLLECTION_PATIENCE: Duration = Duration::from_millis(20);

/// The ring's memory, and the two ways of waking. The memory is never unmapped, since an enclave
/// may still use it.
pub struct Ring {
    address: usize,
    /// Whether the enclave has asked the host to look.
    host_signal: (Mutex<bool>, Condvar),
    /// Whether the host has asked the enclave to look.
    enclave_signal: (Mutex<bool>, AtomicWaker),
    completed: Mutex<u64>,
}

/// The requests of a [`Ring`], in order. It blocks until there is one, and ends if the enclave
/// submits nonsense.
pub struct Requests {
    ring: Arc<Ring>,
    taken: u64,
    /// The count of completions at the last look, and when that was.
    looked: (u64, Instant),
}

/// One request, which owns its slot until it is completed.
pub struct Request {
    ring: Arc<Ring>,
    submission: Submission,
}

impl Ring {
    /// Maps a ring.
    pub fn new() -> io::Result<(Arc<Self>, Requests)> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a fresh anonymous mapping overlaps nothing.
        let address =
            unsafe { libc::mmap(std::ptr::null_mut(), abi::SIZE, protection, flags, -1, 0) };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let ring = Arc::new(Self {
            address: address as usize,
            host_signal: Default::default(),
            enclave_signal: Default::default(),
            completed: Mutex::new(0),
        });
        Ok((
            ring.clone(),
            Requests {
                ring,
                taken: 0,
                looked: (0, Instant::now()),
            },
        ))
    }

    /// Where the ring is.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Its queues and counters.
    pub fn control(&self) -> &Control {
        // SAFETY: the mapping starts with a page-aligned `Control`, and any bytes are valid atomic
        // words.
        unsafe { &*(self.address as *const Control) }
    }

    /// Call this when the enclave writes to the ring's stream.
    pub fn wake_host(&self) {
        *lock(&self.host_signal.0) = true;
        self.host_signal.1.notify_one();
    }

    /// Makes the enclave's read of the ring's stream return.
    pub fn wake_enclave(&self) {
        *lock(&self.enclave_signal.0) = true;
        self.enclave_signal.1.wake();
    }

    /// Call this when the enclave reads from the ring's stream.
    pub fn poll_enclave_woken(&self, context: &mut Context<'_>) -> Poll<()> {
        self.enclave_signal.1.register(context.waker());
        if std::mem::take(&mut *lock(&self.enclave_signal.0)) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Appends a completion to the queue.
    pub fn post(&self, completion: Completion) {
        let mut completed = lock(&self.completed);
        self.control().completions[*completed as usize % SLOTS].store(completion.encode(), Relaxed);
        *completed += 1;
        self.control().completed.0.store(*completed, SeqCst);
    }

    /// Wakes the enclave unless it has collected this many completions.
    fn remind_enclave(&self, completions: u64) {
        if self.control().collected.0.load(SeqCst) < completions {
            self.wake_enclave();
        }
    }

    fn sleep(&self, longest: Duration) {
        let (signalled, condition) = &self.host_signal;
        let woken = condition.wait_timeout_while(lock(signalled), longest, |signalled| !*signalled);
        *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

impl Iterator for Requests {
    type Item = Request;

    fn next(&mut self) -> Option<Request> {
        let control = self.ring.control();
        let is_empty = || control.submitted.0.load(SeqCst) == self.taken;
        let start = Instant::now();
        while is_empty() {
            if self.looked.1.elapsed() >= COLLECTION_PATIENCE {
                self.ring.remind_enclave(self.looked.0);
                self.looked = (control.completed.0.load(SeqCst), Instant::now());
            }
            if start.elapsed() < POLL_PATIENCE {
                self.ring.sleep(POLL_INTERVAL);
                continue;
            }
            control.host_asleep.0.store(1, SeqCst);
            self.ring.remind_enclave(control.completed.0.load(SeqCst));
            if is_empty() {
                self.ring.sleep(Duration::MAX);
            }
            control.host_asleep.0.store(0, SeqCst);
        }
        let words = control.submissions[self.taken as usize % SLOTS]
            .each_ref()
            .map(|word| word.load(Relaxed));
        self.taken += 1;
        control.taken.0.store(self.taken, SeqCst);
        Some(Request {
            ring: self.ring.clone(),
            submission: Submission::decode(words)?,
        })
    }
}

impl Request {
    /// The request as it was submitted.
    pub fn submission(&self) -> Submission {
        self.submission
    }

    /// What to do.
    pub fn operation(&self) -> Operation {
        self.submission.operation
    }

    /// The input. Writing the output overwrites it.
    pub fn input(&mut self) -> &[u8] {
        let length = self.submission.input as usize;
        &self.slot()[..length]
    }

    /// Room for the longest output that the enclave allows.
    pub fn output(&mut self) -> &mut [u8] {
        let length = self.submission.output as usize;
        &mut self.slot()[..length]
    }

    /// The whole slot.
    pub fn slot(&mut self) -> &mut [u8] {
        let bytes = abi::slot_bytes(self.submission.slot.into());
        // SAFETY: `decode` checked that the slot is in the mapping. The enclave leaves a slot alone
        // from its submission to its completion, and submits it once in that time, so this request
        // has it to itself.
        unsafe {
            std::slice::from_raw_parts_mut(
                (self.ring.address + bytes.start) as *mut u8,
                bytes.len(),
            )
        }
    }

    /// Hands the slot back, with `length` bytes of output.
    pub fn complete(self, status: u16, length: usize) {
        self.ring.post(Completion {
            slot: self.submission.slot,
            status,
            length: length as u32,
        });
        let Control {
            idle_threads,
            watching,
            host_asleep,
            ..
        } = self.ring.control();
        let is_set = |word: &Word| word.0.load(SeqCst) != 0;
        if !is_set(watching)
            && (self.operation().is_urgent() || is_set(idle_threads) || is_set(host_asleep))
        {
            self.ring.wake_enclave();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
