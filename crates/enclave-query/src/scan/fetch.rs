//! Reads ranges of a file, and hands on only what its block list vouches for.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use enclave_query_dataset::{BLOCK_SIZE, BlockList, Damage, Verified};
use enclave_query_protocol::Kind;

use super::Scan;
use crate::execution::Execution;
use crate::platform::{Place, READ_SIZE, Read};
use crate::{Error, Result};

/// One range of a file on its way in, as one or more reads.
pub(super) struct Fetch {
    range: Range<u64>,
    reads: Vec<(Read, InFlight)>,
    execution: Arc<Execution>,
}

/// Counts one read as in flight for as long as it exists.
struct InFlight(Arc<Execution>);

/// Some ranges of a file, all verified. It is all that any reader of Parquet is ever given.
#[derive(Clone)]
pub(super) struct VerifiedRanges {
    size: u64,
    ranges: Vec<(u64, Bytes)>,
}

impl Fetch {
    pub(super) fn start(scan: &Scan, place: &Place, range: Range<u64>) -> Self {
        let execution = &scan.execution;
        let read = |start: u64| {
            execution.meter.read_started();
            (scan.core.host.read(place, start..range.end.min(start + READ_SIZE)), InFlight(execution.clone()))
        };
        let reads = range.clone().step_by(READ_SIZE as usize).map(read).collect();
        Self { range, reads, execution: execution.clone() }
    }

    pub(super) fn reads(&self) -> usize {
        self.reads.len()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.reads.iter().all(|(read, _)| read.is_ready())
    }

    /// The bytes as the host gave them.
    pub(super) async fn unverified(self) -> Result<Vec<u8>> {
        let (start, length) = (Instant::now(), self.range.end - self.range.start);
        let mut bytes = Vec::with_capacity(length as usize);
        for (read, _in_flight) in self.reads {
            read.append_to(&mut bytes).await?;
        }
        self.execution.meter.fetched(length, start.elapsed());
        Ok(bytes)
    }

    pub(super) async fn verified(self, place: &Place, blocks: &BlockList) -> Result<(u64, Verified<Vec<u8>>)> {
        let (offset, execution) = (self.range.start, self.execution.clone());
        let bytes = self.unverified().await?;
        let start = Instant::now();
        let verified = blocks.verify(offset, bytes).map_err(|damage| damaged(place, &damage))?;
        execution.meter.verified(start.elapsed());
        Ok((offset, verified))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.meter.read_ended();
    }
}

/// Widens `ranges` to whole blocks, and joins those that touch or have only one block between them.
pub(super) fn coalesce(blocks: &BlockList, ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.map(|range| blocks.covering(&range)).filter(|range| !range.is_empty()).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, joined| {
        let is_near = next.start <= joined.end + BLOCK_SIZE;
        if is_near {
            joined.end = joined.end.max(next.end);
        }
        is_near
    });
    ranges
}

pub(super) fn damaged(place: &Place, damage: &Damage) -> Error {
    Error::new(Kind::Integrity, format_args!("{place} is not what the owner committed: {damage}"))
}

impl VerifiedRanges {
    pub(super) fn new(size: u64, ranges: impl IntoIterator<Item = (u64, Verified<Vec<u8>>)>) -> Self {
        Self { size, ranges: ranges.into_iter().map(|(offset, bytes)| (offset, bytes.into_inner().into())).collect() }
    }

    /// From `start` to the end of the range that holds it.
    pub(super) fn tail(&self, start: u64) -> Result<Bytes, ParquetError> {
        let holds = |(offset, bytes): &&(u64, Bytes)| (*offset..offset + bytes.len() as u64).contains(&start);
        let (offset, bytes) = self.ranges.iter().find(holds).ok_or_else(outside)?;
        Ok(bytes.slice((start - offset) as usize..))
    }
}

impl Length for VerifiedRanges {
    fn len(&self) -> u64 {
        self.size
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
        Some(self.tail(start)?)
            .filter(|bytes| length <= bytes.len())
            .map(|bytes| bytes.slice(..length))
            .ok_or_else(outside)
    }
}

fn outside() -> ParquetError {
    ParquetError::General("a page lies outside its column chunk".to_owned())
}
