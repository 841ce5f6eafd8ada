//! The enclave's own record of its requests, against which it checks all that the host says.
//!
//! It touches no shared memory, so it is safe code, and is tested and fuzzed on the host.

use std::task::{Poll, Waker};

use crate::abi::{self, Completion, LARGE_SLOTS, SLOTS};

/// A way in which the host broke the ring's rules. The ring is of no use after one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// The ring's address is malformed, misaligned, or not wholly outside the enclave.
    #[error("the ring is not in the host's own memory")]
    Address,
    /// The count of completions went backwards, or past the count of submissions.
    #[error("the count of completions is impossible")]
    Count,
    /// A completion names a slot that has no request in flight.
    #[error("a completion names no request in flight")]
    Slot,
    /// A completion has an unknown status.
    #[error("a completion has an unknown status")]
    Status,
    /// A completion is longer than its request allows.
    #[error("a completion is longer than was asked for")]
    Length,
    /// The stream that wakes the enclave failed.
    #[error("the ring's stream failed")]
    Stream,
}

/// The state of every slot.
#[derive(Debug)]
pub struct Ledger {
    slots: Vec<State>,
    /// The free small slots, and the free large ones. The last freed is the first reused, while it
    /// is still in cache.
    free: [Vec<u16>; 2],
    submitted: u64,
    completed: u64,
}

#[derive(Debug)]
enum State {
    /// Free, or being filled or emptied by the enclave.
    Ours,
    InFlight {
        limit: u32,
        waker: Option<Waker>,
    },
    /// In flight, but nobody waits for it.
    Abandoned,
    Complete(Completion),
}

/// What the caller must do about a completion.
#[derive(Debug)]
pub enum Settled {
    /// Wake the task that waits for it, if one does yet.
    Wake(Option<Waker>),
    /// Nobody waited, so [`Ledger::release`] this slot.
    Release(u16),
}

impl Default for Ledger {
    fn default() -> Self {
        let numbers = |slots: std::ops::Range<usize>| slots.rev().map(|slot| slot as u16).collect();
        let free = [numbers(LARGE_SLOTS..SLOTS), numbers(0..LARGE_SLOTS)];
        Self {
            slots: (0..SLOTS).map(|_| State::Ours).collect(),
            free,
            submitted: 0,
            completed: 0,
        }
    }
}

impl Ledger {
    /// Takes a free slot.
    pub fn reserve(&mut self, large: bool) -> Option<u16> {
        self.free[usize::from(large)].pop()
    }

    /// Records that `slot` is the host's, and may come back with `limit` bytes. Returns the
    /// submission's number.
    pub fn submit(&mut self, slot: u16, limit: u32) -> u64 {
        self.slots[usize::from(slot)] = State::InFlight { limit, waker: None };
        self.submitted += 1;
        self.submitted - 1
    }

    /// How many submissions there have been.
    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    /// Checks the host's count of completions, and returns the numbers of the new ones.
    pub fn new_completions(&self, count: u64) -> Result<std::ops::Range<u64>, Violation> {
        if (self.completed..=self.submitted).contains(&count) {
            Ok(self.completed..count)
        } else {
            Err(Violation::Count)
        }
    }

    /// Checks and records the next completion.
    pub fn complete(&mut self, completion: Completion) -> Result<Settled, Violation> {
        let state = self
            .slots
            .get_mut(usize::from(completion.slot))
            .ok_or(Violation::Slot)?;
        let settled = match state {
            State::Ours | State::Complete(_) => return Err(Violation::Slot),
            State::Abandoned => Settled::Release(completion.slot),
            State::InFlight { limit, waker } => {
                let limit = match completion.status {
                    abi::DONE => *limit,
                    abi::MISSING => 0,
                    abi::FAILED => abi::MAX_REASON,
                    _ => return Err(Violation::Status),
                };
                if completion.length > limit {
                    return Err(Violation::Length);
                }
                Settled::Wake(waker.take())
            }
        };
        *state = State::Complete(completion);
        self.completed += 1;
        Ok(settled)
    }

    /// Returns the checked completion of `slot`, or keeps `waker` until there is one.
    pub fn poll(&mut self, slot: u16, waker: &Waker) -> Poll<Completion> {
        match &mut self.slots[usize::from(slot)] {
            State::Complete(completion) => return Poll::Ready(*completion),
            State::InFlight { waker: kept, .. } => *kept = Some(waker.clone()),
            State::Ours | State::Abandoned => {}
        }
        Poll::Pending
    }

    /// Gives `slot` up. Returns whether it is free now, rather than when the host completes it.
    pub fn release(&mut self, slot: u16) -> bool {
        let state = &mut self.slots[usize::from(slot)];
        let is_free = !matches!(state, State::InFlight { .. });
        *state = if is_free {
            State::Ours
        } else {
            State::Abandoned
        };
        if is_free {
            self.free[usize::from(usize::from(slot) < LARGE_SLOTS)].push(slot);
        }
        is_free
    }

    /// Takes the waker of every request in flight.
    pub fn take_wakers(&mut self) -> impl Iterator<Item = Waker> {
        self.slots.iter_mut().filter_map(|state| match state {
            State::InFlight { waker, .. } => waker.take(),
            _ => None,
        })
    }
}
