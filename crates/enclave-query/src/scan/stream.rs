//! One partition of a scan: keeps reads in flight across row groups and files, and decodes one row
//! group at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::record_batch::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};

use super::Scan;
use super::decode::{Decoder, Started};
use super::part::Part;
use super::select::Selection;
use super::skip::Skipper;
use crate::Result;

/// The reads that a partition keeps in flight. It starts with few, whose slots stay in the
/// processor's cache, and doubles them each time that storage keeps it waiting.
const FEWEST_READS: usize = 8;
const MOST_READS: usize = 64;

/// A wait that shows storage to be far away. Each doubling would cost another, so the most reads
/// start at once.
const LONG_WAIT: Duration = Duration::from_millis(10);

struct Partition {
    scan: Arc<Scan>,
    parts: Arc<[Part]>,
    selection: Arc<Selection>,
    skipper: Skipper,
    may_cache: bool,
    metrics: BaselineMetrics,
    /// How many parts have been started, and those of them that are not being decoded yet.
    started: usize,
    ahead: VecDeque<Started>,
    window: usize,
    decoder: Option<Decoder>,
}

pub(super) fn batches(
    scan: Arc<Scan>,
    parts: Arc<[Part]>,
    selection: Arc<Selection>,
    may_cache: bool,
    metrics: BaselineMetrics,
) -> Result<SendableRecordBatchStream> {
    let schema = selection.schema.clone();
    let ahead = VecDeque::new();
    let mut partition = Partition {
        scan,
        parts,
        skipper: Skipper::new(&selection),
        selection,
        may_cache,
        metrics,
        started: 0,
        ahead,
        window: FEWEST_READS,
        decoder: None,
    };
    // A join asks for these rows only once it has built its table. The first of them can arrive
    // meanwhile.
    partition.read_ahead(1)?;
    let batches = stream::try_unfold(Box::new(partition), |mut partition| async {
        Result::<_>::Ok(partition.next().await?.map(|batch| (batch, partition)))
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        schema,
        futures::StreamExt::fuse(batches.err_into()),
    )))
}

impl Partition {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(decoder) = &mut self.decoder {
                let _timer = self.metrics.elapsed_compute().timer();
                if let Some((batch, read)) = decoder.next(&self.scan, &self.selection)? {
                    self.metrics.record_output(read);
                    return Ok(Some(batch));
                }
            }
            let is_first = self.decoder.take().is_none();
            self.read_ahead(self.window)?;
            let Some(next) = self.ahead.pop_front() else {
                return Ok(None);
            };
            let is_late = !next.is_ready();
            let start = Instant::now();
            if is_late && !is_first {
                self.window = MOST_READS.min(2 * self.window);
            }
            self.read_ahead(self.window)?;
            let is_ruled_out = self.skipper.rules_out(&self.scan, next.part());
            self.decoder = Some(
                next.decoder(&self.scan, &self.selection, self.may_cache, is_ruled_out)
                    .await?,
            );
            if is_late && start.elapsed() > LONG_WAIT {
                self.window = MOST_READS;
                self.read_ahead(self.window)?;
            }
        }
    }

    fn read_ahead(&mut self, window: usize) -> Result<()> {
        // A part that needs no read counts as one, so that cached columns are not held far ahead of
        // their use.
        let mut reads: usize = self
            .ahead
            .iter()
            .map(|started| started.reads().max(1))
            .sum();
        while reads < window
            && let Some(part) = self.parts.get(self.started)
        {
            let started = Started::new(&self.scan, part)?;
            reads += started.reads().max(1);
            self.ahead.push_back(started);
            self.started += 1;
        }
        Ok(())
    }
}
