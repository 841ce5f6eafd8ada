use std::sync::Arc;

use datafusion::execution::SessionState;
use enclave_query_protocol::Kind;

use super::settings::{self, Options};
use crate::grants::{Grant, Owners};
use crate::host::Host;
use crate::memory::{self, Cache};
use crate::scan::{Execution, Meter};
use crate::{Error, Result};

/// What all the sessions of one engine share.
pub(crate) struct Resources {
    pub(crate) host: &'static Host,
    pub(super) owners: Arc<Owners>,
    pub(super) cache: Arc<Cache>,
    /// Functions, rules, settings and the memory pool. Each execution works on a copy.
    pub(crate) state: SessionState,
    /// The bytes that queries and the cache may use together.
    pub(crate) memory: usize,
    pub(super) has_own_functions: bool,
}

impl Resources {
    pub(crate) fn new(options: Options) -> Result<Self> {
        if options.threads == Some(0) || options.batch_size == Some(0) {
            return Err(Error::new(
                Kind::Internal,
                "the threads and the batch size must be at least 1",
            ));
        }
        let host = Host::get(options.threads)?;
        host.require_owners(&options.owners)?;
        let memory = memory::budget(options.memory);
        let cache = Arc::new(Cache::new(options.cache.unwrap_or(memory / 2).min(memory)));
        let own_functions =
            options.scalars.len() + options.aggregates.len() + options.windows.len();
        Ok(Self {
            host,
            owners: Arc::new(Owners::new(host)),
            state: settings::state(options, host, memory, &cache)?,
            cache,
            memory,
            has_own_functions: own_functions > 0,
        })
    }

    /// `meter` has run since the grant was asked for.
    pub(super) fn execution(&self, grant: Grant, meter: Meter) -> Arc<Execution> {
        Arc::new(Execution::new(
            grant,
            meter,
            self.host,
            self.owners.clone(),
            self.cache.clone(),
        ))
    }
}
