//! Who may give a worker a job, and who may take rows from it. The brokers say, and nobody else.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use enclave_query_protocol::worker::{Hello, JobId, MAX_MESSAGE, Order};
use enclave_query_protocol::{Failure, Kind, PublicKey, frame};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::job::{Job, Role};
use super::team::{Member, Team};
use super::{channel, link, recruit};
use crate::engine::Core;
use crate::execution::Execution;
use crate::meter::Meter;
use crate::platform::AcceptedStream;
use crate::settings::TIME_ZONE;
use crate::{Engine, Error, Result, settings};

const HELLO_LIMIT: Duration = Duration::from_secs(10);

/// Each job, and a channel that closes when it ends.
type Jobs = HashMap<JobId, (Arc<Job>, watch::Sender<()>)>;

/// Runs the jobs of coordinators. Clones are the same worker.
#[derive(Clone)]
pub struct Worker {
    core: Arc<Core>,
    jobs: Arc<Mutex<Jobs>>,
}

/// Ends a job when it is dropped.
struct Engagement {
    worker: Worker,
    id: JobId,
}

/// What a connection is for.
struct Admitted {
    job: Arc<Job>,
    ended: watch::Receiver<()>,
    /// The coordinator's connection holds it, and a peer's does not.
    engagement: Option<Engagement>,
}

impl Worker {
    /// A worker with the memory, cache and threads of `engine`.
    pub fn new(engine: &Engine) -> Self {
        Self { core: engine.session().core().clone(), jobs: Arc::default() }
    }

    /// Serves a connection to its end. `peer` is the key that it proved to hold, and `vouched` is called once the
    /// brokers are known to name that key.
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
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: PublicKey,
        vouched: impl FnOnce(),
    ) -> io::Result<()> {
        let admitted = match tokio::time::timeout(HELLO_LIMIT, frame::receive(&mut stream, MAX_MESSAGE)).await?? {
            Hello::Coordinator(order) => self.take_job(order, peer).await,
            Hello::Peer(id) => self.admit_peer(id, peer),
        };
        frame::send(&mut stream, &admitted.as_ref().map(drop).map_err(|error| Failure::from(error.clone()))).await?;
        let Ok(Admitted { job, mut ended, engagement }) = admitted else { return Ok(()) };
        vouched();
        let role = if engagement.is_some() { Role::Coordinator } else { Role::Peer };
        tokio::select! {
            served = link::serve(stream, |body, to| job.clone().answer(role, body, to)) => served,
            _ = ended.changed() => Ok(()),
        }
    }

    async fn take_job(&self, order: Order, sender: PublicKey) -> Result<Admitted> {
        let refused = |cause: &str| Error::new(Kind::Refused, format_args!("a worker refused the job: {cause}"));
        let (core, meter) = (&self.core, Meter::start());
        let (grant, parties) = core.owners.join(&order.grants).await?;
        let own = parties.workers.iter().position(|key| Some(*key) == core.host.key());
        let (Some(own), true) = (own, parties.coordinator == sender) else {
            return Err(refused("the grant names another coordinator"));
        };
        if order.version != recruit::version() || order.addresses.len() != parties.workers.len() {
            return Err(refused(&format!("it is of version {}", recruit::version())));
        }

        let execution = Execution::new(grant, meter);
        let mut state = core.state.clone();
        settings::apply(&mut state, &order.time_zone.map(|zone| (TIME_ZONE.to_owned(), zone)).into_iter().collect())?;
        *state.config_mut() = state.config().clone().with_batch_size(order.batch_size.max(1));
        if order.is_frugal {
            core.cache.shrink_to(0);
            settings::be_frugal(state.config_mut());
        }
        let member = |(address, key)| Member { address, key, link: Default::default() };
        let members = order.addresses.into_iter().zip(parties.workers).map(member).collect();
        let job = Arc::new_cyclic(|job| {
            let team = Arc::new(Team::new(core.host, order.job, members, Some((own, job.clone()))));
            channel::install(state.config_mut(), core, &execution, &team);
            Job::new(team, execution, state)
        });
        let (running, ended) = watch::channel(());
        match self.jobs().entry(order.job) {
            Entry::Occupied(_) => return Err(refused("the coordinator lists it twice")),
            Entry::Vacant(entry) => entry.insert((job.clone(), running)),
        };
        Ok(Admitted { job, ended, engagement: Some(Engagement { worker: self.clone(), id: order.job }) })
    }

    fn admit_peer(&self, id: JobId, peer: PublicKey) -> Result<Admitted> {
        let jobs = self.jobs();
        let found = jobs.get(&id).filter(|(job, _)| job.team.has(peer));
        let (job, running) = found.ok_or_else(|| Error::new(Kind::Refused, "no job of this worker names that peer"))?;
        Ok(Admitted { job: job.clone(), ended: running.subscribe(), engagement: None })
    }

    fn jobs(&self) -> MutexGuard<'_, Jobs> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Engagement {
    fn drop(&mut self) {
        let removed = self.worker.jobs().remove(&self.id);
        if let Some((job, _)) = removed {
            job.end();
        }
    }
}
