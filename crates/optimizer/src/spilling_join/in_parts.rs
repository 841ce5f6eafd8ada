//! A hybrid hash join. Both sides are split into buckets, and a row can only match in its own.
//!
//! The buckets of the build side that fit stay in memory, and are joined as the probe side comes.
//! The others are spilled, and then joined one by one. One that is too large even alone, as when
//! most rows have one key, is joined a chunk at a time.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{JoinType, resources_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use futures::stream::Fuse;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::allowance::{Allowance, Chunk};
use super::buckets::{BUCKETS, Buckets, Seed, Spilled, take};
use super::join::Join;
use crate::given::{Batches, replay};
use crate::views;

/// One partition of the probe side.
struct Probe {
    input: Fuse<Batches>,
    buckets: Buckets,
    held: usize,
}

/// What is left to do once the probe side has been read.
struct Rest {
    join: Join,
    build: Vec<Spilled>,
    partitions: usize,
    /// The buckets of the partitions that have left them to the last one.
    handed_in: Mutex<Vec<Vec<Spilled>>>,
}

/// The output of each of `probes`.
pub(super) async fn outputs(
    join: Join,
    build: Batches,
    probes: Vec<Batches>,
) -> Result<Vec<Batches>> {
    let Join { planned, context } = &join;
    let seed = Seed::new()?;
    let (build_keys, probe_keys): (Vec<_>, Vec<_>) = planned.on.iter().cloned().unzip();
    let buckets = Buckets::new(build_keys, planned.left.schema(), seed, context);
    let allowance = Allowance::new(probes.len(), context);
    let (held, spilled) = split_build_side(build, buckets, allowance).await?;
    // A full join cannot be cut into chunks. Before its first row, it can be tried again by sorting.
    if planned.join_type == JoinType::Full
        && let MemoryLimit::Finite(budget) = context.memory_pool().memory_limit()
        && spilled.iter().any(|bucket| bucket.bytes > budget / 2)
    {
        return resources_err!("a part of a full join does not fit in memory");
    }

    let probe = |input: Batches| {
        Arc::new(futures::lock::Mutex::new(Probe {
            input: input.fuse(),
            buckets: Buckets::new(probe_keys.clone(), planned.right.schema(), seed, context),
            held: held.len(),
        }))
    };
    let probes: Vec<_> = probes.into_iter().map(probe).collect();
    let held_rows = probes.iter().cloned().map(|probe| {
        let next = async |probe: Arc<futures::lock::Mutex<Probe>>| {
            let batch = probe.lock().await.next().await?;
            Ok(batch.map(|batch| (batch, probe)))
        };
        stream::try_unfold(probe, next).boxed()
    });
    let table = held.into_iter().flat_map(|chunk| chunk.batches).collect();
    let firsts = join.part(replay(table), held_rows.collect())?;

    let rest = Arc::new(Rest {
        join,
        build: spilled,
        partitions: probes.len(),
        handed_in: Mutex::default(),
    });
    let outputs = firsts.into_iter().zip(probes).map(|(first, probe)| {
        let rest = rest.clone();
        let later = async move { Ok(rest.join(probe.lock().await.finish().await?)) };
        first.chain(later.try_flatten_stream()).boxed()
    });
    Ok(outputs.collect())
}

/// The first buckets, as many as fit, and the others.
async fn split_build_side(
    mut input: Batches,
    mut buckets: Buckets,
    allowance: Allowance,
) -> Result<(Vec<Chunk>, Vec<Spilled>)> {
    let mut held: Vec<_> = (0..BUCKETS).map(|_| Chunk::default()).collect();
    while let Some(batch) = input.try_next().await? {
        let rows = buckets.split(&batch, held.len())?;
        for (chunk, rows) in held.iter_mut().zip(rows).filter(|it| !it.1.is_empty()) {
            chunk.push(views::compact(&take(&batch, rows)?)?);
        }
        while !allowance.admits(held.iter().map(|chunk| chunk.bytes).sum())
            && let Some(last) = held.pop()
        {
            for batch in last.batches {
                buckets.spill(held.len(), &batch)?;
            }
        }
    }
    let spilled = buckets.finish(held.len())?;
    Ok((held, spilled))
}

impl Probe {
    /// The next rows of the buckets that are held.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Some(batch) = self.input.try_next().await? else {
            return Ok(None);
        };
        let rows = self.buckets.split(&batch, self.held)?;
        take(&batch, rows.concat()).map(Some)
    }

    /// A join with an empty table may end without having read its probe side.
    async fn finish(&mut self) -> Result<Vec<Spilled>> {
        while self.next().await?.is_some() {}
        self.buckets.finish(self.held)
    }
}

impl Rest {
    /// Each partition joins its own probe rows, so the output is partitioned as they were. But
    /// whether a build row has a match depends on all of them, so the last to come does such a join
    /// alone. None waits for another, which its reader may never ask for more.
    fn join(&self, mut probe: Vec<Spilled>) -> Batches {
        let mut threads = 1;
        if gives_build_rows_alone(self.join.planned.join_type) {
            let handed_in = self.handed_in.lock();
            let mut handed_in = handed_in.unwrap_or_else(PoisonError::into_inner);
            if handed_in.len() + 1 < self.partitions {
                handed_in.push(probe);
                return stream::empty().boxed();
            }
            for others in handed_in.drain(..) {
                let pairs = probe.iter_mut().zip(others);
                pairs.for_each(|(own, other)| own.extend(other));
            }
            threads = self.partitions;
        }
        let join = self.join.clone();
        stream::iter(self.build.clone().into_iter().zip(probe))
            .then(move |(build, probe)| join_bucket(join.clone(), build, probe, threads))
            .try_flatten()
            .boxed()
    }
}

async fn join_bucket(
    join: Join,
    build: Spilled,
    probe: Spilled,
    threads: usize,
) -> Result<Batches> {
    let kind = join.planned.join_type;
    let context = join.context.clone();
    if kind == JoinType::Full {
        return join.part(build.read(), vec![probe.read()]).map(only);
    }
    if !gives_build_rows_alone(kind.swap()) {
        let with_probe = move |chunk| join.part(chunk, vec![probe.read()]);
        return Ok(by_chunks(&build, threads, context, with_probe));
    }
    // A probe row that may go out alone must meet all of the build side at once. If that does not
    // fit, the sides change places.
    let mut input = build.read().fuse();
    let first = Allowance::new(threads, &context).fill(&mut input).await?;
    if input.is_done() {
        return join
            .part(replay(first.batches), vec![probe.read()])
            .map(only);
    }
    let with_build = move |chunk| join.swapped_part(build.read(), chunk);
    Ok(by_chunks(&probe, threads, context, with_build))
}

/// What `join` gives for each chunk of `rows`, in turn.
fn by_chunks(
    rows: &Spilled,
    threads: usize,
    context: Arc<TaskContext>,
    join: impl Fn(Batches) -> Result<Vec<Batches>> + Send + 'static,
) -> Batches {
    let chunks = stream::try_unfold(rows.read().fuse(), move |mut input| {
        let allowance = Allowance::new(threads, &context);
        async move {
            let batches = allowance.fill(&mut input).await?.batches;
            Ok::<_, DataFusionError>((!batches.is_empty()).then_some((batches, input)))
        }
    });
    let outputs = chunks.map(move |batches| join(replay(batches?)).map(only));
    outputs.try_flatten().boxed()
}

fn gives_build_rows_alone(kind: JoinType) -> bool {
    use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
    matches!(kind, Left | LeftSemi | LeftAnti | LeftMark | Full)
}

/// The output of a join that has one partition.
fn only(partitions: Vec<Batches>) -> Batches {
    stream::iter(partitions).flatten().boxed()
}
