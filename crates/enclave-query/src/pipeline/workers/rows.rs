//! One partition on its way between two enclaves. It ends with its count of rows, and is an error
//! without it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;
use enclave_query_optimizer::compact_views;
use enclave_query_protocol::worker::{MAX_FRAME, Reply, Request, TaskId};
use enclave_query_protocol::{Kind, frame};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::link::{Incoming, Outgoing};
use super::team::Team;
use crate::{Error, Result};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

struct Receiver {
    team: Arc<Team>,
    index: usize,
    replies: Incoming,
    decoder: StreamDecoder,
    rows: u64,
}

/// Starts a partition of a task on another worker.
pub(super) async fn fetch(
    team: &Arc<Team>,
    index: usize,
    task: TaskId,
    partition: usize,
) -> Result<Batches> {
    let replies = team
        .ask(index, &Request::Rows { task, partition }, None)
        .await?;
    let receiver = Receiver {
        team: team.clone(),
        index,
        replies,
        decoder: StreamDecoder::new(),
        rows: 0,
    };
    let batches = stream::try_unfold(Box::new(receiver), |mut receiver| async {
        Ok(receiver.next().await?.map(|batch| (batch, receiver)))
    });
    Ok(batches.fuse().boxed())
}

/// Sends the batches, and returns how many rows they had. The outer error is the link's, and the
/// inner the query's.
pub(super) async fn send(
    mut batches: Batches,
    to: &mut Outgoing,
    sent: &AtomicU64,
) -> io::Result<Result<u64>> {
    let mut writer = None;
    let mut rows = 0;
    loop {
        let encode = |batch: RecordBatch| {
            rows += batch.num_rows() as u64;
            let writer = match &mut writer {
                Some(writer) => writer,
                none => none.insert(StreamWriter::try_new(Vec::new(), &batch.schema())?),
            };
            // IPC would send the pages behind the views with every batch.
            writer.write(&compact_views(&batch)?)?;
            Ok(std::mem::take(writer.get_mut()))
        };
        let bytes = match batches
            .try_next()
            .await
            .and_then(|batch| batch.map(encode).transpose())
        {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Ok(Ok(rows)),
            Err(error) => return Ok(Err(error)),
        };
        let mut message = Vec::with_capacity(bytes.len() + 32);
        frame::send(&mut message, &Reply::Batch).await?;
        frame::write(&mut message, &bytes).await?;
        sent.fetch_add(message.len() as u64, Relaxed);
        to.send(message).await?;
    }
}

impl Receiver {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Self {
            team,
            index,
            replies,
            decoder,
            rows,
        } = self;
        let unfit = |what| {
            Error::new(
                Kind::Integrity,
                format_args!("worker {} sent {what}", team.address(*index)),
            )
        };
        match team.reply(*index, replies).await? {
            Reply::Batch => {
                let bytes = frame::read(replies, MAX_FRAME)
                    .await
                    .map_err(|error| team.lost(*index, &error))?;
                let mut bytes = Buffer::from_vec(bytes);
                let mut batch = decoder.decode(&mut bytes)?.filter(|_| bytes.is_empty());
                // A batch with no columns has no body, and the decoder gives it only on seeing more
                // bytes.
                if batch.is_none() && bytes.is_empty() {
                    let mut more = Buffer::from_vec(vec![0_u8]);
                    batch = decoder.decode(&mut more)?.filter(|_| !more.is_empty());
                }
                let batch = batch.ok_or_else(|| unfit("a frame that is not one batch"))?;
                *rows += batch.num_rows() as u64;
                Ok(Some(batch))
            }
            Reply::Done { rows: sent } if sent == *rows => Ok(None),
            _ => Err(unfit("an end that does not fit its rows")),
        }
    }
}
