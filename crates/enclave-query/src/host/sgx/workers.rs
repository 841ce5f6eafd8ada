//! The workers that the host offers. Their addresses are only the host's word: the brokers judge
//! what answers there.

use std::io;
use std::time::Duration;

use enclave_query_protocol::PublicKey;
use enclave_query_ring::enclave::Socket;
use tokio_rustls::{TlsConnector, client, server};

use super::Host;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

pub(crate) type WorkerStream = client::TlsStream<Socket>;

/// A connection whose peer has proved which key it holds.
pub(crate) type AcceptedStream = server::TlsStream<Socket>;

impl Host {
    pub(crate) fn workers(&self) -> &[String] {
        &self.workers
    }

    /// This enclave's TLS key.
    pub(crate) fn key(&self) -> Option<PublicKey> {
        self.identity.key()
    }

    /// Connects to the holder of `key`, or else to whoever answers.
    pub(crate) async fn connect_worker(
        &self,
        address: &str,
        key: Option<PublicKey>,
    ) -> io::Result<WorkerStream> {
        let connect = async {
            let socket = Socket::connect_worker(self.ring, address)
                .await
                .map_err(io::Error::other)?;
            let connector = TlsConnector::from(self.identity.worker_client_config(key));
            connector
                .connect(enclave_query_attest::server_name(), socket)
                .await
        };
        tokio::time::timeout(HANDSHAKE_LIMIT, connect).await?
    }
}
