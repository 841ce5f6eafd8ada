//! Starts threads that tell the ring when they are idle.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use enclave_query_protocol::Kind;
use enclave_query_ring::enclave::Ring;
use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

/// How long an idle worker looks for work before it leaves the enclave: about what leaving and
/// coming back costs.
const SPIN_CYCLES: u64 = 150_000;

/// The threads of all runtimes.
static ALL: AtomicUsize = AtomicUsize::new(0);

/// A runtime with so many threads of its own.
pub(super) fn pool(ring: &'static Ring, threads: usize) -> Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(threads)
        .on_thread_start(|| enclave_query_runtime::spin_before_sleeping(SPIN_CYCLES));
    build(ring, builder, threads)
}

/// A runtime on the thread that calls its `block_on`.
pub(super) fn borrowed(ring: &'static Ring) -> Result<Runtime> {
    build(ring, Builder::new_current_thread(), 1)
}

fn build(ring: &'static Ring, mut builder: Builder, threads: usize) -> Result<Runtime> {
    ALL.fetch_add(threads, Relaxed);
    builder
        .on_thread_park(|| ring.thread_idle(ALL.load(Relaxed)))
        .on_thread_unpark(|| ring.thread_busy())
        .enable_time()
        .build()
        .map_err(|error| Error::new(Kind::Internal, error))
}
