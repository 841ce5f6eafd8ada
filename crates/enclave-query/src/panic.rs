//! Why a task unwound.
//!
//! Some of DataFusion's operators share the `JoinError` of one task among several readers, and a
//! shared one does not give up its payload. So the cause is noted as the task unwinds.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Mutex, PoisonError};

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use enclave_query_optimizer::Cancellation;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task;

use crate::process;

/// How many causes are remembered. Each is asked for as soon as its task has ended.
const REMEMBERED: usize = 64;

static RECENT: Mutex<VecDeque<(task::Id, Panic)>> = Mutex::new(VecDeque::new());

#[derive(Clone)]
pub(crate) enum Panic {
    /// An allocation of this many bytes failed.
    Exhausted(usize),
    /// Its message may quote data.
    Bug(String),
}

struct Recorder;

type Output = Box<dyn Any + Send>;

impl Panic {
    pub(crate) fn of(payload: &(dyn Any + Send)) -> Self {
        if let Some(bytes) = process::exhausted(payload) {
            return Self::Exhausted(bytes);
        }
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied());
        Self::Bug(message.unwrap_or("no message").to_owned())
    }

    /// Why one of DataFusion's tasks unwound.
    pub(crate) fn of_task(id: task::Id) -> Self {
        let recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        let noted = recent.iter().find(|(task, _)| *task == id);
        noted.map_or_else(
            || Self::Bug("no message".to_owned()),
            |(_, panic)| panic.clone(),
        )
    }
}

/// Has every task that DataFusion spawns from now on note its panic, and heed its query's cancel.
pub(crate) fn record_in_tasks() {
    // Noting a failed allocation must not need another.
    RECENT
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .reserve(REMEMBERED);
    // A program that has set a tracer of its own keeps it.
    let _ = set_join_set_tracer(&Recorder);
}

impl JoinSetTracer for Recorder {
    fn trace_future(&self, future: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let noting = AssertUnwindSafe(future).catch_unwind();
        let noting = noting.map(|outcome| outcome.unwrap_or_else(note));
        Cancellation::current()
            .unwrap_or_default()
            .scope(noting)
            .boxed()
    }

    fn trace_block(
        &self,
        work: Box<dyn FnOnce() -> Output + Send>,
    ) -> Box<dyn FnOnce() -> Output + Send> {
        Box::new(|| std::panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(note))
    }
}

fn note(payload: Box<dyn Any + Send>) -> Output {
    if let Some(id) = task::try_id() {
        let panic = Panic::of(&*payload);
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        recent.truncate(REMEMBERED - 1);
        recent.push_front((id, panic));
    }
    resume_unwind(payload)
}
