//! How many rows a hash table may have.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::TryStreamExt;
use futures::stream::Fuse;

use crate::given::Batches;

/// What a hash table needs for each row, beside its columns.
pub(super) const BYTES_PER_ROW: usize = 32;

/// The pool gives each thread of an operator a share, and a table has those of all that probe it.
/// It is dropped before the table is built, since DataFusion's join reserves the memory again.
pub(super) struct Allowance(Vec<MemoryReservation>);

/// Rows for one table.
#[derive(Default)]
pub(super) struct Chunk {
    pub(super) batches: Vec<RecordBatch>,
    pub(super) rows: usize,
    /// With their table.
    pub(super) bytes: usize,
    buffers: RecordBatchMemoryCounter,
}

impl Allowance {
    pub(super) fn new(threads: usize, context: &TaskContext) -> Self {
        let share = |_| {
            MemoryConsumer::new("HashJoinInput")
                .with_can_spill(true)
                .register(context.memory_pool())
        };
        Self((0..threads).map(share).collect())
    }

    pub(super) fn admits(&self, bytes: usize) -> bool {
        let admits = |share: &MemoryReservation| share.try_resize(bytes / self.0.len()).is_ok();
        self.0.iter().all(admits)
    }

    /// Reads to the end of `input`, or up to and with the first batch that does not fit.
    pub(super) async fn fill(self, input: &mut Fuse<Batches>) -> Result<Chunk> {
        let mut chunk = Chunk::default();
        while let Some(batch) = input.try_next().await? {
            chunk.push(batch);
            if !self.admits(chunk.bytes) {
                break;
            }
        }
        Ok(chunk)
    }
}

impl Chunk {
    pub(super) fn push(&mut self, batch: RecordBatch) {
        self.rows += batch.num_rows();
        self.bytes += self.buffers.count_batch(&batch) + BYTES_PER_ROW * batch.num_rows();
        self.batches.push(batch);
    }
}
