//! Reads ranges of a file, and hands on only what its block list vouches for.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use enclave_query_dataset::{BlockList, Damage, Verified};
use enclave_query_protocol::Kind;

use super::{Execution, Scan};
use crate::host::{HostFile, READ_SIZE, Read};
use crate::{Error, Result};

/// One range of a file on its way in, as one or more reads.
pub(super) struct Fetch {
    range: Range<u64>,
    reads: Vec<(Read, InFlight)>,
    execution: Arc<Execution>,
}

/// A range as the host gave it.
pub(super) struct Arrived {
    offset: u64,
    pub(super) unverified: Vec<u8>,
    execution: Arc<Execution>,
}

/// Counts one read as in flight for as long as it exists.
struct InFlight(Arc<Execution>);

impl Fetch {
    pub(super) fn start(scan: &Scan, file: &HostFile, range: Range<u64>) -> Self {
        let execution = &scan.execution;
        let read = |start: u64| {
            execution.meter.read_started();
            (
                execution
                    .host
                    .read(file, start..range.end.min(start + READ_SIZE)),
                InFlight(execution.clone()),
            )
        };
        let reads = range
            .clone()
            .step_by(READ_SIZE as usize)
            .map(read)
            .collect();
        Self {
            range,
            reads,
            execution: execution.clone(),
        }
    }

    pub(super) fn reads(&self) -> usize {
        self.reads.len()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.reads.iter().all(|(read, _)| read.is_ready())
    }

    pub(super) async fn arrive(self) -> Result<Arrived> {
        let start = Instant::now();
        let length = self.range.end - self.range.start;
        let mut bytes = Vec::with_capacity(length as usize);
        for (read, _in_flight) in self.reads {
            read.append_to(&mut bytes).await?;
        }
        self.execution.meter.fetched(length, start.elapsed());
        Ok(Arrived {
            offset: self.range.start,
            unverified: bytes,
            execution: self.execution,
        })
    }
}

impl Arrived {
    pub(super) fn verify(
        self,
        file: &HostFile,
        blocks: &BlockList,
    ) -> Result<(u64, Verified<Vec<u8>>)> {
        let start = Instant::now();
        let verified = blocks
            .verify(self.offset, self.unverified)
            .map_err(|damage| damaged(file, &damage))?;
        self.execution.meter.verified(start.elapsed());
        Ok((self.offset, verified))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.meter.read_ended();
    }
}

/// A file that is missing has been tampered with, unless its owner says that `gc` removed it. The
/// broker says so in answer to a request for the file's key.
pub(super) async fn explain_loss(scan: &Scan, file: usize, error: Error) -> Error {
    if error.kind() != Kind::Integrity {
        return error;
    }
    match scan.execution.owners.release(&scan.table, &[file]).await {
        Err(cause) if cause.kind() == Kind::Storage => cause,
        _ => error,
    }
}

pub(super) fn damaged(file: &HostFile, damage: &Damage) -> Error {
    Error::new(
        Kind::Integrity,
        format_args!("{file} is not what the owner committed: {damage}"),
    )
}
