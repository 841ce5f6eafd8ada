//! Where analysts connect to the service enclave.

use std::io;

use enclave_query_protocol::PublicKey;
use enclave_query_ring::enclave::{self as ring, Ring, Socket};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::Host;

/// Accepts analysts with the same attested key that the brokers see.
#[derive(Clone)]
pub struct Listener {
    ring: &'static Ring,
    acceptor: TlsAcceptor,
}

impl Listener {
    pub(crate) fn for_analysts(host: &Host) -> Self {
        Self {
            ring: host.ring,
            acceptor: host.identity.service_config().into(),
        }
    }

    /// A worker accepts other enclaves, and no analysts.
    pub(crate) fn for_enclaves(host: &Host) -> Self {
        Self {
            ring: host.ring,
            acceptor: host.identity.worker_server_config().into(),
        }
    }

    /// The next connection. [`ring::Error::Missing`] means that the host will give no more.
    pub async fn accept(&self) -> Result<Socket, ring::Error> {
        Socket::accept(self.ring).await
    }

    /// Runs the handshake, and returns the key that the peer proved to hold.
    pub async fn secure(&self, socket: Socket) -> io::Result<(TlsStream<Socket>, PublicKey)> {
        let stream = self.acceptor.accept(socket).await?;
        let analyst = enclave_query_attest::peer_key(stream.get_ref().1)
            .ok_or(io::ErrorKind::PermissionDenied)?;
        Ok((stream, analyst))
    }
}
