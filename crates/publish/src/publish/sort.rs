//! Sorts a partition's rows in memory, a run at a time, so that each row group has narrow bounds.
//! Nothing is spilled, since that would put plaintext on the disk.

use arrow::array::RecordBatch;
use arrow::compute::{SortOptions, interleave_record_batch};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

use super::plan::Plan;
use super::rows::{Rows, batch_rows};
use crate::error::some_of;
use crate::intervals::WITH_MONTHS;
use crate::{Error, Result};

const RUN_BYTES: usize = 1 << 30;

/// What a row's place in the order takes, beside its key.
const BYTES_PER_ROW: usize = 48;

const ASCENDING: SortOptions = SortOptions {
    descending: false,
    nulls_first: false,
};

/// Passes rows on as they come if it has no key.
pub(super) struct Sorter<'a> {
    plan: &'a Plan,
    stored: SchemaRef,
    keys: Vec<usize>,
    run: Vec<RecordBatch>,
    bytes: usize,
}

pub(super) fn check_keys(names: &[String], schema: &Schema) -> Result<()> {
    for name in names {
        let Ok(field) = schema.field_with_name(name) else {
            let columns = some_of(schema.fields().iter().map(|field| field.name()));
            let cause = format!("--sort-by names {name:?}, and the columns are {columns}");
            return Err(Error::Mismatch(cause));
        };
        if field.data_type().is_nested() || *field.data_type() == WITH_MONTHS {
            let cause = format!("--sort-by names {name:?}, whose type has no bounds to skip by");
            return Err(Error::Mismatch(cause));
        }
    }
    Ok(())
}

impl<'a> Sorter<'a> {
    /// A key that is not `stored` is the partition's, and so has one value.
    pub(super) fn new(plan: &'a Plan, stored: SchemaRef, keys: &[String]) -> Self {
        let keys = keys.iter().filter_map(|name| stored.index_of(name).ok());
        Self {
            plan,
            keys: keys.collect(),
            stored,
            run: Vec::new(),
            bytes: 0,
        }
    }

    pub(super) fn add(
        &mut self,
        rows: Rows<'a>,
        take: &mut impl FnMut(Rows<'a>) -> Result<()>,
    ) -> Result<()> {
        if self.keys.is_empty() {
            return take(rows);
        }
        let columns = rows.convert(self.plan, &self.stored)?;
        let batch = RecordBatch::try_new(self.stored.clone(), columns).map_err(unsortable)?;
        self.bytes += batch.get_array_memory_size() + BYTES_PER_ROW * batch.num_rows();
        self.run.push(batch);
        match self.bytes >= RUN_BYTES {
            true => self.end_run(take),
            false => Ok(()),
        }
    }

    /// Rows with equal keys keep their order.
    pub(super) fn end_run(&mut self, take: &mut impl FnMut(Rows<'a>) -> Result<()>) -> Result<()> {
        let run = std::mem::take(&mut self.run);
        let bytes = std::mem::take(&mut self.bytes);
        let order = self.order(&run).map_err(unsortable)?;
        let row_bytes = bytes / order.len().max(1);
        let batches: Vec<_> = run.iter().collect();
        for rows in order.chunks(batch_rows(row_bytes)) {
            let batch = interleave_record_batch(&batches, rows).map_err(unsortable)?;
            take(Rows::Sorted {
                batch,
                bytes: row_bytes.saturating_sub(BYTES_PER_ROW) * rows.len(),
            })?;
        }
        Ok(())
    }

    /// Each row as its batch and its index there.
    fn order(&self, run: &[RecordBatch]) -> Result<Vec<(usize, usize)>, ArrowError> {
        let types = self
            .keys
            .iter()
            .map(|&key| self.stored.field(key).data_type());
        let fields = types.map(|kind| SortField::new_with_options(kind.clone(), ASCENDING));
        let converter = RowConverter::new(fields.collect())?;
        let keys_of =
            |batch: &RecordBatch| converter.convert_columns(batch.project(&self.keys)?.columns());
        let keys = run.iter().map(keys_of).collect::<Result<Vec<_>, _>>()?;
        let mut rows = Vec::new();
        for (batch, keys) in keys.iter().enumerate() {
            rows.extend((0..).zip(keys).map(|(row, key)| (key.data(), batch, row)));
        }
        rows.sort_unstable();
        Ok(rows
            .into_iter()
            .map(|(_, batch, row)| (batch, row))
            .collect())
    }
}

fn unsortable(error: ArrowError) -> Error {
    Error::Mismatch(format!("--sort-by cannot sort these rows: {error}"))
}
