//! One statement of an analyst: its turn, its lane and its time limit. The work is done on the
//! lane, so nothing that it does can delay the limit.

use std::task::Poll;
use std::time::Duration;

use enclave_query::Query;
use enclave_query::internal::{Lanes, Lease};
use enclave_query_protocol::service::Reply;
use enclave_query_protocol::{Failure, Kind, PublicKey};
use futures::{StreamExt, poll};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::admission::{Admitted, Turn, overloaded};
use crate::encoding::{self, Encoder};

/// How long a query keeps its turn while its reader takes nothing.
const READER_PATIENCE: Duration = Duration::from_millis(500);

/// A piece ends with the batch that takes it past this size.
const PIECE_SIZE: usize = 256 << 10;

/// Pieces of an Arrow stream.
pub(crate) type Pieces = mpsc::Sender<Vec<u8>>;

pub(crate) struct Statement<'a> {
    pub(crate) analyst: PublicKey,
    pub(crate) admitted: &'a Admitted,
    pub(crate) lanes: &'static Lanes,
    pub(crate) time_limit: Duration,
}

impl Statement<'_> {
    /// Runs `work`, and passes its pieces on to `reader`. Dropping the future cancels it.
    pub(crate) async fn run<F>(
        self,
        work: impl FnOnce(Pieces) -> F,
        reader: Pieces,
    ) -> Result<Reply, Failure>
    where
        F: Future<Output = enclave_query::Result<Reply>> + Send + 'static,
    {
        let limit = self.time_limit;
        let waited = |_| overloaded(&format!("the query waited {limit:?} for its turn"));
        let turn = timeout(limit, self.admitted.turn())
            .await
            .map_err(waited)??;
        let lease = self.lanes.lease(self.analyst);
        let (send, pieces) = mpsc::channel(1);
        let task = lease.spawn(work(send));
        let run = async {
            self.relay(pieces, reader, turn, &lease).await;
            Ok(task.await?)
        };
        let late = |_| {
            Failure::new(
                Kind::Cancelled,
                format_args!("the query ran for over {limit:?}"),
            )
        };
        timeout(limit, run).await.map_err(late)?
    }

    /// Ends when the work does. A query gives its turn to another while its reader is slow.
    async fn relay<'a>(
        &'a self,
        mut pieces: mpsc::Receiver<Vec<u8>>,
        reader: Pieces,
        mut turn: Turn<'a>,
        lease: &Lease,
    ) {
        // A send fails only after this future has been dropped.
        while let Some(piece) = pieces.recv().await {
            if timeout(READER_PATIENCE, reader.reserve()).await.is_err()
                && let Some(_paused) = self.admitted.pause()
            {
                drop(turn);
                lease.set_paused(true);
                drop(reader.reserve().await);
                turn = self.admitted.resume().await;
                lease.set_paused(false);
            }
            let _ = reader.send(piece).await;
        }
    }
}

/// Sends a query's result.
pub(crate) async fn stream(
    query: Query,
    parameters: Vec<u8>,
    pieces: Pieces,
) -> enclave_query::Result<Reply> {
    let mut rows = encoding::bind(query, &parameters)?.stream().await?;
    let mut encoder = Encoder::new(rows.schema())?;
    loop {
        // Each piece wakes other threads, so the batches that are ready go together.
        let polled = poll!(rows.next());
        let has_more = matches!(polled, Poll::Ready(None | Some(Ok(_))));
        if encoder.waiting() >= PIECE_SIZE || !has_more && encoder.waiting() > 0 {
            // A send fails only once this task has been aborted.
            let _ = pieces.send(encoder.take()).await;
        }
        let next = match polled {
            Poll::Ready(next) => next,
            Poll::Pending => rows.next().await,
        };
        match next {
            Some(batch) => encoder.push(&batch?)?,
            None => break,
        }
    }
    let _ = pieces.send(encoder.finish()?).await;
    let lacking = || Failure::new(Kind::Internal, "the result has no trailer");
    Ok(Reply::Done(rows.trailer().cloned().ok_or_else(lacking)?))
}
