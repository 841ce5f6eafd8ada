use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Access, Store, exchange};

/// What a [`Proxy`] does to requests.
#[derive(Debug, Clone, Copy)]
pub struct Faults {
    /// Added to every request.
    pub delay: Duration,
    /// The share that it answers itself, with 503 or 429.
    pub refuse: f64,
    /// The share of the other GETs whose bodies it cuts short.
    pub cut: f64,
}

/// What a [`Proxy`] has done so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct Injected {
    /// Requests seen.
    pub requests: u64,
    /// Requests answered with 503 or 429.
    pub refused: u64,
    /// Bodies cut short.
    pub cut: u64,
}

/// An HTTP proxy in front of a store, with seeded faults.
#[derive(Debug)]
pub struct Proxy {
    /// How to reach the store through it.
    pub access: Access,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    upstream: String,
    faults: Faults,
    state: Mutex<(StdRng, Injected)>,
    stopped: AtomicBool,
}

impl Faults {
    /// 50 ms more, 5% refused, and 5% cut short.
    pub const FLAKY: Self = Self {
        delay: Duration::from_millis(50),
        refuse: 0.05,
        cut: 0.05,
    };
}

impl Proxy {
    /// Starts one on a free port.
    pub fn start(store: &Store, faults: Faults) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let access = store.access.at(&listener.local_addr().unwrap().to_string());
        let state = Mutex::new((StdRng::seed_from_u64(5), Injected::default()));
        let shared = Arc::new(Shared {
            upstream: store.access.address.clone(),
            faults,
            state,
            stopped: false.into(),
        });
        let proxy = Self {
            access,
            shared: shared.clone(),
        };
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.stopped.load(Ordering::SeqCst))
            {
                let shared = shared.clone();
                thread::spawn(move || shared.relay(client));
            }
        });
        proxy
    }

    /// What it has done so far.
    pub fn injected(&self) -> Injected {
        self.shared.state.lock().unwrap().1
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        // Wakes the listener.
        let _ = TcpStream::connect(&self.access.address);
    }
}

impl Shared {
    /// Serves one request, and closes the connection.
    fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let (head, body) = read_request(&client)?;
        thread::sleep(self.faults.delay);
        if let Some(status) = self.refusal() {
            return write!(
                client,
                "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            );
        }
        let mut answer = exchange(&self.upstream, &head, &body)?;
        let body_start = answer
            .windows(4)
            .position(|end| end == b"\r\n\r\n")
            .map_or(answer.len(), |end| end + 4);
        if head.starts_with("GET ") && body_start < answer.len() {
            let (random, injected) = &mut *self.state.lock().unwrap();
            if random.random_bool(self.faults.cut) {
                injected.cut += 1;
                answer.truncate(random.random_range(body_start..answer.len()));
            }
        }
        client.write_all(&answer)
    }

    fn refusal(&self) -> Option<&'static str> {
        let (random, injected) = &mut *self.state.lock().unwrap();
        injected.requests += 1;
        random.random_bool(self.faults.refuse).then(|| {
            injected.refused += 1;
            if injected.refused % 2 == 1 {
                "503 Service Unavailable"
            } else {
                "429 Too Many Requests"
            }
        })
    }
}

/// The head comes without its last empty line. It is passed on unchanged, since it is signed.
fn read_request(client: &TcpStream) -> io::Result<(String, Vec<u8>)> {
    let mut reader = BufReader::new(client);
    let mut head = String::new();
    let mut length = 0;
    loop {
        let mut line = String::new();
        if reader.read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if line == "\r\n" {
            let mut body = vec![0; length];
            return reader.read_exact(&mut body).map(|()| (head, body));
        }
        if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
        head.push_str(&line);
    }
}
