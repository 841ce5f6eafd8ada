use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};

use crate::pipeline::Options;
use crate::{Engine, Result};

/// The settings of an [`Engine`]. Each has a default that suits the image and the machine.
///
/// ```no_run
/// let engine = enclave_query::Engine::builder().threads(4).memory(2 << 30).build()?;
/// # Ok::<(), enclave_query::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct EngineBuilder(Options);

impl Engine {
    /// Starts from the default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }
}

impl EngineBuilder {
    /// The most threads that a query is split among. The default is one for each core, within the
    /// image's number.
    pub fn threads(mut self, threads: usize) -> Self {
        self.0.threads = Some(threads);
        self
    }

    /// The most bytes that queries and the cache use together. The default is all that the heap
    /// allows.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.0.memory = Some(bytes);
        self
    }

    /// The most bytes of footers and decoded columns to keep between queries. They give way to
    /// running queries.
    ///
    /// The default is half of the memory. With zero, each query fetches, verifies and decrypts all
    /// that it uses.
    pub fn cache(mut self, bytes: usize) -> Self {
        self.0.cache = Some(bytes);
        self
    }

    /// The rows in a batch. The default is 8,192.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.0.batch_size = Some(rows);
        self
    }

    /// Compiles in an owner, with the public key that `enclave-query owner export` prints.
    ///
    /// The host chooses the deployment. Without this call it could stand in for an owner, with a
    /// broker and tables of its own. With it, [`build`](Self::build) refuses any deployment but the
    /// one that these calls name.
    pub fn owner(mut self, name: &str, public_key: &str) -> Self {
        self.0.owners.push((name.to_owned(), public_key.to_owned()));
        self
    }

    /// Adds a scalar function.
    pub fn scalar_function(mut self, function: ScalarUDF) -> Self {
        self.0.scalars.push(function);
        self
    }

    /// Adds an aggregate function.
    pub fn aggregate_function(mut self, function: AggregateUDF) -> Self {
        self.0.aggregates.push(function);
        self
    }

    /// Adds a window function.
    pub fn window_function(mut self, function: WindowUDF) -> Self {
        self.0.windows.push(function);
        self
    }

    /// For tests: turns off our optimizer rules, pruning and decoders, so that any query can be
    /// checked against the plain path. The service has no flag for it.
    #[doc(hidden)]
    pub fn plain_path(mut self) -> Self {
        self.0.is_plain = true;
        self
    }

    /// For tests: gives every query the plan of a second attempt, with joins that sort.
    #[doc(hidden)]
    pub fn low_memory(mut self) -> Self {
        self.0.is_low_memory = true;
        self
    }

    /// For tests: has an operator spill once it holds this many bytes.
    #[doc(hidden)]
    pub fn spill_after(mut self, bytes: usize) -> Self {
        self.0.spill_after = Some(bytes);
        self
    }

    /// For tests: splits each query as for this many threads, though there be fewer cores.
    #[doc(hidden)]
    pub fn partitions(mut self, partitions: usize) -> Self {
        self.0.partitions = Some(partitions);
        self
    }

    /// Makes the engine. The first one in a process starts the threads that all of them share, and
    /// gets a quote.
    pub fn build(self) -> Result<Engine> {
        Engine::new(self.0)
    }
}
