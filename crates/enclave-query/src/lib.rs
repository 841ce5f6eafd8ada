//! In the enclave: SQL over encrypted Parquet, with keys that only attestation releases.
//!
//! ```no_run
//! fn main() -> enclave_query::Result<()> {
//!     let batches = enclave_query::execute("SELECT region, sum(salary) FROM people GROUP BY region")?;
//!     // The batches are inside the enclave. What the program prints, the host sees.
//!     println!("{} regions", batches.iter().map(|batch| batch.num_rows()).sum::<usize>());
//!     Ok(())
//! }
//! ```
//!
//! Built for `x86_64-fortanix-unknown-sgx`, that program attests to each owner's broker. Every
//! execution first asks the brokers for the tables that it names, and every block that it reads is
//! checked against the owner's manifest before it is parsed. So the host can cause an [`Error`],
//! but never a wrong answer.
//!
//! Built for Linux, the same program has no enclave and no broker. It opens the owner's own folder,
//! which `ENCLAVE_QUERY_DIR` names, and is for baselines and quick tests.
//!
//! [`Engine`] offers the rest: streaming, parameters, lazy data frames, eager loading, functions,
//! limits and delivery.
#![forbid(unsafe_code)]

// The layers, from the top down. Each imports only from those below it: `cargo xtask lint` checks.
mod api;

mod pipeline;

mod scan;
mod write;

mod memory;

mod grants;

mod host;

mod error;
mod excerpt;
mod panic;
mod process;

use std::sync::{Mutex, PoisonError};

pub use datafusion;
pub use datafusion::arrow;
pub use enclave_query_protocol::Kind as ErrorKind;
pub use enclave_query_protocol::service::{Input, Statistics, Trailer, WorkerStatistics};

pub use crate::api::{Engine, EngineBuilder, Query, Rows};
use crate::arrow::record_batch::RecordBatch;
pub use crate::error::{Error, Result};

/// What the service enclave needs beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::Session;
    #[cfg(target_env = "sgx")]
    pub use crate::host::{Lanes, Lease, Listener};
    #[cfg(target_env = "sgx")]
    pub use crate::pipeline::Worker;
    pub use crate::pipeline::{Gauge, plain_batch, plain_schema};
}

/// Runs one statement on a process-wide [`Engine`] with the default settings, and returns its whole
/// result.
///
/// It blocks, so do not call it from a task of that engine, such as a user-defined function.
///
/// ```no_run
/// let batches = enclave_query::execute("SELECT count(*) FROM hospital.patients WHERE age > 60")?;
/// # Ok::<(), enclave_query::Error>(())
/// ```
pub fn execute(sql: &str) -> Result<Vec<RecordBatch>> {
    static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);
    let engine = match &mut *ENGINE.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(engine) => engine.clone(),
        unbuilt => unbuilt.insert(Engine::builder().build()?).clone(),
    };
    engine.execute(sql)
}
