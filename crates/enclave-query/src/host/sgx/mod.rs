//! The engine's surroundings in an enclave. Everything comes over the ring, from a host that may
//! lie.

mod block_on;
mod broker;
mod files;
mod listener;
mod upload;
mod workers;

use std::collections::BTreeMap;

use enclave_query_attest::{EnclaveIdentity, EnclaveKey};
use enclave_query_protocol::broker::{Reply, Request};
use enclave_query_protocol::worker::MAX_WORKERS;
use enclave_query_protocol::{Deployment, Enforced, Kind, Name};
use enclave_query_ring::abi::{Operation, SMALL_SLOT_SIZE};
use enclave_query_ring::enclave::{self as ring, Ring};
use enclave_query_runtime::heap;
use sgx_isa::{Report, Targetinfo};
use tokio::runtime::Runtime;

use self::block_on::block_on;
use self::broker::Broker;
pub(crate) use self::files::{READ_SIZE, Read, SPILL_WRITE_SIZE, SpillWrite};
pub use self::listener::Listener;
pub(crate) use self::upload::Upload;
pub(crate) use self::workers::{AcceptedStream, WorkerStream};
use crate::{Error, Result};

/// How long an idle worker looks for work before it leaves the enclave: about what leaving and
/// coming back costs.
const SPIN_CYCLES: u64 = 150_000;

pub(crate) struct Host {
    ring: &'static Ring,
    runtime: Runtime,
    deployment: Deployment,
    identity: EnclaveIdentity,
    brokers: BTreeMap<Name, Broker>,
    workers: Vec<String>,
}

impl Host {
    pub(super) fn open(most_threads: usize) -> Result<Self> {
        heap::unwind_when_exhausted();
        let ring = Ring::get().map_err(launch_failed)?;
        let call = |operation, input: &[u8]| {
            let output = block_on(ring, ring.call(operation, input, SMALL_SLOT_SIZE));
            output
                .map(|output| output.into_vec())
                .map_err(launch_failed)
        };
        let malformed = |what| {
            Error::new(
                Kind::Integrity,
                format_args!("the host gave a malformed {what}"),
            )
        };

        let (deployment, threads, workers): (Deployment, usize, Vec<String>) =
            serde_json::from_slice(&call(Operation::Deployment, &[])?)
                .map_err(|_| malformed("deployment"))?;
        if !(1..=Deployment::MAX_OWNERS).contains(&deployment.owners.len()) {
            return Err(Error::new(
                Kind::Refused,
                format_args!("a deployment needs 1 to {} owners", Deployment::MAX_OWNERS),
            ));
        }
        if workers.len() > MAX_WORKERS {
            return Err(Error::new(
                Kind::Refused,
                format_args!("a deployment may have {MAX_WORKERS} workers"),
            ));
        }
        if !(1..=1024).contains(&threads) {
            return Err(Error::new(
                Kind::Internal,
                "the image has no thread to run queries on: give it at least 3",
            ));
        }

        let internal = |error: &dyn std::fmt::Display| Error::new(Kind::Internal, error);
        let key = EnclaveKey::generate(Enforced::all()).map_err(|error| internal(&error))?;
        let target = Targetinfo::try_copy_from(&call(Operation::TargetInfo, &[])?)
            .ok_or_else(|| malformed("TARGETINFO"))?;
        let quote = call(
            Operation::Quote,
            Report::for_target(&target, &key.report_data(&deployment)).as_ref(),
        )?;
        let identity = key
            .certify(&deployment, &quote)
            .map_err(|error| internal(&error))?;

        let threads = threads.min(most_threads);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .on_thread_start(|| enclave_query_runtime::spin_before_sleeping(SPIN_CYCLES))
            .on_thread_park(move || ring.thread_idle(threads))
            .on_thread_unpark(|| ring.thread_busy())
            .enable_time()
            .build()
            .map_err(|error| internal(&error))?;
        let broker = |(name, key): (&Name, &_)| {
            (
                name.clone(),
                Broker::new(ring, name.clone(), identity.broker_config(*key)),
            )
        };
        let brokers = deployment.owners.iter().map(broker).collect();
        Ok(Self {
            ring,
            runtime,
            deployment,
            identity,
            brokers,
            workers,
        })
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &Name> {
        self.brokers.keys()
    }

    /// Refuses any deployment but the one that the program names, if it names one.
    pub(crate) fn require_owners(&self, owners: &[(String, String)]) -> Result<()> {
        let required: BTreeMap<_, _> = owners
            .iter()
            .map(|(name, key)| (name.as_str(), key.parse().ok()))
            .collect();
        let actual = self
            .deployment
            .owners
            .iter()
            .map(|(name, key)| (name.as_str(), Some(*key)));
        if required.is_empty() || actual.eq(required) {
            return Ok(());
        }
        let actual = &self.deployment.owners;
        Err(Error::new(
            Kind::Refused,
            format_args!("the program names the owners {owners:?}, but the host gave {actual:?}"),
        ))
    }

    pub(crate) async fn ask(&self, owner: &Name, request: Request) -> Result<Reply> {
        match self.brokers.get(owner) {
            Some(broker) => broker.ask(&request).await,
            None => Err(Error::new(
                Kind::Sql,
                format_args!("no owner is named {owner}"),
            )),
        }
    }
}

fn launch_failed(error: ring::Error) -> Error {
    let kind = if matches!(error, ring::Error::Violation(_)) {
        Kind::Integrity
    } else {
        Kind::Refused
    };
    Error::new(kind, format_args!("cannot attest: {error}"))
}
