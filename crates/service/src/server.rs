//! Accepts connections, and bounds their number.

use std::collections::VecDeque;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use enclave_query::Engine;
use enclave_query::internal::Listener;
use enclave_query_ring::enclave as ring;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::admission::Admission;
use crate::connection::{self, Shared};
use crate::work;

/// Connections of analysts or enclaves whom an owner knows, and of everyone else. Anyone can
/// connect, so past its limit a newcomer takes the place of the oldest connection of the second
/// kind.
const MAX_CONNECTIONS: usize = 256;
const MAX_STRANGERS: usize = 64;

const TIME_LIMIT: Duration = Duration::from_secs(3600);

struct Connection {
    task: JoinHandle<()>,
    is_known: Arc<AtomicBool>,
}

pub(crate) fn run(arguments: impl Iterator<Item = String>) -> Result<(), Box<dyn Error>> {
    let mut arguments = arguments.peekable();
    let is_worker = arguments.next_if_eq("--worker").is_some();
    let mut builder = Engine::builder();
    let mut time_limit = TIME_LIMIT;
    while let Some(flag) = arguments.next() {
        let value: usize = arguments
            .next()
            .and_then(|value| value.parse().ok())
            .ok_or("a flag lacks its number")?;
        match flag.as_str() {
            "--threads" => builder = builder.threads(value),
            "--memory" => builder = builder.memory(value),
            "--cache" => builder = builder.cache(value),
            "--time-limit" => time_limit = Duration::from_millis(value as u64),
            _ => return Err("unknown flag".into()),
        }
    }
    // No data has entered yet, so the host may know why the engine did not start.
    let engine = builder.build().map_err(|error| error.detail().to_owned())?;
    let (drain, draining) = watch::channel(());
    if is_worker {
        let (worker, listener) = engine.session().worker();
        let accepting = accept(listener.clone(), drain, move |socket, is_known| {
            tokio::spawn(work::serve(
                worker.clone(),
                listener.clone(),
                socket,
                is_known,
            ))
        });
        return Ok(engine.block_on(async { tokio::spawn(accepting).await })??);
    }
    let session = engine.session();
    let listener = session.listener();
    let (memory, threads) = session.capacity();
    let shared = Arc::new(Shared {
        session,
        listener,
        admission: Admission::new(memory, threads),
        time_limit,
        draining,
    });
    let accepting = accept(shared.listener.clone(), drain, move |socket, is_known| {
        tokio::spawn(connection::serve(shared.clone(), socket, is_known))
    });
    Ok(engine.block_on(async { tokio::spawn(accepting).await })??)
}

/// Serves until the host gives no more connections, and then lets the running queries end.
async fn accept(
    listener: Listener,
    drain: watch::Sender<()>,
    serve: impl Fn(ring::Socket, Arc<AtomicBool>) -> JoinHandle<()>,
) -> Result<(), ring::Error> {
    let mut connections = VecDeque::<Connection>::new();
    loop {
        let socket = match listener.accept().await {
            Ok(socket) => socket,
            Err(ring::Error::Missing) => break,
            Err(ring::Error::Failed(_)) => {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
            Err(violation) => return Err(violation),
        };
        connections.retain(|connection| !connection.task.is_finished());
        let strangers = || {
            connections
                .iter()
                .enumerate()
                .filter(|(_, connection)| !connection.is_known.load(Relaxed))
        };
        if connections.len() >= MAX_CONNECTIONS || strangers().count() >= MAX_STRANGERS {
            let oldest = strangers().next().map(|(index, _)| index);
            let Some(oldest) = oldest.and_then(|index| connections.remove(index)) else {
                continue;
            };
            oldest.task.abort();
        }
        let is_known = Arc::new(AtomicBool::new(false));
        let task = serve(socket, is_known.clone());
        connections.push_back(Connection { task, is_known });
    }
    drop(drain);
    futures::future::join_all(connections.into_iter().map(|connection| connection.task)).await;
    Ok(())
}
