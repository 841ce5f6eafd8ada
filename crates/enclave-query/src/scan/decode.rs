//! Turns one row group into batches. Each column comes from the cache, the file, or the manifest.

mod flat;
mod packed;
mod pages;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use self::flat::Flat;
pub(super) use self::packed::Packed;
use super::Scan;
use super::fetch::{Fetch, VerifiedRanges, coalesce};
use super::file::OpenFile;
use super::select::{Selection, Verdicts};
use crate::cache::Key;
use crate::error::unreadable;
use crate::memory::Footprint;
use crate::{Result, views};

/// A row group, or a whole file of which only the manifest's values are needed.
#[derive(Clone)]
pub(super) struct Part {
    /// Its file's place in the manifest.
    file: usize,
    rows: usize,
    stored: Option<(Arc<OpenFile>, usize)>,
}

/// A part whose reads are under way.
pub(super) struct Started {
    part: Part,
    columns: Vec<Column>,
    fetches: Vec<Fetch>,
}

/// A part that is being decoded.
pub(super) struct Decoder {
    part: Part,
    columns: Vec<Column>,
    /// For each column, our own reader, if it has one. The other stored columns share `reader`.
    flat: Vec<Option<Flat>>,
    reader: Option<ParquetRecordBatchReader>,
    verdicts: Verdicts,
    may_cache: bool,
    rows_done: usize,
}

enum Column {
    /// A partition value, or the null of a column that the file lacks.
    Constant(ScalarValue),
    Cached(Arc<Decoded>),
    /// The file's top-level field with this index, and what is kept of it for the cache.
    Stored(usize, Decoded),
}

/// One column of one row group, in batches.
type Decoded = Vec<Packed>;

impl Part {
    pub(super) fn from_manifest(scan: &Scan, file: usize) -> Self {
        Self { file, rows: scan.file(file).rows as usize, stored: None }
    }

    pub(super) fn row_group(file: usize, open: Arc<OpenFile>, group: usize) -> Self {
        Self { file, rows: open.footer.metadata().row_group(group).num_rows() as usize, stored: Some((open, group)) }
    }

    /// Its file's place in the manifest, and its row group.
    #[cfg(target_env = "sgx")]
    pub(super) fn place(&self) -> (usize, Option<usize>) {
        (self.file, self.stored.as_ref().map(|(_, group)| *group))
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    /// The size in storage of the columns that the scan needs.
    pub(super) fn stored_bytes(&self, scan: &Scan) -> u64 {
        self.chunks(&self.roots(scan)).map(|chunk| chunk.byte_range().1).sum()
    }

    /// About what those columns take in the cache: a byte a value, and half again the size of their pages.
    pub(super) fn cached_bytes(&self, scan: &Scan) -> u64 {
        let bytes = |chunk: &ColumnChunkMetaData| chunk.uncompressed_size().unsigned_abs() / 2 * 3 + self.rows as u64;
        self.chunks(&self.roots(scan)).map(bytes).fold(0, u64::saturating_add)
    }

    pub(super) fn start(&self, scan: &Scan) -> Result<Started> {
        let columns = scan.output.fields().iter().map(|field| self.column(scan, field)).collect::<Result<Vec<_>>>()?;
        let fetches = self.stored.iter().flat_map(|(file, _)| {
            let roots = roots(&columns);
            let ranges = self.chunks(&roots).map(ColumnChunkMetaData::byte_range);
            let ranges = coalesce(&file.blocks, ranges.map(|(start, length)| start..start.saturating_add(length)));
            ranges.into_iter().map(|range| Fetch::start(scan, &file.place, range))
        });
        Ok(Started { part: self.clone(), fetches: fetches.collect(), columns })
    }

    fn column(&self, scan: &Scan, field: &FieldRef) -> Result<Column> {
        if let Some(value) = scan.file(self.file).partition.get(field.name()) {
            let value = cast(&StringArray::from(vec![value.as_deref()]), field.data_type())?;
            return Ok(Column::Constant(ScalarValue::try_from_array(&value, 0)?));
        }
        let Some(root) = self.root(field) else {
            return Ok(Column::Constant(ScalarValue::try_from(field.data_type())?));
        };
        let cached = scan.core.cache.get::<Decoded>(&self.key(scan, field)).filter(|_| !scan.is_frugal);
        Ok(cached.map_or(Column::Stored(root, Vec::new()), Column::Cached))
    }

    fn root(&self, field: &FieldRef) -> Option<usize> {
        Some(self.stored.as_ref()?.0.footer.schema().column_with_name(field.name())?.0)
    }

    fn roots(&self, scan: &Scan) -> Vec<usize> {
        scan.output.fields().iter().filter_map(|field| self.root(field)).collect()
    }

    /// The column chunks of these top-level fields.
    fn chunks(&self, roots: &[usize]) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.stored.iter().flat_map(move |(file, group)| {
            let chunks = file.footer.metadata().row_group(*group).columns().iter().enumerate();
            let chunks = chunks
                .filter(move |(leaf, _)| roots.contains(&file.footer.parquet_schema().get_column_root_idx(*leaf)));
            chunks.map(|(_, chunk)| chunk)
        })
    }

    fn key(&self, scan: &Scan, field: &FieldRef) -> Key {
        let column = Some((self.stored.as_ref().map_or(0, |(_, group)| *group), field.clone()));
        Key { owner: scan.table.name.owner.clone(), file: scan.file(self.file).block_list_digest, column }
    }
}

impl Started {
    pub(super) fn reads(&self) -> usize {
        self.fetches.iter().map(Fetch::reads).sum()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.fetches.iter().all(Fetch::is_ready)
    }

    pub(super) async fn decoder(self, scan: &Scan, may_cache: bool) -> Result<Decoder> {
        let Self { part, columns, fetches } = self;
        let (flat, verdicts) = (columns.iter().map(|_| None).collect(), Verdicts::default());
        let mut decoder = Decoder { part, columns, flat, reader: None, verdicts, may_cache, rows_done: 0 };
        if let Some((file, group)) = decoder.part.stored.clone() {
            let (mut ranges, listed) = (Vec::with_capacity(fetches.len()), scan.file(decoder.part.file));
            for fetch in fetches {
                ranges.push(fetch.verified(&file.place, &file.blocks).await?);
            }
            let opened = decoder.open(scan, &file, group, VerifiedRanges::new(listed.size, ranges));
            opened.map_err(|error| unreadable(&listed.location, error))?;
        }
        Ok(decoder)
    }
}

impl Decoder {
    fn open(&mut self, scan: &Scan, file: &OpenFile, group: usize, ranges: VerifiedRanges) -> Result<(), ParquetError> {
        let (leaves, mut others) = (file.footer.parquet_schema(), Vec::new());
        for (column, flat) in self.columns.iter().zip(&mut self.flat) {
            let &Column::Stored(root, _) = column else { continue };
            let (kind, chunks) =
                (file.footer.schema().field(root).data_type(), file.footer.metadata().row_group(group));
            match (0..leaves.num_columns()).find(|&leaf| leaves.get_column_root_idx(leaf) == root) {
                Some(leaf) if flat::reads(chunks.column(leaf), kind) => {
                    *flat =
                        Some(Flat::new(pages::open(file, &ranges, group, leaf)?, chunks.column(leaf), kind.clone()));
                }
                _ => others.push(root),
            }
        }
        if !others.is_empty() {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(ranges, file.footer.clone())
                .with_row_groups(vec![group])
                .with_projection(ProjectionMask::roots(leaves, others))
                .with_batch_size(scan.batch_size);
            self.reader = Some(reader.build()?);
        }
        Ok(())
    }

    /// The selected rows of the next batch, which may be none, and how many rows it had.
    pub(super) fn next(&mut self, scan: &Scan, selection: &Selection) -> Result<Option<(RecordBatch, usize)>> {
        let rows = scan.batch_size.min(self.part.rows - self.rows_done);
        if rows == 0 {
            return Ok(None);
        }
        let packed = self.read(scan, rows)?;
        let (arrays, selected) = selection.apply(&packed, rows, &mut self.verdicts)?;
        let options = RecordBatchOptions::new().with_row_count(Some(selected));
        let batch = RecordBatch::try_new_with_options(selection.schema.clone(), arrays, &options)
            .map_err(|error| unreadable(&scan.file(self.part.file).location, error))?;
        self.rows_done += rows;
        if self.rows_done == self.part.rows && self.may_cache {
            self.fill_cache(scan);
        }
        // An operator counts the page behind a view again for each batch.
        Ok(Some((if scan.is_frugal { views::compact(&batch)? } else { batch }, rows)))
    }

    fn read(&mut self, scan: &Scan, rows: usize) -> Result<Vec<Packed>> {
        let failed = |error: ParquetError| unreadable(&scan.file(self.part.file).location, error);
        let read = self.reader.as_mut().and_then(Iterator::next).transpose().map_err(|error| failed(error.into()))?;
        let read = read.filter(|batch| batch.num_rows() == rows);

        let mut batch = Vec::with_capacity(self.columns.len());
        for ((field, column), flat) in scan.output.fields().iter().zip(&mut self.columns).zip(&mut self.flat) {
            batch.push(match column {
                Column::Constant(value) => Packed::Whole(value.to_array_of_size(rows)?),
                Column::Cached(cached) => cached[self.rows_done / scan.batch_size].clone(),
                Column::Stored(_, kept) => {
                    let mut packed = match (flat, read.as_ref().and_then(|batch| batch.column_by_name(field.name()))) {
                        (Some(flat), _) => flat.next(rows).map_err(failed)?,
                        (None, Some(array)) => Packed::Whole(array.clone()),
                        (None, None) => return Err(failed(ParquetError::EOF("it has too few rows".to_owned()))),
                    };
                    if packed.kind() != field.data_type() {
                        packed = Packed::Whole(cast(&packed.unpack(None)?, field.data_type())?);
                    }
                    kept.extend(self.may_cache.then(|| packed.narrowed()));
                    packed
                }
            });
        }
        Ok(batch)
    }

    fn fill_cache(&mut self, scan: &Scan) {
        for (field, column) in scan.output.fields().iter().zip(self.columns.drain(..)) {
            if let Column::Stored(_, batches) = column {
                let mut footprint = Footprint::default();
                let bytes = batches.iter().map(|packed| packed.bytes(&mut footprint)).sum();
                scan.core.cache.insert(self.part.key(scan, field), Arc::new(batches), bytes);
            }
        }
    }
}

fn roots(columns: &[Column]) -> Vec<usize> {
    columns.iter().filter_map(|column| if let Column::Stored(root, _) = column { Some(*root) } else { None }).collect()
}

/// Casts, and fails on a value that does not fit, where Arrow's default would make it null.
pub(super) fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}
