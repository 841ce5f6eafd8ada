//! Bounds how many connections there are.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

/// When all slots are taken, a newcomer gets the one that was taken longest ago. Turning it away
/// would let idle connections lock everyone out.
#[derive(Debug)]
pub(crate) struct ConnectionSlots {
    limit: usize,
    taken: Mutex<Taken>,
}

#[derive(Debug, Default)]
struct Taken {
    tickets: u64,
    /// Dropping a sender evicts its holder.
    holders: BTreeMap<u64, oneshot::Sender<()>>,
}

struct Slot<'a> {
    slots: &'a ConnectionSlots,
    ticket: u64,
}

impl ConnectionSlots {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            taken: Mutex::default(),
        }
    }

    /// Runs `work` in a slot. It gives nothing if the slot is lost first.
    pub(crate) async fn during<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        let (holder, evicted) = oneshot::channel();
        let _slot = {
            let mut taken = self.taken();
            taken.tickets += 1;
            let ticket = taken.tickets;
            taken.holders.insert(ticket, holder);
            if taken.holders.len() > self.limit {
                taken.holders.pop_first();
            }
            Slot {
                slots: self,
                ticket,
            }
        };
        tokio::select! {
            output = work => output,
            _ = evicted => None,
        }
    }

    fn taken(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.slots.taken().holders.remove(&self.ticket);
    }
}
