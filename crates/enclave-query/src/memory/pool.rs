//! One budget for operators, results and the cache.
//!
//! When memory is short, the cache gives way first. Then operators that can spill are told to, and
//! last the query fails. DataFusion does not count everything, so the allocator's own figure is
//! heeded too.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

use super::Cache;
use crate::process::heap;

/// The bytes that an engine may account for. The rest of the heap is for what nothing counts:
/// batches on their way between operators, the row groups being decoded, plans, connections and
/// fragmentation.
pub(crate) fn budget(limit: Option<usize>) -> usize {
    limit.unwrap_or(usize::MAX).min(heap::size() / 10 * 6)
}

#[derive(Debug)]
pub(crate) struct Pool {
    budget: usize,
    /// The most that one partition of an operator may hold before it spills.
    share: usize,
    reserved: AtomicUsize,
    cache: Arc<Cache>,
}

impl Pool {
    pub(crate) fn new(budget: usize, share: usize, cache: Arc<Cache>) -> Self {
        Self {
            budget,
            share,
            reserved: AtomicUsize::new(0),
            cache,
        }
    }

    /// Whether the heap really has `bytes` to spare, once the cache has made way.
    fn make_room(&self, bytes: usize, reserved: usize) -> bool {
        self.cache.shrink_to(self.budget.saturating_sub(reserved));
        let excess = || {
            heap::used()
                .saturating_add(bytes)
                .saturating_sub(heap::size() / 8 * 7)
        };
        if excess() > 0 {
            self.cache
                .shrink_to(self.cache.size().saturating_sub(excess()));
        }
        excess() == 0
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "enclave"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.reserved.fetch_add(bytes, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    /// An operator that can spill is refused early, so that it cannot starve those that cannot, or
    /// that need memory in order to. One that holds little is exempt: a sort makes such requests
    /// while it spills, and fails if one is refused.
    ///
    /// Only the heap itself can refuse the last merge of a sort. The merges below it take all the
    /// budget that is free, and have counted the buffers of its batches already. It has sent rows
    /// by then, so it would get no second try.
    fn try_grow(
        &self,
        reservation: &MemoryReservation,
        bytes: usize,
    ) -> datafusion::error::Result<()> {
        let could_spill = reservation.consumer().can_spill() && reservation.size() > self.share / 2;
        let limit = match could_spill {
            true if reservation.size().saturating_add(bytes) > self.share => 0,
            true => self.budget / 3 * 2,
            false
                if reservation
                    .consumer()
                    .name()
                    .starts_with("SortPreservingMergeExec") =>
            {
                usize::MAX
            }
            false => self.budget,
        };
        let grown = self.reserved.try_update(Relaxed, Relaxed, |reserved| {
            reserved.checked_add(bytes).filter(|&sum| sum <= limit)
        });
        match grown {
            Ok(before) if self.make_room(bytes, before + bytes) => return Ok(()),
            Ok(_) => self.shrink(reservation, bytes),
            Err(_) => {}
        }
        // How much is taken would tell of other analysts' queries.
        Err(DataFusionError::ResourcesExhausted(format!(
            "{} needs {bytes} more bytes, and too many of the {} that queries may use are taken",
            reservation.consumer().name(),
            self.budget
        )))
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.budget)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a pool of {} bytes", self.budget)
    }
}
