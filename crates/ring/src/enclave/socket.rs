//! A connection that the host holds, as an asynchronous stream. It is only ever used under TLS.

use std::io;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Error, Output, Ring};
use crate::abi::{LARGE_SLOT_SIZE, Operation, SMALL_SLOT_SIZE};

/// The most that is sent at once. As much again may be written meanwhile.
const SEND_SIZE: usize = 512 << 10;

/// A connection that the host holds. Dropping it closes it.
pub struct Socket {
    ring: &'static Ring,
    number: u64,
    /// Whether it may receive in large slots. A receive keeps its slot while the peer is silent.
    carries_rows: bool,
    received: io::Cursor<Vec<u8>>,
    receiving: Option<BoxFuture<'static, Result<Output, Error>>>,
    /// What is written and not yet handed to the host.
    written: Vec<u8>,
    sending: Option<BoxFuture<'static, Result<(), Error>>>,
}

impl Socket {
    /// Asks the host for a connection to the broker of `owner`.
    pub async fn connect(ring: &'static Ring, owner: &str) -> Result<Self, Error> {
        Self::open(ring, Operation::Connect, owner.as_bytes()).await
    }

    /// Asks the host for a connection to the worker at `address`.
    pub async fn connect_worker(ring: &'static Ring, address: &str) -> Result<Self, Error> {
        let mut socket = Self::open(ring, Operation::ConnectWorker, address.as_bytes()).await?;
        socket.carries_rows = true;
        Ok(socket)
    }

    /// Asks the host for the next connection from an analyst.
    pub async fn accept(ring: &'static Ring) -> Result<Self, Error> {
        Self::open(ring, Operation::Accept, &[]).await
    }

    async fn open(
        ring: &'static Ring,
        operation: fn(u64) -> Operation,
        input: &[u8],
    ) -> Result<Self, Error> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        // It exists before the request does, so that an abandoned request is closed too.
        let received = io::Cursor::default();
        let socket = Self {
            ring,
            number,
            carries_rows: false,
            received,
            receiving: None,
            written: Vec::new(),
            sending: None,
        };
        ring.call(operation(number), input, 0).await?;
        Ok(socket)
    }

    /// Waits for the send that is on its way, and then starts one of what has been written.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(sending) = &mut self.sending {
            let sent = ready!(sending.poll_unpin(context));
            self.sending = None;
            sent.map_err(io::Error::other)?;
        }
        if self.written.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let ring = self.ring;
        let operation = Operation::Send(self.number);
        // A peer that stops reading keeps its slot, so it gets a large one only if they are plentiful.
        self.sending = Some(match ring.call_ahead(operation, &self.written, 0) {
            Some(call) => {
                self.written.clear();
                async move { call.finish().await.map(drop) }.boxed()
            }
            None => {
                let length = self.written.len().min(SMALL_SLOT_SIZE);
                let bytes: Vec<_> = self.written.drain(..length).collect();
                async move { ring.call(operation, &bytes, 0).await.map(drop) }.boxed()
            }
        });
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.received.position() == self.received.get_ref().len() as u64 {
            let ring = self.ring;
            let last = std::mem::take(&mut self.received).into_inner().len();
            // If the last receive filled a small slot, more is probably waiting.
            let expects_much = self.carries_rows && last >= SMALL_SLOT_SIZE;
            let operation = Operation::Receive(self.number);
            let receiving = self.receiving.get_or_insert_with(|| {
                let large = || ring.call_ahead(operation, &[], LARGE_SLOT_SIZE);
                match expects_much.then(large).flatten() {
                    Some(call) => call.finish().boxed(),
                    None => ring.call(operation, &[], SMALL_SLOT_SIZE).boxed(),
                }
            });
            let output = ready!(receiving.poll_unpin(context));
            self.receiving = None;
            self.received = io::Cursor::new(output.map_err(io::Error::other)?.into_vec());
        }
        Pin::new(&mut self.received).poll_read(context, to)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.written.len() == SEND_SIZE {
            ready!(self.poll_send(context))?;
        }
        let length = bytes.len().min(SEND_SIZE - self.written.len());
        self.written.extend(&bytes[..length]);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sending.is_some() || !self.written.is_empty() {
            ready!(self.poll_send(context))?;
        }
        self.written.shrink_to_fit();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.ring.call_detached(Operation::Close(self.number));
    }
}
