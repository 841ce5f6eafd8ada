//! A view of what a query has cost, while it still runs.

use std::sync::{Arc, OnceLock, Weak};

use enclave_query_protocol::service::Progress;

use crate::scan::Execution;

/// Reads one query's progress, and keeps nothing of the query alive. Clones are the same gauge.
#[derive(Clone, Default)]
pub struct Gauge(Arc<OnceLock<Weak<Execution>>>);

impl Gauge {
    /// There are no figures before the grant, after the end, or where statistics are withheld.
    pub fn read(&self) -> Option<Progress> {
        let execution = self.0.get()?.upgrade()?;
        Some(execution.meter.read().into())
    }

    /// Only a `Disclosure` may do this.
    pub(super) fn attach(&self, execution: &Arc<Execution>) {
        self.0.get_or_init(|| Arc::downgrade(execution));
    }
}
