//! How a coordinator gathers a team. A worker is sent nothing until every owner of the query has
//! vouched for it.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use enclave_query_attest::{peer_certificate, peer_key};
use enclave_query_protocol::broker::Certificate;
use enclave_query_protocol::worker::{Hello, JobId, Order};
use enclave_query_protocol::{Kind, PublicKey};
use futures::future::join_all;

use super::team::{self, Member, Team};
use crate::host::{Host, WorkerStream};
use crate::pipeline::plan::Granted;
use crate::pipeline::resources::Resources;
use crate::scan::LowMemory;
use crate::{Error, Result};

/// How long a worker that did not answer is left alone, so that not every query waits for it.
const BACKOFF: Duration = Duration::from_secs(60);

static BACKING_OFF: Mutex<BTreeMap<usize, (Instant, Error)>> = Mutex::new(BTreeMap::new());

/// Why these workers, by their numbers in the deployment, cannot take part.
pub(super) type LeftOut = BTreeMap<usize, Error>;

/// A worker that has proved which key it holds, and no more.
struct Candidate {
    stream: WorkerStream,
    key: PublicKey,
    certificate: Certificate,
}

/// Plans and the hashes of rows are the same only between enclaves of one version.
pub(super) fn version() -> String {
    format!(
        "{} on DataFusion {}",
        env!("CARGO_PKG_VERSION"),
        datafusion::DATAFUSION_VERSION
    )
}

pub(super) fn backing_off() -> LeftOut {
    let mut backing_off = BACKING_OFF.lock().unwrap_or_else(PoisonError::into_inner);
    backing_off.retain(|_, (since, _)| since.elapsed() < BACKOFF);
    backing_off
        .iter()
        .map(|(worker, (_, error))| (*worker, error.clone()))
        .collect()
}

/// Starts a job on all these workers, or says which of them to do without.
pub(super) async fn team(
    resources: &Resources,
    granted: &Granted,
    workers: &[usize],
) -> Result<Result<Arc<Team>, LeftOut>> {
    let host = resources.host;
    let candidates = match all(
        workers,
        join_all(workers.iter().map(|&worker| call(host, worker))).await,
    ) {
        Ok(candidates) => candidates,
        Err(left_out) => return Ok(Err(left_out)),
    };
    let certificates = candidates
        .iter()
        .map(|candidate| candidate.certificate.clone())
        .collect();
    let grants = match resources
        .owners
        .share(&granted.execution.grant, certificates)
        .await?
    {
        Ok(grants) => grants,
        Err(refused) => {
            return Ok(Err(refused
                .into_iter()
                .map(|(index, error)| (workers[index], error))
                .collect()));
        }
    };

    let mut job = JobId([0; 16]);
    let config = granted.state.config();
    getrandom::getrandom(&mut job.0).map_err(|error| Error::new(Kind::Internal, error))?;
    let addresses: Vec<_> = workers
        .iter()
        .map(|&worker| host.workers()[worker].clone())
        .collect();
    let hello = &Hello::Coordinator(Order {
        job,
        version: version(),
        grants,
        addresses: addresses.clone(),
        time_zone: config.options().execution.time_zone.clone(),
        batch_size: config.batch_size(),
        is_frugal: config.get_extension::<LowMemory>().is_some(),
    });
    let enlist = |(Candidate { stream, key, .. }, address): (Candidate, String)| async move {
        let link = team::greet(host, &address, stream, hello).await?;
        Ok(Member {
            address,
            key,
            link: link.into(),
        })
    };
    let members = all(
        workers,
        join_all(candidates.into_iter().zip(addresses).map(enlist)).await,
    );
    Ok(members.map(|members| Arc::new(Team::new(host, job, members))))
}

async fn call(host: &Host, worker: usize) -> Result<Candidate> {
    let address = &host.workers()[worker];
    let stream = host.connect_worker(address, None).await.map_err(|cause| {
        let error = team::lost(address, &cause);
        if cause.kind() == io::ErrorKind::TimedOut {
            BACKING_OFF
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(worker, (Instant::now(), error.clone()));
        }
        error
    })?;
    let connection = stream.get_ref().1;
    let proved =
        peer_key(connection).zip(peer_certificate(connection).map(|der| Certificate(der.to_vec())));
    let (key, certificate) = proved.ok_or_else(|| {
        Error::new(
            Kind::Refused,
            format_args!("what answers at {address} is not a worker"),
        )
    })?;
    Ok(Candidate {
        stream,
        key,
        certificate,
    })
}

fn all<T>(workers: &[usize], outcomes: Vec<Result<T>>) -> Result<Vec<T>, LeftOut> {
    let error =
        |(worker, outcome): (&usize, &Result<T>)| Some((*worker, outcome.as_ref().err()?.clone()));
    let left_out: LeftOut = workers.iter().zip(&outcomes).filter_map(error).collect();
    if left_out.is_empty() {
        Ok(outcomes.into_iter().flatten().collect())
    } else {
        Err(left_out)
    }
}
