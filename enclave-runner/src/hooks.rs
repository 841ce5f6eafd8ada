use std::ops::Range;

use enclave_query_ring::host::{Request, Ring};

/// What the runner tells the enclave. The defaults tell the truth; tests override them to watch the
/// ring, or to lie.
pub trait Hooks: Send + Sync {
    /// The address to give for the ring, to an enclave that occupies `enclave`.
    fn ring_address(&self, ring: &std::sync::Arc<Ring>, _enclave: Range<usize>) -> usize {
        ring.address()
    }

    /// Sees each request before it is served.
    fn receive(&self, _request: &mut Request) {}

    /// Completes a request that has been served, with `length` bytes in its slot.
    fn complete(&self, request: Request, status: u16, length: usize) {
        request.complete(status, length);
    }

    /// Hears that one thread has ended the enclave, by an exit or an abort. Others may still be
    /// running in it.
    fn stopped(&self) {}
}

pub(crate) struct Honest;

impl Hooks for Honest {}
