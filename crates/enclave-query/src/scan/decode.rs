//! Carries out a read plan: fetches its ranges, and turns its columns into batches.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use enclave_query_optimizer::compact_views;
use enclave_query_pages::{Decoders, Footprint, Packed, RowGroupReader, VerifiedRanges};

use super::Scan;
use super::fetch::{Fetch, explain_loss};
use super::part::Part;
use super::read_plan::{ReadPlan, Source, strict_cast};
use super::select::{DictionaryResults, Selection};
use crate::{Error, Result};

/// A part whose reads are under way.
pub(super) struct Started {
    plan: ReadPlan,
    fetches: Vec<Fetch>,
}

/// A part that is being decoded.
pub(super) struct Decoder {
    plan: ReadPlan,
    reader: Option<RowGroupReader>,
    dictionary_results: DictionaryResults,
    /// Each column's batches so far, if they are to be cached.
    for_cache: Option<Vec<Vec<Packed>>>,
    rows_done: usize,
}

impl Started {
    pub(super) fn new(scan: &Scan, part: &Part) -> Result<Self> {
        let mut plan = ReadPlan::new(scan, part)?;
        if !scan.is_low_memory {
            plan.use_cache(scan);
        }
        let mut fetches = Vec::new();
        if let Some(group) = &part.row_group {
            let fetch = |range| Fetch::start(scan, &group.file.location, range);
            fetches.extend(plan.ranges().into_iter().map(fetch));
        }
        Ok(Self { plan, fetches })
    }

    pub(super) fn reads(&self) -> usize {
        self.fetches.iter().map(Fetch::reads).sum()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.fetches.iter().all(Fetch::is_ready)
    }

    pub(super) fn part(&self) -> &Part {
        &self.plan.part
    }

    /// If the part `is_ruled_out`, its bytes are verified, and it gives no rows.
    pub(super) async fn decoder(
        self,
        scan: &Scan,
        may_cache: bool,
        is_ruled_out: bool,
    ) -> Result<Decoder> {
        let Self { plan, fetches } = self;
        // A later query reads just what the cache lacks, which would show the host what was skipped.
        let is_skipped = is_ruled_out && (!may_cache || plan.fields().next().is_none());
        let mut reader = None;
        if let Some(group) = &plan.part.row_group {
            let mut ranges = Vec::with_capacity(fetches.len());
            for fetch in fetches {
                let arrived = match fetch.arrive().await {
                    Ok(arrived) => arrived,
                    Err(error) => return Err(explain_loss(scan, plan.part.file, error).await),
                };
                ranges.push(arrived.verify(&group.file.location, &group.file.blocks)?);
            }
            let listed = scan.file(plan.part.file);
            let ranges = VerifiedRanges::new(listed.size, ranges);
            let fields: Vec<_> = plan.fields().collect();
            let decoders = if scan.is_plain {
                Decoders::ParquetOnly
            } else {
                Decoders::Fastest
            };
            let open = || {
                RowGroupReader::new(
                    &group.file.footer,
                    ranges,
                    group.index,
                    &fields,
                    scan.batch_size,
                    decoders,
                )
            };
            let opened = (!is_skipped).then(open).transpose();
            reader = opened.map_err(|error| Error::unreadable(&listed.location, error))?;
        }
        let for_cache = may_cache.then(|| vec![Vec::new(); plan.columns.len()]);
        Ok(Decoder {
            rows_done: if is_skipped { plan.part.rows } else { 0 },
            plan,
            reader,
            dictionary_results: DictionaryResults::default(),
            for_cache,
        })
    }
}

impl Decoder {
    /// The selected rows of the next batch, which may be none, and how many rows it had.
    pub(super) fn next(
        &mut self,
        scan: &Scan,
        selection: &Selection,
    ) -> Result<Option<(RecordBatch, usize)>> {
        let rows = scan.batch_size.min(self.plan.part.rows - self.rows_done);
        if rows == 0 {
            return Ok(None);
        }
        let packed = self.read(scan, rows)?;
        let (arrays, selected) = selection.apply(&packed, rows, &mut self.dictionary_results)?;
        let options = RecordBatchOptions::new().with_row_count(Some(selected));
        let batch = RecordBatch::try_new_with_options(selection.schema.clone(), arrays, &options);
        let mut batch = batch.map_err(|error| self.unreadable(scan, error))?;
        self.rows_done += rows;
        if self.rows_done == self.plan.part.rows {
            self.fill_cache(scan);
        }
        // An operator counts the page behind a view again for each batch.
        if scan.is_low_memory {
            batch = compact_views(&batch)?;
        }
        Ok(Some((batch, rows)))
    }

    fn read(&mut self, scan: &Scan, rows: usize) -> Result<Vec<Packed>> {
        let decoded = self
            .reader
            .as_mut()
            .map(RowGroupReader::next_batch)
            .transpose();
        let mut decoded = decoded
            .map_err(|error| self.unreadable(scan, error))?
            .into_iter()
            .flatten();

        let mut batch = Vec::with_capacity(self.plan.columns.len());
        for (index, source) in self.plan.columns.iter().enumerate() {
            batch.push(match source {
                Source::Constant(value) => Packed::Whole(value.to_array_of_size(rows)?),
                Source::Cached(batches) => batches[self.rows_done / scan.batch_size].clone(),
                Source::Stored(_) => {
                    let too_few = || self.unreadable(scan, enclave_query_pages::Error::TooFewRows);
                    let mut packed = decoded.next().ok_or_else(too_few)?;
                    let wanted = scan.output.field(index).data_type();
                    if packed.data_type() != wanted {
                        packed = Packed::Whole(strict_cast(&packed.unpack(None)?, wanted)?);
                    }
                    if let Some(columns) = &mut self.for_cache {
                        columns[index].push(packed.narrowed());
                    }
                    packed
                }
            });
        }
        Ok(batch)
    }

    fn fill_cache(&mut self, scan: &Scan) {
        let columns = self.for_cache.take().into_iter().flatten().enumerate();
        for (index, batches) in columns.filter(|(_, batches)| !batches.is_empty()) {
            let mut footprint = Footprint::default();
            let bytes = batches
                .iter()
                .map(|packed| packed.bytes(&mut footprint))
                .sum();
            scan.execution
                .cache
                .insert(self.plan.cache_key(scan, index), Arc::new(batches), bytes);
        }
    }

    fn unreadable(&self, scan: &Scan, cause: impl Into<enclave_query_pages::Error>) -> Error {
        Error::unreadable(&scan.file(self.plan.part.file).location, cause)
    }
}
