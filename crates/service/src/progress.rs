//! When a query's progress is reported. The clock alone decides, so that the host learns nothing
//! from a report's time.

use enclave_query::internal::Gauge;
use enclave_query_protocol::service::{PROGRESS_PERIOD, Reply};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

pub(crate) struct Reports {
    gauge: Option<Gauge>,
    ticks: Interval,
}

impl Reports {
    /// Without a gauge there are none.
    pub(crate) fn start(gauge: Option<Gauge>) -> Self {
        let mut ticks = interval_at(Instant::now() + PROGRESS_PERIOD, PROGRESS_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self { gauge, ticks }
    }

    /// Waits until the next is due. Dropping the future loses none.
    pub(crate) async fn next(&mut self) -> Option<Reply> {
        let gauge = self.gauge.as_ref()?;
        self.ticks.tick().await;
        Some(Reply::Progress(gauge.read()))
    }
}
