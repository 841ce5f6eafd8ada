//! Both sides: the TPC-H queries, and the lines that the benchmark's driver exchanges with the
//! program that it times.
#![forbid(unsafe_code)]

pub mod queries;
pub mod stages;

use serde::{Deserialize, Serialize};

/// The tables of TPC-H.
pub const TABLES: [&str; 8] = [
    "region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem",
];

/// One line of JSON from the driver. It holds no SQL: a program that ran the host's SQL would give
/// it the data.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    /// Runs the query with this number.
    Query(usize, Mode),
    /// Runs it too, and answers with its plan and what each step cost.
    Explain(usize, Mode),
    /// Reads all columns of all tables into Arrow batches, all tables at once and with nothing
    /// cached.
    Load,
    /// Loads as [`Job::Load`] does, and keeps the batches for [`Mode::Eager`].
    Keep,
    /// Answers once the program can run a query.
    Ready,
}

/// Where a query's data comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Nothing is cached: every key is released, and every byte is fetched, verified and decrypted.
    Cold,
    /// The engine has its default cache.
    Warm,
    /// The tables that [`Job::Keep`] loaded.
    Eager,
}

/// One line of JSON in answer to a [`Job`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The error's kind, if the job failed.
    pub error: Option<String>,
    /// The result, as text.
    pub rows: Vec<Vec<String>>,
    /// The time from the call to its return.
    pub seconds: f64,
    /// Bytes read from storage.
    pub bytes_read: u64,
    /// Enclave exits.
    pub exits: u64,
}
