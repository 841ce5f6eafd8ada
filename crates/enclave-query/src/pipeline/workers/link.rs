//! Many streams in one TLS connection between two enclaves, each with its own back-pressure. HTTP/2
//! does the work.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::{Ping, PingPong, RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinSet;

use crate::host::{Host, Task};

/// How many bytes of one stream may be on their way. The connection has no limit of its own, since
/// one stream that nobody reads yet could then stop the others.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = u32::MAX >> 1;

/// With what TLS adds, a frame fits one send to the host.
const FRAME_SIZE: u32 = 480 << 10;

/// For how many seconds the other end may leave a ping unanswered.
const PATIENCE: usize = 20;

/// The asking end. Dropping it closes the connection.
pub(super) struct Link {
    requests: h2::client::SendRequest<Bytes>,
    ended: Arc<OnceLock<io::Error>>,
    _driver: Task<()>,
}

/// The body of a request or of a response.
pub(super) struct Incoming {
    stream: RecvStream,
    unread: Bytes,
}

/// The body of a response, on its way out.
pub(super) struct Outgoing(SendStream<Bytes>);

impl Link {
    pub(super) async fn new(
        host: &Host,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Self> {
        let handshake = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_SIZE)
            .max_local_error_reset_streams(None)
            .handshake(stream);
        let (requests, mut connection) = handshake.await.map_err(broken)?;
        let pings = connection.ping_pong();
        let ended = Arc::new(OnceLock::new());
        let cause = ended.clone();
        let driver = host.spawn(async move {
            let error = tokio::select! {
                closed = &mut connection => closed.map_or_else(broken, |()| io::ErrorKind::UnexpectedEof.into()),
                silence = silence(pings) => silence,
            };
            cause.get_or_init(|| error);
            Ok(())
        });
        Ok(Self {
            requests,
            ended,
            _driver: driver,
        })
    }

    pub(super) async fn ask(&self, body: Vec<u8>) -> io::Result<Incoming> {
        let mut requests = self.requests.clone().ready().await.map_err(broken)?;
        let request = http::Request::post("https://worker/")
            .body(())
            .map_err(io::Error::other)?;
        let (response, mut stream) = requests.send_request(request, false).map_err(broken)?;
        stream.send_data(body.into(), true).map_err(broken)?;
        Ok(Incoming {
            stream: response.await.map_err(broken)?.into_body(),
            unread: Bytes::new(),
        })
    }

    /// Why the connection has ended, if it has. Its streams know only that it did.
    pub(super) fn ended(&self) -> Option<&io::Error> {
        self.ended.get()
    }
}

/// Answers each request in a task of its own, until the other end leaves or falls silent. Those
/// tasks end with it.
pub(super) async fn serve<F: Future<Output = io::Result<()>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Incoming, Outgoing) -> F,
) -> io::Result<()> {
    let handshake = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE)
        .max_local_error_reset_streams(None)
        .max_pending_accept_reset_streams(usize::MAX)
        .handshake(stream);
    let mut connection = handshake.await.map_err(broken)?;
    let mut silence = pin!(silence(connection.ping_pong()));
    let mut answers = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = connection.accept() => accepted,
            error = &mut silence => return Err(error),
        };
        let Some((request, mut response)) = accepted.transpose().map_err(broken)? else {
            return Ok(());
        };
        // This fails only for a request that was given up at once.
        if let Ok(response) = response.send_response(http::Response::new(()), false) {
            answers.spawn(answer(
                Incoming {
                    stream: request.into_body(),
                    unread: Bytes::new(),
                },
                Outgoing(response),
            ));
        }
    }
}

/// Ends once the other end stops answering pings. Counting waits, not time, leaves out a stall of
/// this enclave's own.
async fn silence(pings: Option<PingPong>) -> io::Error {
    const SECOND: Duration = Duration::from_secs(1);
    let Some(mut pings) = pings else {
        return io::ErrorKind::Unsupported.into();
    };
    loop {
        tokio::time::sleep(SECOND).await;
        let mut pong = pin!(pings.ping(Ping::opaque()));
        let mut waits = 0;
        while tokio::time::timeout(SECOND, &mut pong).await.is_err() {
            waits += 1;
            if waits == PATIENCE {
                return io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("it has been silent for {PATIENCE} seconds"),
                );
            }
        }
    }
}

impl Outgoing {
    /// Sends `bytes`, and waits until there is room for more.
    pub(super) async fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.0.send_data(bytes.into(), false).map_err(broken)?;
        self.0.reserve_capacity(1);
        while self.0.capacity() == 0 {
            poll_fn(|context| self.0.poll_capacity(context))
                .await
                .ok_or(io::ErrorKind::BrokenPipe)?
                .map_err(broken)?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.0.send_data(bytes.into(), true).map_err(broken)
    }
}

impl AsyncRead for Incoming {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(bytes) = ready!(self.stream.poll_data(context)) else {
                return Poll::Ready(Ok(()));
            };
            self.unread = bytes.map_err(broken)?;
            let length = self.unread.len();
            self.stream
                .flow_control()
                .release_capacity(length)
                .map_err(broken)?;
        }
        let length = self.unread.len().min(to.remaining());
        to.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

fn broken(error: h2::Error) -> io::Error {
    let other = io::Error::other(error.to_string());
    error.into_io().unwrap_or(other)
}
