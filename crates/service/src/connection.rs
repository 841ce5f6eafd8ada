//! One analyst's session.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use enclave_query::Query;
use enclave_query::internal::{Listener, Session, plain_schema};
use enclave_query_protocol::service::{MAX_REQUEST, Reply, Request};
use enclave_query_protocol::{Failure, Kind, frame};
use enclave_query_ring::enclave::Socket;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::admission::Admission;
use crate::encoding::{self, Encoder};

pub(crate) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const IDLE_LIMIT: Duration = Duration::from_secs(8 * 3600);

/// How long an analyst may take over one frame of a result, while its query holds memory and a
/// turn.
const STALL_LIMIT: Duration = Duration::from_secs(60);
const FRAME_SIZE: usize = 256 << 10;

/// Enough to hear out a stranger, who is then told why not.
const MAX_STRANGERS_REQUEST: usize = 64 << 10;

/// What all connections share.
pub(crate) struct Shared {
    pub(crate) session: Session,
    pub(crate) listener: Listener,
    pub(crate) admission: Admission,
    pub(crate) time_limit: Duration,
    /// Closed once the service is to end.
    pub(crate) draining: watch::Receiver<()>,
}

struct Connection<W> {
    shared: Arc<Shared>,
    session: Session,
    is_known: Arc<AtomicBool>,
    /// Each request, with its frame of parameters. As a stream, it can be raced without losing its
    /// place.
    requests: BoxStream<'static, (Request, Vec<u8>)>,
    replies: W,
}

/// Serves the connection to its end. There is nobody to tell why it ended.
pub(crate) async fn serve(shared: Arc<Shared>, socket: Socket, is_known: Arc<AtomicBool>) {
    let Ok(Ok((stream, analyst))) = timeout(HANDSHAKE_LIMIT, shared.listener.secure(socket)).await
    else {
        return;
    };
    let session = shared.session.for_analyst(analyst);
    is_known.store(session.require_known().await.is_ok(), Relaxed);
    let (reader, replies) = tokio::io::split(stream);
    let requests = stream::unfold((reader, is_known.clone()), |(mut reader, is_known)| async {
        let limit = if is_known.load(Relaxed) {
            MAX_REQUEST
        } else {
            MAX_STRANGERS_REQUEST
        };
        Some((receive(&mut reader, limit).await.ok()?, (reader, is_known)))
    });
    let _ = Connection {
        shared,
        session,
        is_known,
        requests: requests.fuse().boxed(),
        replies,
    }
    .run()
    .await;
}

async fn receive(
    reader: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<(Request, Vec<u8>)> {
    let request = frame::receive(reader, limit).await?;
    let has_parameters = matches!(request, Request::Query { .. });
    Ok((
        request,
        if has_parameters {
            frame::read(reader, limit).await?
        } else {
            Vec::new()
        },
    ))
}

impl<W: AsyncWrite + Unpin> Connection<W> {
    async fn run(mut self) -> io::Result<()> {
        let mut draining = self.shared.draining.clone();
        loop {
            let next = tokio::select! {
                next = timeout(IDLE_LIMIT, self.requests.next()) => next?,
                _ = draining.changed() => None,
            };
            let Some((request, parameters)) = next else {
                return timeout(HANDSHAKE_LIMIT, self.replies.shutdown()).await?;
            };
            let outcome = match (self.require_known().await, request) {
                (_, Request::Cancel) => continue,
                (Err(refusal), _) => Err(refusal),
                (Ok(()), Request::Tables) => self
                    .session
                    .tables()
                    .await
                    .map(Reply::Tables)
                    .map_err(Failure::from),
                (Ok(()), Request::Describe { sql }) => self.describe(&sql).await,
                (Ok(()), Request::Query { sql }) => {
                    self.query(self.session.query(&sql), &parameters, None)
                        .await?
                }
                (
                    Ok(()),
                    Request::Run {
                        query,
                        parameters,
                        deliver,
                    },
                ) => {
                    self.query(self.session.approved(query, parameters), &[], deliver)
                        .await?
                }
            };

            timeout(
                STALL_LIMIT,
                frame::send(&mut self.replies, &outcome.unwrap_or_else(Reply::Failed)),
            )
            .await??;
        }
    }

    /// A stranger's SQL and parameters reach no parser, and take no turn from anyone.
    async fn require_known(&mut self) -> Result<(), Failure> {
        if !self.is_known.load(Relaxed) {
            self.session.require_known().await?;
            self.is_known.store(true, Relaxed);
        }
        Ok(())
    }

    async fn describe(&mut self, sql: &str) -> Result<Reply, Failure> {
        let _turn = self.shared.admission.admit().await?;
        let (result, parameters) = self.session.describe(sql).await?;
        Ok(Reply::Described {
            result: plain_schema(&result),
            parameters: plain_schema(&parameters),
        })
    }

    /// The outer error ends the connection, and the inner one only the query.
    async fn query(
        &mut self,
        query: Query,
        parameters: &[u8],
        table: Option<String>,
    ) -> io::Result<Result<Reply, Failure>> {
        let Self {
            shared,
            requests,
            replies,
            ..
        } = self;
        let (send, mut pieces) = tokio::sync::mpsc::channel(1);
        let produce = async move {
            let _turn = shared.admission.admit().await?;
            let run = async {
                if let Some(table) = table {
                    let (version, trailer) = query.deliver(&table).await?;
                    return Ok(Reply::Delivered(version, trailer));
                }
                let mut rows = encoding::bind(query, parameters)?.stream().await?;
                let mut encoder = Encoder::new(rows.schema())?;
                // A send fails only after this future has been dropped.
                while let Some(batch) = rows.try_next().await? {
                    let _ = send.send(encoder.encode(&batch)?).await;
                }
                let _ = send.send(encoder.finish()?).await;
                rows.trailer()
                    .cloned()
                    .map(Reply::Done)
                    .ok_or_else(|| Failure::new(Kind::Internal, "the result has no trailer"))
            };
            let late = |_| {
                Failure::new(
                    Kind::Cancelled,
                    format_args!("the query ran for over {:?}", shared.time_limit),
                )
            };
            timeout(shared.time_limit, run).await.map_err(late)?
        };
        // A cancel, or the analyst's leaving, drops the query at once. A frame that is on its way
        // is still sent whole.
        let supervise = async {
            tokio::select! {
                outcome = produce => Ok(outcome),
                request = requests.next() => match request {
                    Some((Request::Cancel, _)) => Ok(Err(Failure::new(Kind::Cancelled, "as the analyst asked"))),
                    _ => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
                },
            }
        };
        let deliver = async {
            while let Some(piece) = pieces.recv().await {
                for bytes in piece.chunks(FRAME_SIZE) {
                    timeout(STALL_LIMIT, send_data(replies, bytes)).await??;
                }
            }
            io::Result::Ok(())
        };
        Ok(tokio::try_join!(supervise, deliver)?.0)
    }
}

async fn send_data(replies: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    frame::send(replies, &Reply::Data).await?;
    frame::write(replies, bytes).await?;
    replies.flush().await
}
