use enclave_query_ring::enclave::Ring;

/// Blocks the calling thread on a future that needs only the ring.
pub(super) fn block_on<F: Future>(ring: &Ring, future: F) -> F::Output {
    struct Unpark(std::thread::Thread);
    impl std::task::Wake for Unpark {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = std::sync::Arc::new(Unpark(std::thread::current())).into();
    // A task that has used up its turn would otherwise wait for a scheduler that this thread keeps
    // from running.
    let mut future = std::pin::pin!(tokio::task::unconstrained(future));
    loop {
        if let std::task::Poll::Ready(output) = future
            .as_mut()
            .poll(&mut std::task::Context::from_waker(&waker))
        {
            return output;
        }
        ring.thread_idle(usize::MAX);
        std::thread::park();
        ring.thread_busy();
    }
}
