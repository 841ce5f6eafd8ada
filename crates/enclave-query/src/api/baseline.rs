//! The benchmarks' baseline. No enclave holds this code.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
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
        // DataFusion's own scan gets its filters from this rule.
        let mut rules = state.physical_optimizers().to_vec();
        rules.insert(0, Arc::new(FilterPushdown::new()));
        let plain = SessionStateBuilder::new()
            .with_config(state.config().clone())
            .with_default_features()
            .with_analyzer_rules(state.analyzer().rules.clone())
            .with_optimizer_rules(state.optimizers().to_vec())
            .with_query_planner(state.query_planner().clone())
            .with_physical_optimizer_rules(rules)
            .with_runtime_env(runtime);
        Ok(SessionContext::new_with_state(plain.build()))
    }
}
