use std::pin::Pin;
use std::task::{Context, Poll};

use enclave_query_protocol::Kind;
use futures::FutureExt;
use tokio::runtime::Runtime;
use tokio::task::{JoinError, JoinHandle};

use crate::panic::Panic;
use crate::{Error, Result};

/// Work on the engine's threads. A panic in it is its error, and dropping it aborts it.
pub(crate) struct Task<T>(JoinHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub(super) fn spawn(
        runtime: &Runtime,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        Self(runtime.spawn(work))
    }

    #[cfg(not(target_env = "sgx"))]
    pub(super) fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl<T> From<JoinHandle<Result<T>>> for Task<T> {
    fn from(handle: JoinHandle<Result<T>>) -> Self {
        Self(handle)
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let ended_early = |error: JoinError| match error.try_into_panic() {
            Ok(payload) => Error::from_panic(Panic::of(&*payload)),
            Err(aborted) => Error::new(Kind::Cancelled, aborted),
        };
        self.0
            .poll_unpin(context)
            .map(|joined| joined.map_err(ended_early).flatten())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
