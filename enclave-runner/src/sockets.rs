//! The enclave's connections to brokers and from analysts. They carry only TLS.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Mutex, watch};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The open sockets, by the numbers that the enclave gave them. Dropping a sender closes its
/// socket.
#[derive(Default)]
pub(crate) struct Sockets(HashMap<u64, (Socket, watch::Sender<()>)>);

#[derive(Clone)]
pub(crate) struct Socket {
    stream: Arc<OnceLock<TcpStream>>,
    closed: watch::Receiver<()>,
}

/// Where analysts connect, until SIGTERM or until the supervisor shuts the socket down. The service
/// then finishes the queries that are running, and ends.
pub(crate) struct Listener {
    listener: TcpListener,
    terminated: Mutex<Signal>,
}

impl Listener {
    /// Call it inside a tokio runtime.
    pub(crate) fn new(listener: std::net::TcpListener) -> Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: TcpListener::from_std(listener)?,
            terminated: Mutex::new(signal(SignalKind::terminate())?),
        })
    }

    async fn next(&self) -> Result<Option<TcpStream>> {
        let mut terminated = self.terminated.lock().await;
        tokio::select! {
            biased;
            _ = terminated.recv() => Ok(None),
            accepted = self.listener.accept() => match accepted {
                Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
                accepted => Ok(Some(accepted?.0)),
            },
        }
    }
}

impl Sockets {
    pub(crate) fn open(&mut self, number: u64) -> Socket {
        let (open, closed) = watch::channel(());
        let socket = Socket {
            stream: Arc::default(),
            closed,
        };
        self.0.insert(number, (socket.clone(), open));
        socket
    }

    pub(crate) fn get(&self, number: u64) -> Result<Socket> {
        Ok(self
            .0
            .get(&number)
            .context("the connection is closed")?
            .0
            .clone())
    }

    pub(crate) fn close(&mut self, number: u64) {
        self.0.remove(&number);
    }
}

impl Socket {
    pub(crate) async fn connect(&self, address: &str) -> Result<()> {
        let connect = async {
            Ok(tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??)
        };
        self.attach(
            self.unless_closed(connect)
                .await
                .with_context(|| format!("cannot connect to {address}"))?,
        )
    }

    /// Returns whether there was another connection.
    pub(crate) async fn accept(&self, listener: &Listener) -> Result<bool> {
        self.unless_closed(listener.next())
            .await?
            .map_or(Ok(false), |stream| self.attach(stream).map(|()| true))
    }

    pub(crate) async fn send(&self, mut bytes: &[u8]) -> Result<()> {
        let stream = self.stream()?;
        self.unless_closed(async {
            while !bytes.is_empty() {
                bytes = &bytes[stream
                    .async_io(Interest::WRITABLE, || stream.try_write(bytes))
                    .await?..];
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn receive(&self, buffer: &mut [u8]) -> Result<usize> {
        let stream = self.stream()?;
        self.unless_closed(async {
            Ok(stream
                .async_io(Interest::READABLE, || stream.try_read(buffer))
                .await?)
        })
        .await
    }

    fn attach(&self, stream: TcpStream) -> Result<()> {
        Ok(self.stream.get_or_init(|| stream).set_nodelay(true)?)
    }

    fn stream(&self) -> Result<&TcpStream> {
        self.stream.get().context("the connection is not open yet")
    }

    async fn unless_closed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut closed = self.closed.clone();
        tokio::select! {
            biased;
            result = work => result,
            _ = closed.changed() => bail!("the connection is closed"),
        }
    }
}
