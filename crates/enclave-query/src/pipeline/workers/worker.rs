//! Who may give a worker a job, and who may take rows from it. The brokers say, and nobody else.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use datafusion::execution::{SessionState, SessionStateBuilder};
use enclave_query_optimizer::internal_functions;
use enclave_query_protocol::worker::{Hello, JobId, MAX_MESSAGE, Order};
use enclave_query_protocol::{Failure, Kind, PublicKey, frame};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::job::{Job, Role};
use super::team::{Member, Team};
use super::{channel, link, recruit};
use crate::host::{AcceptedStream, Lanes};
use crate::pipeline::resources::Resources;
use crate::pipeline::settings::{self, TIME_ZONE};
use crate::scan::Meter;
use crate::{Error, Result};

const HELLO_LIMIT: Duration = Duration::from_secs(10);

/// Each job, and a channel that closes when it ends.
type Jobs = HashMap<JobId, (Arc<Job>, watch::Sender<()>)>;

/// Runs the jobs of coordinators. Clones are the same worker.
#[derive(Clone)]
pub struct Worker {
    resources: Arc<Resources>,
    lanes: &'static Lanes,
    /// The engine's, with the functions that only plans can name.
    state: Arc<SessionState>,
    jobs: Arc<Mutex<Jobs>>,
}

/// Ends a job when it is dropped.
struct JobGuard {
    worker: Worker,
    id: JobId,
}

/// What a connection is for.
struct Admitted {
    job: Arc<Job>,
    ended: watch::Receiver<()>,
    /// The coordinator's connection holds it, and a peer's does not.
    guard: Option<JobGuard>,
}

impl Worker {
    pub(crate) fn new(resources: Arc<Resources>, lanes: &'static Lanes) -> Self {
        let mut state = SessionStateBuilder::new_from_existing(resources.state.clone());
        state
            .scalar_functions()
            .get_or_insert_default()
            .extend(internal_functions());
        Self {
            resources,
            lanes,
            state: state.build().into(),
            jobs: Arc::default(),
        }
    }

    /// Serves a connection to its end. `peer` is the key that it proved to hold, and `vouched` is
    /// called once the brokers are known to name that key.
    pub fn serve(
        &self,
        stream: AcceptedStream,
        peer: PublicKey,
        vouched: Box<dyn FnOnce() + Send>,
    ) -> BoxFuture<'static, io::Result<()>> {
        self.clone().converse(stream, peer, vouched).boxed()
    }

    async fn converse(
        self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: PublicKey,
        vouched: impl FnOnce(),
    ) -> io::Result<()> {
        let admitted =
            match tokio::time::timeout(HELLO_LIMIT, frame::receive(&mut stream, MAX_MESSAGE))
                .await??
            {
                Hello::Coordinator(order) => self.take_job(order, peer).await,
                Hello::Peer(id) => self.admit_peer(id, peer),
            };
        frame::send(
            &mut stream,
            &admitted
                .as_ref()
                .map(drop)
                .map_err(|error| Failure::from(error.clone())),
        )
        .await?;
        let Ok(Admitted {
            job,
            mut ended,
            guard,
        }) = admitted
        else {
            return Ok(());
        };
        vouched();
        let role = if guard.is_some() {
            Role::Coordinator
        } else {
            Role::Peer
        };
        let answering = job.clone();
        let link = link::serve(stream, move |body, to| {
            let answer = answering.clone().answer(role, body, to);
            on_lane(&answering, answer)
        });
        // The coordinator's link stays on the main thread, so that its end is seen at once.
        let link = match role {
            Role::Coordinator => link.boxed(),
            Role::Peer => on_lane(&job, link),
        };
        tokio::select! {
            served = link => served,
            _ = ended.changed() => Ok(()),
        }
    }

    async fn take_job(&self, order: Order, sender: PublicKey) -> Result<Admitted> {
        let refused = |cause: &str| {
            Error::new(
                Kind::Refused,
                format_args!("a worker refused the job: {cause}"),
            )
        };
        let resources = &self.resources;
        let (grant, parties) = resources.owners.join(&order.grants).await?;
        let own = parties
            .workers
            .iter()
            .position(|key| Some(*key) == resources.host.key());
        let (Some(own), true) = (own, parties.coordinator == sender) else {
            return Err(refused("the grant names another coordinator"));
        };
        if order.version != recruit::version() || order.addresses.len() != parties.workers.len() {
            return Err(refused(&format!("it is of version {}", recruit::version())));
        }

        let execution = resources.execution(grant, Meter::start(Some(sender)));
        let mut state = SessionState::clone(&self.state);
        settings::apply(
            &mut state,
            &order
                .time_zone
                .map(|zone| (TIME_ZONE.to_owned(), zone))
                .into_iter()
                .collect(),
        )?;
        *state.config_mut() = state
            .config()
            .clone()
            .with_batch_size(order.batch_size.max(1));
        if order.is_frugal {
            resources.cache.shrink_to(0);
            settings::use_low_memory_plan(state.config_mut());
        }
        let member = |(address, key)| Member {
            address,
            key,
            link: Default::default(),
        };
        let members = order
            .addresses
            .into_iter()
            .zip(parties.workers)
            .map(member)
            .collect();
        let job = Arc::new_cyclic(|job| {
            let team = Arc::new(Team::new(resources.host, order.job, members));
            channel::install(
                state.config_mut(),
                &execution,
                &team,
                Some((own, job.clone())),
            );
            Job::new(team, self.lanes.lease(sender), execution, state)
        });
        let (running, ended) = watch::channel(());
        match self.jobs().entry(order.job) {
            Entry::Occupied(_) => return Err(refused("the coordinator lists it twice")),
            Entry::Vacant(entry) => entry.insert((job.clone(), running)),
        };
        Ok(Admitted {
            job,
            ended,
            guard: Some(JobGuard {
                worker: self.clone(),
                id: order.job,
            }),
        })
    }

    fn admit_peer(&self, id: JobId, peer: PublicKey) -> Result<Admitted> {
        let jobs = self.jobs();
        let found = jobs.get(&id).filter(|(job, _)| job.team.has(peer));
        let (job, running) = found
            .ok_or_else(|| Error::new(Kind::Refused, "no job of this worker names that peer"))?;
        Ok(Admitted {
            job: job.clone(),
            ended: running.subscribe(),
            guard: None,
        })
    }

    fn jobs(&self) -> MutexGuard<'_, Jobs> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn on_lane(
    job: &Job,
    work: impl Future<Output = io::Result<()>> + Send + 'static,
) -> BoxFuture<'static, io::Result<()>> {
    let task = job.lease.spawn(work.map(Ok));
    task.map(|done| done.map_err(io::Error::other)?).boxed()
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        let removed = self.worker.jobs().remove(&self.id);
        if let Some((job, _)) = removed {
            job.end();
        }
    }
}
