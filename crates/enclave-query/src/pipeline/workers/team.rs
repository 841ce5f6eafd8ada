//! One enclave's links to the workers of a job, and the first of them to have failed.

use std::io;
use std::time::Duration;

use enclave_query_protocol::worker::{Fault, Hello, JobId, MAX_MESSAGE, Reply, Request};
use enclave_query_protocol::{Failure, Kind, PublicKey, frame};
use tokio::sync::{OnceCell, SetOnce};

use super::link::{Incoming, Link};
use crate::host::{Host, WorkerStream};
use crate::{Error, Result};

/// How long a worker may take to connect and answer a greeting, which may include a round trip to
/// each broker.
const GREETING_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct Team {
    host: &'static Host,
    job: JobId,
    members: Vec<Member>,
    fault: SetOnce<(Fault, Error)>,
}

pub(super) struct Member {
    pub(super) address: String,
    /// The key that the brokers vouch for.
    pub(super) key: PublicKey,
    /// A worker connects to a peer when it first needs rows from it.
    pub(super) link: OnceCell<Link>,
}

impl Team {
    pub(super) fn new(host: &'static Host, job: JobId, members: Vec<Member>) -> Self {
        Self {
            host,
            job,
            members,
            fault: SetOnce::new(),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.members.len()
    }

    pub(super) fn address(&self, index: usize) -> &str {
        &self.members[index].address
    }

    pub(super) fn has(&self, key: PublicKey) -> bool {
        self.members.iter().any(|member| member.key == key)
    }

    pub(super) async fn ask(
        &self,
        index: usize,
        request: &Request,
        attachment: Option<&[u8]>,
    ) -> Result<Incoming> {
        let Member { address, key, link } = &self.members[index];
        let connect = || async {
            let stream = self.host.connect_worker(address, Some(*key)).await;
            greet(
                self.host,
                address,
                stream.map_err(|error| lost(address, &error))?,
                &Hello::Peer(self.job),
            )
            .await
        };
        let link = link
            .get_or_try_init(connect)
            .await
            .map_err(|error| self.blame(Fault::Worker(index), error))?;
        let ask = async {
            let mut body = Vec::new();
            frame::send(&mut body, request).await?;
            if let Some(bytes) = attachment {
                frame::write(&mut body, bytes).await?;
            }
            link.ask(body).await
        };
        ask.await.map_err(|error| self.lost(index, &error))
    }

    /// The worker's next reply, unless that is a failure.
    pub(super) async fn reply(&self, index: usize, replies: &mut Incoming) -> Result<Reply> {
        match frame::receive(replies, MAX_MESSAGE)
            .await
            .map_err(|error| self.lost(index, &error))?
        {
            Reply::Failed(failure, Some(fault)) => Err(self.blame(fault, failure.into())),
            Reply::Failed(failure, None) => Err(failure.into()),
            reply => Ok(reply),
        }
    }

    /// Blames a worker for an error on its link.
    pub(super) fn lost(&self, index: usize, error: &io::Error) -> Error {
        let Member { address, link, .. } = &self.members[index];
        self.blame(
            Fault::Worker(index),
            lost(address, link.get().and_then(Link::ended).unwrap_or(error)),
        )
    }

    /// Only the first fault is kept: the later ones follow from it.
    pub(super) fn blame(&self, fault: Fault, error: Error) -> Error {
        let _ = self.fault.set((fault, error.clone()));
        error
    }

    pub(super) fn fault(&self) -> Option<(Fault, Error)> {
        self.fault.get().cloned()
    }

    pub(super) async fn failed(&self) -> Error {
        self.fault.wait().await.1.clone()
    }
}

/// Says who asks, and turns the connection into a link if the worker agrees.
pub(super) async fn greet(
    host: &Host,
    address: &str,
    mut stream: WorkerStream,
    hello: &Hello,
) -> Result<Link> {
    let greet = async {
        frame::send(&mut stream, hello).await?;
        match frame::receive::<Result<(), Failure>>(&mut stream, MAX_MESSAGE).await? {
            Ok(()) => Link::new(host, stream).await.map(Ok),
            Err(refusal) => Ok(Err(refusal.into())),
        }
    };
    let greeted = tokio::time::timeout(GREETING_LIMIT, greet).await;
    greeted
        .unwrap_or_else(|late| Err(late.into()))
        .map_err(|error| lost(address, &error))?
}

/// TLS reports bytes that were changed, repeated or left out as invalid data.
pub(super) fn lost(address: &str, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData => Error::new(
            Kind::Integrity,
            format_args!("the connection to worker {address} was tampered with: {error}"),
        ),
        _ => Error::new(
            Kind::Unavailable,
            format_args!("worker {address} was lost: {error}"),
        ),
    }
}
