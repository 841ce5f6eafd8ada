use std::error::Error;
use std::time::{Duration, Instant};

use object_store::client::{HttpError, HttpErrorKind};
use object_store::{BackoffConfig, RetryConfig};

/// With the client's own limit of 30 seconds on a request, a dead store is an error within a
/// minute.
pub(crate) const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(2),
        base: 3.0,
    },
    max_retries: 10,
    retry_timeout: Duration::from_secs(20),
};

/// Repeats a request whose answer broke off. The client resumes a file's body, but not a listing's
/// or an error's.
pub(crate) async fn cut_bodies<T, F: Future<Output = object_store::Result<T>>>(
    request: impl Fn() -> F,
) -> object_store::Result<T> {
    let start = Instant::now();
    for _ in 0..RETRY.max_retries {
        match request().await {
            Err(error) if broke_off(&error) && start.elapsed() < RETRY.retry_timeout => {}
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY.backoff.init_backoff).await;
    }
    request().await
}

fn broke_off(error: &object_store::Error) -> bool {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let mut kinds = causes.filter_map(|cause| cause.downcast_ref().map(HttpError::kind));
    kinds.any(|kind| !matches!(kind, HttpErrorKind::Connect | HttpErrorKind::Timeout))
}
