use bytes::{Buf, Bytes};
use enclave_query_dataset::Verified;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::{Error, Result};

/// Some ranges of a file, all verified. It is all that any reader of Parquet is ever given.
#[derive(Clone)]
pub struct VerifiedRanges {
    file_size: u64,
    ranges: Vec<(u64, Bytes)>,
}

impl VerifiedRanges {
    /// Takes each range with its offset in the file.
    pub fn new(file_size: u64, ranges: impl IntoIterator<Item = (u64, Verified<Vec<u8>>)>) -> Self {
        let ranges = ranges
            .into_iter()
            .map(|(offset, bytes)| (offset, bytes.into_inner().into()));
        Self {
            file_size,
            ranges: ranges.collect(),
        }
    }

    /// From `start` to the end of the range that holds it.
    pub(crate) fn tail(&self, start: u64) -> Result<Bytes> {
        let holds = |(offset, bytes): &&(u64, Bytes)| {
            (*offset..offset + bytes.len() as u64).contains(&start)
        };
        let (offset, bytes) = self.ranges.iter().find(holds).ok_or(Error::OutsideChunk)?;
        Ok(bytes.slice((start - offset) as usize..))
    }
}

impl Length for VerifiedRanges {
    fn len(&self) -> u64 {
        self.file_size
    }
}

impl ChunkReader for VerifiedRanges {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.tail(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        let tail = self.tail(start)?;
        if tail.len() < length {
            return Err(Error::OutsideChunk.into());
        }
        Ok(tail.slice(..length))
    }
}
