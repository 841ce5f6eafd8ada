//! Whether a connection may be closed to make room for another.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    /// No owner has vouched for the other end, which has had since then to prove itself.
    Stranger(Instant),
    /// The owners are being asked.
    Judged,
    Known,
}

/// A connection's standing, as its task and the listener both see it.
#[derive(Clone)]
pub(crate) struct SharedStanding(Arc<Mutex<Standing>>);

impl SharedStanding {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Standing::Stranger(Instant::now()).into()))
    }

    pub(crate) fn get(&self) -> Standing {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set(&self, standing: Standing) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = standing;
    }
}
