//! A host's place on the wire in front of a worker. It sees every connection, one TLS record at a
//! time.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What becomes of one of the worker's records.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Meddling {
    /// A bit of it is changed.
    Flip,
    /// It is left out.
    Drop,
    /// It is sent twice.
    Repeat,
    /// The connection closes before it.
    Cut,
    /// It and all after it wait, for as long as this is the meddling.
    Hold,
}

/// A relay to a worker.
#[derive(Debug, Clone)]
pub struct Wire {
    /// What to give the coordinator as the worker's address.
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    /// It befalls each connection once that has carried this many bytes from the worker.
    meddling: Mutex<Option<(Meddling, usize)>>,
    has_meddled: AtomicBool,
    capture: Mutex<Vec<u8>>,
}

impl Wire {
    /// Relays every connection to `worker`.
    pub fn to(worker: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let worker = worker.to_owned();
        let wire = Self {
            address: listener.local_addr().unwrap().to_string(),
            shared: Arc::default(),
        };
        let shared = wire.shared.clone();
        std::thread::spawn(move || {
            for asker in listener.incoming().flatten() {
                let (shared, Ok(worker)) = (shared.clone(), TcpStream::connect(&worker)) else {
                    continue;
                };
                std::thread::spawn(move || {
                    std::thread::scope(|scope| {
                        scope.spawn(|| {
                            (
                                shared.pass(&asker, &worker, false),
                                worker.shutdown(Shutdown::Both),
                            )
                        });
                        (
                            shared.pass(&worker, &asker, true),
                            asker.shutdown(Shutdown::Both),
                        )
                    })
                });
            }
        });
        wire
    }

    /// Meddles with each connection once the worker has sent `after` bytes on it, or else stops
    /// meddling.
    pub fn meddle(&self, meddling: Option<Meddling>, after: usize) {
        self.shared.has_meddled.store(false, SeqCst);
        *self.shared.meddling.lock().unwrap() = meddling.map(|meddling| (meddling, after));
    }

    /// Whether a connection has got that far.
    pub fn has_meddled(&self) -> bool {
        self.shared.has_meddled.load(SeqCst)
    }

    /// All the bytes so far, of both directions.
    pub fn capture(&self) -> Vec<u8> {
        self.shared.capture.lock().unwrap().clone()
    }
}

impl Shared {
    fn pass(
        &self,
        mut from: &TcpStream,
        mut to: &TcpStream,
        mut may_meddle: bool,
    ) -> io::Result<()> {
        to.set_nodelay(true)?;
        let mut passed = 0;
        loop {
            let mut record = vec![0; 5];
            from.read_exact(&mut record)?;
            record.resize(
                5 + usize::from(u16::from_be_bytes([record[3], record[4]])),
                0,
            );
            from.read_exact(&mut record[5..])?;
            self.capture.lock().unwrap().extend(&record);

            let due = || {
                self.meddling
                    .lock()
                    .unwrap()
                    .filter(|(_, after)| passed >= *after)
                    .map(|(how, _)| how)
            };
            if let Some(meddling) = due().filter(|_| may_meddle) {
                self.has_meddled.store(true, SeqCst);
                may_meddle = meddling == Meddling::Hold;
                match meddling {
                    Meddling::Flip => record[5] ^= 1,
                    Meddling::Drop => continue,
                    Meddling::Repeat => to.write_all(&record)?,
                    Meddling::Cut => return Ok(()),
                    Meddling::Hold => {
                        while due() == Some(Meddling::Hold) {
                            std::thread::sleep(Duration::from_millis(10));
                        }
                    }
                }
            }
            passed += record.len();
            to.write_all(&record)?;
        }
    }
}
