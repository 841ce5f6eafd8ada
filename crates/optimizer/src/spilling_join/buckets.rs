//! Splits one side of a join by the hash of its keys, and spills the buckets.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::{StreamExt, TryStreamExt, stream};
use ring::rand::{self, SystemRandom};

use super::allowance::BYTES_PER_ROW;
use crate::cancellation;
use crate::given::Batches;

pub(super) const BUCKETS: usize = 16;

/// Both sides have the same. It is random, or the sizes of the files would let the host test a
/// guess at a frequent key.
#[derive(Clone, Copy)]
pub(super) struct Seed(u64);

pub(super) struct Buckets {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    hasher: RandomState,
    manager: SpillManager,
    open: [Option<Writer>; BUCKETS],
    bytes: [usize; BUCKETS],
}

/// Appends a batch, or without one ends the file and gives it. DataFusion's writer has no public
/// name.
type Writer = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

/// One bucket's rows.
#[derive(Clone)]
pub(super) struct Spilled {
    manager: SpillManager,
    files: Vec<Arc<dyn SpillFile>>,
    /// What they would take in memory, with a table.
    pub(super) bytes: usize,
}

impl Seed {
    pub(super) fn new() -> Result<Self> {
        let random = rand::generate(&SystemRandom::new());
        let random = random.map_err(|_| internal_datafusion_err!("no random number is at hand"))?;
        Ok(Self(u64::from_le_bytes(random.expose())))
    }
}

impl Buckets {
    pub(super) fn new(
        keys: Vec<Arc<dyn PhysicalExpr>>,
        schema: SchemaRef,
        seed: Seed,
        context: &TaskContext,
    ) -> Self {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        Self {
            keys,
            hasher: RandomState::with_seed(seed.0),
            manager: SpillManager::new(context.runtime_env(), metrics, schema),
            open: Default::default(),
            bytes: Default::default(),
        }
    }

    /// Spills the rows of all but the first `held` buckets, and returns the indexes of the rows of
    /// each of those.
    pub(super) fn split(&mut self, batch: &RecordBatch, held: usize) -> Result<Vec<Vec<u32>>> {
        let keys = evaluate_expressions_to_arrays(&self.keys, batch)?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&keys, &self.hasher, &mut hashes)?;
        let mut rows = vec![Vec::new(); BUCKETS];
        for (row, hash) in (0..).zip(hashes) {
            // DataFusion leaves the seed out of the hash of a key that starts with a null.
            rows[(self.hasher.hash_one(hash) >> 32) as usize % BUCKETS].push(row);
        }
        for (bucket, rows) in (held..).zip(rows.split_off(held)) {
            if !rows.is_empty() {
                self.spill(bucket, &take(batch, rows)?)?;
            }
        }
        Ok(rows)
    }

    pub(super) fn spill(&mut self, bucket: usize, batch: &RecordBatch) -> Result<()> {
        cancellation::check()?;
        let write = match &mut self.open[bucket] {
            Some(write) => write,
            unopened => {
                let mut file = self.manager.create_in_progress_file("HashJoin")?;
                unopened.insert(Box::new(move |batch| match batch {
                    Some(batch) => file.append_batch(batch).map(|_| None),
                    None => file.finish(),
                }))
            }
        };
        let batch = crate::views::compact(batch)?;
        self.bytes[bucket] += batch.get_array_memory_size() + BYTES_PER_ROW * batch.num_rows();
        write(Some(&batch)).map(drop)
    }

    /// All but the first `held` buckets.
    pub(super) fn finish(&mut self, held: usize) -> Result<Vec<Spilled>> {
        let spilled = |bucket: usize| {
            let file = self.open[bucket].take().map(|mut write| write(None));
            Ok(Spilled {
                manager: self.manager.clone(),
                files: file.transpose()?.flatten().into_iter().collect(),
                bytes: self.bytes[bucket],
            })
        };
        (held..BUCKETS).map(spilled).collect()
    }
}

impl Spilled {
    pub(super) fn read(&self) -> Batches {
        let manager = self.manager.clone();
        let open = move |file| manager.read_spill_as_stream_unbuffered(file, None);
        let batches = stream::iter(self.files.clone()).map(open).try_flatten();
        batches.map(|it| cancellation::check().and(it)).boxed()
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.bytes += other.bytes;
    }
}

pub(super) fn take(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    Ok(take_record_batch(batch, &UInt32Array::from(rows))?)
}
