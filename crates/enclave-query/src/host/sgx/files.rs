//! Reads and writes of the host's files. What a read returns is whole, and is in no other way to be
//! trusted.

use std::ops::Range;

use enclave_query_protocol::Kind;
use enclave_query_ring::abi::{LARGE_SLOT_SIZE, Operation, SMALL_SLOT_SIZE};
use enclave_query_ring::enclave::{self as ring, Call, Output, Ring};

use super::Host;
use super::block_on::block_on;
use crate::host::{HostFile, Task};
use crate::{Error, Result};

/// The most that one read returns.
pub(crate) const READ_SIZE: u64 = LARGE_SLOT_SIZE as u64;

/// The most that one write takes.
pub(crate) const SPILL_WRITE_SIZE: usize = SMALL_SLOT_SIZE;

/// A read that is on its way, or that will start when it is waited for.
pub(crate) struct Read {
    host: &'static Host,
    file: HostFile,
    range: Range<u64>,
    started: Option<Call>,
}

/// A write that may not have reached the disk yet.
pub(crate) struct SpillWrite(&'static Ring, Option<Call>);

impl Host {
    /// Starts a read if the ring has room to spare. The bytes then wait outside the enclave, and
    /// cost it no memory.
    pub(crate) fn read(&'static self, file: &HostFile, range: Range<u64>) -> Read {
        let (operation, input) = request(file, range.start);
        let started = self.ring.call_ahead(
            operation,
            input.as_bytes(),
            (range.end - range.start) as usize,
        );
        Read {
            host: self,
            file: file.clone(),
            range,
            started,
        }
    }

    pub(crate) fn write_spill(&self, file: u64, offset: u64, bytes: &[u8]) -> Result<SpillWrite> {
        let operation = Operation::WriteSpill { file, offset };
        let started = self.ring.call_ahead(operation, bytes, 0);
        if started.is_none() {
            block_on(self.ring, self.ring.call(operation, bytes, 0)).map_err(spill_failed)?;
        }
        Ok(SpillWrite(self.ring, started))
    }

    pub(crate) fn remove_spill(&self, file: u64) {
        let _inside = self.runtime.enter();
        self.ring.call_detached(Operation::RemoveSpill(file));
    }
}

impl Read {
    /// Whether the bytes have arrived.
    pub(crate) fn is_ready(&self) -> bool {
        self.started.as_ref().is_some_and(Call::is_finished)
    }

    /// Copies the bytes into the enclave, once.
    pub(crate) async fn append_to(self, bytes: &mut Vec<u8>) -> Result<()> {
        let Self {
            host,
            file,
            range,
            started,
        } = self;
        let length = (range.end - range.start) as usize;
        if let Some(call) = started {
            whole(&file, length, call.finish().await)?.append_to(bytes);
            return Ok(());
        }
        // A task always runs to its end, so the slot comes back even if the caller is never polled
        // again.
        let task = Task::spawn(&host.runtime, async move {
            let (operation, input) = request(&file, range.start);
            Ok(whole(
                &file,
                length,
                host.ring.call(operation, input.as_bytes(), length).await,
            )?
            .into_vec())
        });
        bytes.extend_from_slice(&task.await?);
        Ok(())
    }
}

impl SpillWrite {
    /// Blocks until the host says that it has the bytes.
    pub(crate) fn wait(self) -> Result<()> {
        self.1.map_or(Ok(()), |call| {
            block_on(self.0, call.finish())
                .map(drop)
                .map_err(spill_failed)
        })
    }
}

fn request(file: &HostFile, offset: u64) -> (Operation, String) {
    match file {
        HostFile::Storage(owner, location) => {
            (Operation::Read { offset }, format!("{owner}/{location}"))
        }
        HostFile::Spill(number) => (
            Operation::ReadSpill {
                file: *number,
                offset,
            },
            String::new(),
        ),
    }
}

fn whole(file: &HostFile, length: usize, output: Result<Output, ring::Error>) -> Result<Output> {
    match output {
        Ok(output) if output.length() == length => Ok(output),
        Ok(_) | Err(ring::Error::Missing) => Err(file.missing()),
        Err(error) => Err(failed(format_args!("cannot read {file}"), &error)),
    }
}

fn spill_failed(error: ring::Error) -> Error {
    failed(format_args!("cannot spill to the host's disk"), &error)
}

pub(super) fn failed(what: std::fmt::Arguments<'_>, error: &ring::Error) -> Error {
    let kind = if matches!(error, ring::Error::Violation(_)) {
        Kind::Integrity
    } else {
        Kind::Storage
    };
    Error::new(kind, format_args!("{what}: {error}"))
}
