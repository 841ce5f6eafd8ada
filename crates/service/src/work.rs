//! A worker's connection, from a coordinator or from another worker.

use enclave_query::internal::{Listener, Worker};
use enclave_query_ring::enclave::Socket;
use tokio::time::timeout;

use crate::connection::HANDSHAKE_LIMIT;
use crate::standing::{SharedStanding, Standing};

/// Serves the connection to its end. There is nobody to tell why it ended.
pub(crate) async fn serve(
    worker: Worker,
    listener: Listener,
    socket: Socket,
    standing: SharedStanding,
) {
    let Ok(Ok((stream, peer))) = timeout(HANDSHAKE_LIMIT, listener.secure(socket)).await else {
        return;
    };
    let _ = worker
        .serve(
            stream,
            peer,
            Box::new(move || standing.set(Standing::Known)),
        )
        .await;
}
