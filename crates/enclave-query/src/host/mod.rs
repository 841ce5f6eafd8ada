//! The host: storage, brokers, spill files and threads.
//!
//! It is the one seam between an enclave and a plain Linux process. Each side defines the same
//! names.

mod file;
#[cfg(not(target_env = "sgx"))]
mod native;
#[cfg(target_env = "sgx")]
mod sgx;
mod task;

use std::sync::{Mutex, PoisonError};

pub(crate) use self::file::HostFile;
#[cfg(not(target_env = "sgx"))]
pub(crate) use self::native::{Host, READ_SIZE, Read, SPILL_WRITE_SIZE, SpillWrite, Upload};
#[cfg(target_env = "sgx")]
pub(crate) use self::sgx::{
    AcceptedStream, Host, READ_SIZE, Read, SPILL_WRITE_SIZE, SpillWrite, Upload, WorkerStream,
};
#[cfg(target_env = "sgx")]
pub use self::sgx::{Lanes, Lease, Listener};
pub(crate) use self::task::Task;
use crate::{Result, panic};

impl Host {
    /// The process's one host, which the first call sets up with at most `threads` threads.
    pub(crate) fn get(threads: Option<usize>) -> Result<&'static Self> {
        static HOST: Mutex<Option<&'static Host>> = Mutex::new(None);
        let mut host = HOST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(host) = *host {
            return Ok(host);
        }
        let opened = Self::open(threads.unwrap_or(usize::MAX))?;
        panic::record_in_tasks();
        Ok(host.insert(Box::leak(Box::new(opened))))
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        Task::spawn(self.runtime(), work)
    }

    pub(crate) fn threads(&self) -> usize {
        self.runtime().metrics().num_workers()
    }
}
