//! A worker's connection, from a coordinator or from another worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use enclave_query::internal::{Listener, Worker};
use enclave_query_ring::enclave::Socket;
use tokio::time::timeout;

use crate::connection::HANDSHAKE_LIMIT;

/// Serves the connection to its end. There is nobody to tell why it ended.
pub(crate) async fn serve(
    worker: Worker,
    listener: Listener,
    socket: Socket,
    is_known: Arc<AtomicBool>,
) {
    let Ok(Ok((stream, peer))) = timeout(HANDSHAKE_LIMIT, listener.secure(socket)).await else {
        return;
    };
    let _ = worker
        .serve(
            stream,
            peer,
            Box::new(move || is_known.store(true, Relaxed)),
        )
        .await;
}
