use std::pin::Pin;
use std::task::{Context, Poll};

use enclave_query_optimizer::Cancellation;
use enclave_query_protocol::Kind;
use futures::FutureExt;
use tokio::runtime::Runtime;
use tokio::task::{JoinError, JoinHandle};

use crate::panic::Panic;
use crate::{Error, Result};

/// Work on the engine's threads. A panic in it is its error, and dropping it aborts it.
pub(crate) struct Task<T> {
    handle: JoinHandle<Result<T>>,
    /// Present if the task is a whole query, and not a part of one.
    cancellation: Option<Cancellation>,
}

impl<T: Send + 'static> Task<T> {
    /// A part of a query stays on that query's threads.
    pub(super) fn spawn(
        runtime: &Runtime,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        if let Some(query) = Cancellation::current() {
            return tokio::spawn(query.scope(work)).into();
        }
        let cancellation = Cancellation::default();
        Self {
            handle: runtime.spawn(cancellation.clone().scope(work)),
            cancellation: Some(cancellation),
        }
    }

    #[cfg(not(target_env = "sgx"))]
    pub(super) fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }
}

impl<T> From<JoinHandle<Result<T>>> for Task<T> {
    fn from(handle: JoinHandle<Result<T>>) -> Self {
        Self {
            handle,
            cancellation: None,
        }
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let ended_early = |error: JoinError| match error.try_into_panic() {
            Ok(payload) => Error::from_panic(Panic::of(&*payload)),
            Err(aborted) => Error::new(Kind::Cancelled, aborted),
        };
        self.handle
            .poll_unpin(context)
            .map(|joined| joined.map_err(ended_early).flatten())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.handle.abort();
        self.cancellation.iter().for_each(Cancellation::cancel);
    }
}
