//! Accepts connections, and bounds their number.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use enclave_query::Engine;
use enclave_query::internal::Listener;
use enclave_query_ring::enclave as ring;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::admission::{Admission, MAX_CONNECTIONS};
use crate::connection::{self, Shared};
use crate::standing::{SharedStanding, Standing};
use crate::work;

/// Connections of parties that no owner has vouched for. Anyone can connect, so past this limit a
/// newcomer takes the place of one that has had time for its handshake.
const MAX_STRANGERS: usize = 128;
const GRACE: Duration = Duration::from_secs(1);

const TIME_LIMIT: Duration = Duration::from_secs(3600);

struct Connection {
    task: JoinHandle<()>,
    standing: SharedStanding,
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
    let session = engine.session();
    let lanes = session.lanes().map_err(|error| error.detail().to_owned())?;
    // A silent broker is then named as the cause, just before the time limit would be.
    session.set_broker_patience(time_limit / 10 * 9);
    let (drain, draining) = watch::channel(());
    let served = if is_worker {
        let (worker, listener) = session.worker(lanes);
        lanes.run(accept(listener.clone(), drain, |socket, standing| {
            tokio::spawn(work::serve(
                worker.clone(),
                listener.clone(),
                socket,
                standing,
            ))
        }))
    } else {
        let (memory, threads) = session.capacity();
        let shared = Arc::new(Shared {
            listener: session.listener(),
            session,
            lanes,
            admission: Admission::new(memory, threads),
            time_limit,
            draining,
        });
        lanes.run(accept(
            shared.listener.clone(),
            drain,
            |socket, standing| tokio::spawn(connection::serve(shared.clone(), socket, standing)),
        ))
    };
    Ok(served.ok_or("a step of a query goes on long after the query has ended")??)
}

/// Serves until the host gives no more connections, and then lets the running queries end.
async fn accept(
    listener: Listener,
    drain: watch::Sender<()>,
    serve: impl Fn(ring::Socket, SharedStanding) -> JoinHandle<()>,
) -> Result<(), ring::Error> {
    let mut connections = Vec::new();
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
        while !make_room(&mut connections) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let standing = SharedStanding::new();
        let task = serve(socket, standing.clone());
        connections.push(Connection { task, standing });
    }
    drop(drain);
    futures::future::join_all(connections.into_iter().map(|connection| connection.task)).await;
    Ok(())
}

/// Returns whether there is room for a newcomer, if need be in the place of the oldest stranger.
fn make_room(connections: &mut Vec<Connection>) -> bool {
    connections.retain(|connection| !connection.task.is_finished());
    let standings = || {
        connections
            .iter()
            .map(|connection| connection.standing.get())
    };
    let strangers = standings().filter(|it| *it != Standing::Known).count();
    if strangers < MAX_STRANGERS && connections.len() < MAX_CONNECTIONS + MAX_STRANGERS {
        return true;
    }
    let has_had_time = |it| matches!(it, Standing::Stranger(since) if since.elapsed() > GRACE);
    let oldest = standings().position(has_had_time);
    oldest
        .map(|index| connections.remove(index).task.abort())
        .is_some()
}
