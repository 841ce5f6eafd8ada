//! The benchmarks' baseline. No enclave holds this code.

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;

use crate::{Engine, Result};

impl Engine {
    /// A DataFusion context with this engine's settings and rules, for plain local files. It has
    /// none of the owner's tables, and keeps no footer between queries.
    #[doc(hidden)]
    pub fn plain_context(&self) -> Result<SessionContext> {
        let state = &self.session.resources.state;
        let pool = state.runtime_env().memory_pool.clone();
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .with_metadata_cache_limit(0)
            .build_arc()?;
        let plain = SessionStateBuilder::new()
            .with_config(state.config().clone())
            .with_default_features()
            .with_physical_optimizer_rules(state.physical_optimizers().to_vec())
            .with_runtime_env(runtime);
        Ok(SessionContext::new_with_state(plain.build()))
    }
}
