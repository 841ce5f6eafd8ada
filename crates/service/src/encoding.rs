//! Arrow IPC: parameters on their way in, and results on their way out.

use enclave_query::arrow::array::RecordBatch;
use enclave_query::arrow::datatypes::{Schema, SchemaRef};
use enclave_query::arrow::ipc::reader::StreamReader;
use enclave_query::arrow::ipc::writer::StreamWriter;
use enclave_query::datafusion::common::ScalarValue;
use enclave_query::internal::{plain_batch, plain_schema};
use enclave_query::{Query, Result};
use enclave_query_protocol::{Failure, Kind};

/// Binds the values in a frame of parameters.
pub(crate) fn bind(mut query: Query, frame: &[u8]) -> Result<Query> {
    if frame.is_empty() {
        return Ok(query);
    }
    // Arrow's reader panics on some malformed streams.
    let first = std::panic::catch_unwind(|| StreamReader::try_new(frame, None).ok()?.next()?.ok());
    let row = first.ok().flatten().filter(|batch| batch.num_rows() == 1);
    let row =
        row.ok_or_else(|| Failure::new(Kind::Sql, "the parameters are not one row of Arrow data"))?;
    for (field, column) in row.schema().fields().iter().zip(row.columns()) {
        query = query.bind(field.name(), ScalarValue::try_from_array(column, 0)?);
    }
    Ok(query)
}

/// Turns a result into one IPC stream, piece by piece.
pub(crate) struct Encoder {
    schema: SchemaRef,
    writer: StreamWriter<Vec<u8>>,
}

impl Encoder {
    pub(crate) fn new(schema: &Schema) -> Result<Self> {
        let schema = plain_schema(schema);
        Ok(Self {
            writer: StreamWriter::try_new(Vec::new(), &schema)?,
            schema,
        })
    }

    pub(crate) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(self.writer.write(&plain_batch(batch, &self.schema)?)?)
    }

    /// The bytes that have not been taken.
    pub(crate) fn waiting(&self) -> usize {
        self.writer.get_ref().len()
    }

    pub(crate) fn take(&mut self) -> Vec<u8> {
        std::mem::take(self.writer.get_mut())
    }

    pub(crate) fn finish(self) -> Result<Vec<u8>> {
        Ok(self.writer.into_inner()?)
    }
}
